"""Keep values that were written after a cutoff out of a draft whose cutoffs lie in the past."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from foldloom.draft.dates import find_event_time_columns
from foldloom.draft.entries import TableEntry, sort_by_dependencies
from foldloom.draft.foreign_keys import ForeignKey, measure_foreign_key
from foldloom.draft.names import tokenize_name
from foldloom.draft.population.event_sources import read_day_numbers
from foldloom.tables.join_keys import match_row_indices
from foldloom.utils.arrow_columns import is_temporal

_UPDATE_WORDS = {"current", "last", "latest", "lifetime", "ltv", "modified", "total", "updated"}
# As a date, such a column is hidden by `join` until it has passed.
_STATE_WORDS = {"active", "canceled", "cancelled", "churn", "churned", "closed"}
_STATUS_PREFIXES = {"account", "contract", "customer", "membership", "subscription", "user"}
_MIN_LATER_FRACTION = 0.1


def drop_current_state_columns(entries: Sequence[TableEntry]) -> None:
    """In each of `entries` with one row per entity, omit columns such as `last_order_date`."""
    for entry in entries:
        file = entry.file
        if entry.parent or not entry.link or not file.is_unique_key(list(entry.link.columns)):
            continue
        entry.current_state_columns = [
            name
            for name in file.columns
            if name not in entry.link.columns and _is_current_state(name, file.data[name].type)
        ]
        if entry.current_state_columns:
            kept = [name for name in file.columns if name not in entry.current_state_columns]
            options: dict[str, Any] = file.read_options | {"columns": kept}
            if "types" in options:
                options["types"] = {
                    name: value for name, value in options["types"].items() if name in kept
                }
            entry.file = replace(file, data=file.data.select(kept), read_options=options)


def convert_later_lookups(entries: Sequence[TableEntry]) -> list[TableEntry]:
    """Make each lookup that is dated after its events, such as a delivery, their child table.

    A lookup ignores cutoffs, and a child table does not. Return `entries`, dependencies first.
    """
    for entry in entries:
        for other, foreign_key in list(entry.lookups.items()):
            if entry.link and not other.link and _is_dated_later(entry, other, foreign_key):
                inverse = {target: source for source, target in foreign_key.columns.items()}
                for reader in entries:
                    reader.lookups.pop(other, None)
                other.link = measure_foreign_key(other.file, inverse, entry.file)
                other.parent = entry
    return sort_by_dependencies(entries)


def _is_current_state(column: str, data_type: pa.DataType) -> bool:
    words = set(tokenize_name(column))
    if words & _UPDATE_WORDS:
        return "name" not in words
    return not is_temporal(data_type) and (
        bool(words & _STATE_WORDS) or words - _STATUS_PREFIXES == {"status"}
    )


def _is_dated_later(entry: TableEntry, other: TableEntry, foreign_key: ForeignKey) -> bool:
    times, other_times = (find_event_time_columns(item.file.data) for item in (entry, other))
    if not times or not other_times or _UPDATE_WORDS.intersection(tokenize_name(other_times[0])):
        return False
    rows = match_row_indices(
        entry.file.data.select(list(foreign_key.columns)).columns,
        other.file.data.select(list(foreign_key.columns.values())).columns,
    )
    is_later = read_day_numbers(other.file, other_times[0])[rows] > read_day_numbers(
        entry.file, times[0]
    )
    return bool(np.mean(is_later[rows >= 0]) >= _MIN_LATER_FRACTION)
