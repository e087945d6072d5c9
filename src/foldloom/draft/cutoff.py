"""Ask for the cutoff when a draft without one could use rows from the future."""

from collections.abc import Sequence

import pyarrow.compute as pc

from foldloom.draft.dates import find_event_time_columns, find_numeric_time_columns
from foldloom.draft.entries import TableEntry
from foldloom.draft.task_inference import NO_CUTOFF, PredictionProblem
from foldloom.spec.yaml_writer import escape_unprintable
from foldloom.tables.join_keys import find_duplicate_row

_MAX_LISTED_COLUMNS = 8


def build_cutoff_question(problem: PredictionProblem, entries: Sequence[TableEntry]) -> str | None:
    """Return the prompt for a cutoff, or None if `problem` has one or `entries` have no times."""
    if problem.cutoff is not None:
        return None
    time_columns = list(filter(None, map(_describe_time_column, entries)))
    if not time_columns:
        return None
    main_table = problem.train.data.select(problem.columns)
    candidates = [
        *find_event_time_columns(main_table),
        *find_numeric_time_columns(main_table, None),
    ]
    column_choice = f"a column of {problem.train.path.name}"
    if candidates:
        column_choice += f" ({_join_truncated(candidates)})"
    return escape_unprintable(
        f"A cutoff is needed, because related tables have times: {_join_truncated(time_columns)}. "
        f"Rows from after the moment of prediction would leak. The cutoff is {column_choice}, one "
        f'time for all rows, or "{NO_CUTOFF}" if every row is known when a prediction is made.'
    )


def _describe_time_column(entry: TableEntry) -> str | None:
    """Return the name and range of a linked table's time column, or None if it has none."""
    if entry.exclusion_reason or entry.link is None:
        return None
    data = entry.file.data
    columns = [entry.time] if entry.time else find_event_time_columns(data)
    # With one row per link, a number such as "year" is an attribute and not an event's time.
    if (
        not columns
        and find_duplicate_row(data.select(list(entry.link.columns)).columns) is not None
    ):
        columns = [
            name for name in find_numeric_time_columns(data, None) if name not in entry.link.columns
        ]
    if not columns:
        return None
    if columns[0] not in data.column_names:  # it comes from a lookup
        return f'"{columns[0]}" of {entry.name}'
    bounds = pc.min_max(data[columns[0]])
    return f'"{columns[0]}" of {entry.name} ({bounds["min"]} to {bounds["max"]})'


def _join_truncated(items: Sequence[str]) -> str:
    omitted_count = len(items) - _MAX_LISTED_COLUMNS
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(items[:_MAX_LISTED_COLUMNS]) + suffix
