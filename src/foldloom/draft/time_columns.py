"""Select each table's time column, and exclude tables that could leak future rows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from foldloom.draft.dates import find_event_time_columns, find_numeric_time_columns
from foldloom.draft.entries import TableEntry
from foldloom.draft.names import tokenize_name
from foldloom.errors import DataError, Mistake
from foldloom.spec.dialect import Dialect
from foldloom.spec.schema import Table
from foldloom.tables.expressions import evaluate_expressions
from foldloom.tables.join_keys import find_duplicate_row, match_row_indices
from foldloom.tables.main_table import MainTable
from foldloom.tables.preprocessing import TablePreprocessor
from foldloom.tables.related_table import RelatedTable
from foldloom.tables.times import TimeKind, to_time_array, validate_same_time_kind

# A creation time from a lookup, such as a product's launch, is not the time of an event.
_CREATION_WORD_PREFIXES = (
    "launch",
    "releas",
    "creat",
    "open",
    "found",
    "sign",
    "regist",
    "join",
    "added",
)


class TimeColumnResolver:
    """Prepare the tables as a run would, so that the draft has no table that a run rejects.

    `main` holds the training rows. `cutoff_column` names their cutoff, if it is a column, and
    `zone` is the spec's time zone.
    """

    def __init__(self, main: MainTable, cutoff_column: str | None, zone: str | None) -> None:
        self.main_table = main
        self.cutoff_column = cutoff_column
        self.dialect = Dialect(timezone=zone)
        self.related_tables: dict[str, RelatedTable] = {}

    def resolve_tables(self, entries: Sequence[TableEntry]) -> dict[str, RelatedTable]:
        """Set the time or exclusion reason of `entries`, and return the included tables by name."""
        for entry in entries:
            if entry.exclusion_reason:
                continue
            try:
                self._prepare_entry(entry)
            except Mistake as error:
                entry.exclusion_reason = error.message
        used: set[TableEntry] = set()
        for entry in entries:
            if entry.link and not entry.exclusion_reason:
                used |= {entry, *entry.get_dependencies()}
        for entry in entries:
            if entry not in used and not entry.exclusion_reason:
                entry.exclusion_reason = (
                    "only tables that are left out look it up. Use it with them."
                )
        return {
            entry.name: self.related_tables[entry.name]
            for entry in entries
            if not entry.exclusion_reason
        }

    def _prepare_entry(self, entry: TableEntry) -> None:
        # A lookup ignores cutoffs, so it cannot read a table that has a time.
        entry.lookups = {
            other: foreign_key
            for other, foreign_key in entry.lookups.items()
            if not other.exclusion_reason and not other.time
        }
        if entry.link:
            self._select_time_column(entry, entry.link.columns)
        if entry.parent and entry.parent.exclusion_reason:
            raise DataError(f'its parent "{entry.parent.name}" is left out. Include both.')
        preprocessor = TablePreprocessor(
            entry.name, self._build_table_spec(entry), self.related_tables, self.dialect
        )
        related = preprocessor.run(entry.file.data, self.main_table.cutoffs is not None)
        if related.has_time and self.main_table.cutoffs is not None:
            validate_same_time_kind(
                related.read_times(), "its time", self.main_table.cutoffs, "the cutoff"
            )
        self.related_tables[entry.name] = related

    def _build_table_spec(self, entry: TableEntry) -> Table:
        return Table(**entry.build_settings(Path.cwd()))

    def _select_time_column(self, entry: TableEntry, link: dict[str, str]) -> None:
        data = entry.file.data
        has_repeated_links = find_duplicate_row(data.select(list(link)).columns) is not None
        has_timed_parent = entry.parent is not None and entry.parent.time_reason != ""
        names = self._find_time_columns(data)
        origin = ""
        if not names and has_repeated_links and not has_timed_parent:
            names = self._find_lookup_time_columns(entry)
            origin = ", from a lookup"
        if names and (
            has_repeated_links or entry.parent or self._has_future_rows(data, link, names[0])
        ):
            others = f"; not {', '.join(names[1:4])}" if names[1:] else ""
            entry.time = names[0]
            entry.time_reason = f"when a row became known{origin}{others}"
        elif has_timed_parent:
            entry.time_reason = "each row was known at its parent's time"
        elif has_repeated_links and self.main_table.cutoffs is not None:
            entry.static = True
            raise DataError(
                "it has several rows for a link and no time, so rows from after the cutoff could "
                'leak. Keep "static: true" only if all its rows were known from the start; '
                'otherwise name its "time".'
            )

    def _find_time_columns(self, data: pa.Table) -> list[str]:
        if self.main_table.cutoffs is not None and self.main_table.cutoffs.kind == TimeKind.NUMERIC:
            return find_numeric_time_columns(data, self.cutoff_column)
        return find_event_time_columns(data)

    def _find_lookup_time_columns(self, entry: TableEntry) -> list[str]:
        lookups = Table(lookup=self._build_table_spec(entry).lookup)
        preprocessor = TablePreprocessor(entry.name, lookups, self.related_tables, self.dialect)
        joined = preprocessor.run(entry.file.data, False)
        return [
            name
            for name in self._find_time_columns(joined.read(joined.schema.names))
            if not any(word.startswith(_CREATION_WORD_PREFIXES) for word in tokenize_name(name))
        ]

    def _has_future_rows(self, data: pa.Table, link: dict[str, str], time: str) -> bool:
        """Return whether a table with one row per link has a `time` at or after its cutoff."""
        if self.main_table.cutoffs is None:
            return False
        main_keys = evaluate_expressions(
            self.main_table.table, list(link.values()), self.main_table.name
        )
        rows = match_row_indices(main_keys, data.select(list(link)).columns)
        times = to_time_array(data[time], self.dialect, time, prefer_latest=True).values[rows]
        return bool(np.any((rows >= 0) & (times >= self.main_table.cutoffs.values)))
