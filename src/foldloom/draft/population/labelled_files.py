"""Decide whether a directory with events also has labelled rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from foldloom.draft.files import TableFile
from foldloom.draft.population.event_sources import EventSource, read_day_numbers
from foldloom.draft.task_inference import COMMON_TARGET_NAMES
from foldloom.errors import UsageError
from foldloom.readers.column_names import match_column
from foldloom.spec.yaml_writer import escape_unprintable
from foldloom.utils.arrow_columns import is_text

_MIN_CUTOFF_SPACING_DAYS = 7


def has_target_column(files: Sequence[TableFile], sources: Sequence[EventSource]) -> bool:
    """Return whether one of `files` has a column that is named like a target.

    Raises:
        UsageError: If each such column may as well be an attribute of the events of `sources`.
    """
    columns = [
        (file, column)
        for file in files
        for name in COMMON_TARGET_NAMES
        if (column := match_column(name, file.columns))
    ]
    if not columns or any(_is_label(file, column, sources) for file, column in columns):
        return bool(columns)
    file, column = columns[0]
    entities = ", ".join(dict.fromkeys(source.entity_column for source in sources))
    raise UsageError(
        escape_unprintable(
            f'cannot tell whether "{column}" of {file.path.name} is the target. If it is, name it '
            "with --target. To predict future events instead, name the entity with --entity. "
            f"Choose from: {entities}."
        )
    )


def _is_label(file: TableFile, column: str, sources: Sequence[EventSource]) -> bool:
    name = column.casefold()
    values = file.data[column]
    is_category = is_text(values.type) and len(pc.unique(values).drop_null()) > 2
    if (name in ("class", "label") and is_category) or (
        name == "y" and match_column("x", file.columns)
    ):
        return False
    return name in ("target", "label", "y") or not any(
        source.file is file and not _has_shared_cutoffs(source) for source in sources
    )


def _has_shared_cutoffs(source: EventSource) -> bool:
    """Return whether `source` has one row for each entity at each of a few distant dates."""
    days = np.unique(read_day_numbers(source.file, source.time_column))
    return source.active_day_count == len(source.file.data) and bool(
        np.median(np.diff(days)) >= _MIN_CUTOFF_SPACING_DAYS
    )
