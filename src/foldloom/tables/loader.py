"""Reads a related table from its files, preprocesses it, and writes the result."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from foldloom.errors import Mistake
from foldloom.readers.column_names import match_column
from foldloom.readers.column_schema import dump_schema
from foldloom.readers.read import TypedTable, read_training_table
from foldloom.readers.streaming import should_stream, spill_training_table
from foldloom.spec.base import Settings
from foldloom.spec.dialect import Dialect
from foldloom.spec.schema import Table
from foldloom.tables.expressions import get_referenced_columns
from foldloom.tables.preprocessing import TablePreprocessor
from foldloom.tables.related_table import RelatedTable
from foldloom.tables.streaming import write_related_table
from foldloom.utils.files import write_json

_MAX_RESIDENT_ROW_BYTES = 2**25


class LoadedTable(Settings):
    """Describes the table whose table.parquet and types.json are in `directory`."""

    directory: Path
    row_count: int
    column_count: int
    size_bytes: int  # what a step that reads the table holds in memory
    notes: list[str]
    seconds: float  # the time that loading took


class TableLoader(Settings):
    """Loads the related table `name`, without the columns that hold the target."""

    name: str
    table: Table
    has_cutoff: bool
    dialect: Dialect
    id_columns: tuple[str, ...]
    target: str | None  # set if this table may contain the labels of the main table

    def load_files(
        self, files: Sequence[Path], others: Mapping[str, RelatedTable], directory: Path
    ) -> LoadedTable:
        """Load `files` into `directory`. `others` are the table's parent and lookups, by name."""
        start_time = time.perf_counter()
        preprocessor = TablePreprocessor(self.name, self.table, others, self.dialect)
        preprocessor.require_joins_fit()
        is_streamed = should_stream(files, self.table)
        with self._read_files(files, directory, is_streamed) as typed:
            target_columns = self._find_target_columns(typed.table.column_names)
            data = typed.table.drop_columns(target_columns)
            if is_streamed:
                related = write_related_table(
                    preprocessor, data.to_batches(), self.has_cutoff, directory, row_count=len(data)
                )
            else:
                layout, data = preprocessor.prepare_batch(data, self.has_cutoff)
                related = RelatedTable.write(self.name, layout, data, directory)
        schema = {
            name: column for name, column in typed.schema.items() if name not in target_columns
        }
        write_json(directory / "types.json", dump_schema(schema))
        notes = typed.notes + [
            f'Column "{name}" of "{self.name}" holds the target and is left out.'
            for name in target_columns
        ]
        notes += [
            f'{count:,} rows of "{self.name}" are {reason}, and are never seen.'
            for reason, count in preprocessor.dropped_row_counts.items()
            if count
        ]
        notes += [
            f'{count:,} rows of "{self.name}" find nothing in the lookup "{lookup_name}".'
            for lookup_name, count in preprocessor.unmatched_lookup_counts.items()
            if count
        ]
        if related.has_time and self.table.link and not self.has_cutoff:
            notes.append(
                f'"{self.name}" has a time but the spec has no cutoff, so all of it is seen.'
            )
        return LoadedTable(
            directory=directory,
            row_count=related.row_count,
            column_count=len(related.columns),
            notes=notes,
            seconds=time.perf_counter() - start_time,
            size_bytes=_estimate_resident_bytes(related),
        )

    @contextmanager
    def _read_files(
        self, files: Sequence[Path], directory: Path, is_streamed: bool
    ) -> Iterator[TypedTable]:
        if not is_streamed:
            yield read_training_table(files, self.table, self.name, self.id_columns)
            return
        with spill_training_table(
            files, self.table, self.name, self.id_columns, directory=directory
        ) as typed:
            yield typed

    def _find_target_columns(self, columns: list[str]) -> list[str]:
        """Return the `columns` that the target expression reads, except link columns."""
        if not self.target:
            return []
        try:
            names = get_referenced_columns(self.target, columns, self.name)
        except Mistake:  # the target cannot be computed from this table
            return []
        return [name for name in dict.fromkeys(names) if not match_column(name, self.table.link)]


def _estimate_resident_bytes(table: RelatedTable) -> int:
    """Return the size of `table`, or of its index and one partition if it has a link."""
    if not table.layout.link:
        return table.estimate_bytes()
    index_bytes = int(table.index.keys.nbytes + table.index.offsets.nbytes)
    return index_bytes + min(table.estimate_bytes(), _MAX_RESIDENT_ROW_BYTES)
