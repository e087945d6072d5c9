"""Read a table that is too large for memory into typed columns on disk."""

import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from uuid import uuid4

import pyarrow as pa

from foldloom.readers.column_schema import TableSchema
from foldloom.readers.memory_limits import get_max_in_memory_bytes
from foldloom.readers.parsing_utils import ValueParseError
from foldloom.readers.read import ResolvedColumns, TableFiles, TableReader, TypedTable
from foldloom.readers.source_files import (
    SourceConversion,
    SourceFile,
    estimate_source_bytes,
    iterate_source_file,
)
from foldloom.readers.spilled_inference import SpilledColumnResolver
from foldloom.readers.spilled_table import SpilledChunk, SpilledColumn, SpilledTable
from foldloom.readers.type_inference import ColumnTypeResolver
from foldloom.readers.types import as_string
from foldloom.spec.read_options import ReadOptions
from foldloom.utils.arrays import Array
from foldloom.utils.batches import prefetch_items
from foldloom.utils.parallel import map_in_parallel
from foldloom.utils.progress import report_progress

_WORKING_BYTES_PER_VALUE = 300  # of the conversion of text to another type


def should_stream(source: TableFiles, options: ReadOptions) -> bool:
    """Return whether `source`, read with `options`, is too large to be loaded in memory."""
    if isinstance(source, pa.Table):
        return False
    size_bytes = sum(estimate_source_bytes(path, options) for path in source)
    return size_bytes > get_max_in_memory_bytes()


@contextmanager
def create_spill_directory(parent_directory: Path) -> Iterator[Path]:
    """Yield a new directory in `parent_directory`, and remove it on exit."""
    directory = parent_directory / f"spill-{uuid4().hex}"
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def spill_training_table(
    files: Sequence[Path],
    options: ReadOptions,
    table_name: str,
    id_columns: Collection[str] = (),
    *,
    directory: Path,
) -> Iterator[TypedTable]:
    """Yield the result of `read_training_table`, whose arguments it takes, as a `SpilledTable`.

    Its files are in `directory` until the block ends.
    """
    with create_spill_directory(directory) as spill_directory:
        reader = _SpillingReader(options, table_name, id_columns, directory=spill_directory)
        yield reader.read_source(files)


@contextmanager
def spill_inference_table(
    files: Sequence[Path],
    options: ReadOptions,
    table_name: str,
    training_schema: TableSchema,
    key_columns: Collection[str] = (),
    *,
    directory: Path,
) -> Iterator[TypedTable]:
    """Yield the result of `read_inference_table`, whose arguments it takes, as a `SpilledTable`.

    Its files are in `directory` until the block ends.
    """
    with create_spill_directory(directory) as spill_directory:
        reader = _SpillingReader(
            options, table_name, (), training_schema, key_columns, directory=spill_directory
        )
        yield reader.read_source(files)


@dataclass(frozen=True)
class _SpillingReader(TableReader):
    """Read a table like its base class, with the columns in `directory` instead of in memory."""

    directory: Path = field(kw_only=True)

    def _read_files(self, source: TableFiles) -> list[SourceFile]:
        return [self._spill_file(path, index, len(source)) for index, path in enumerate(source)]

    def _spill_file(self, path: Path, file_index: int, file_count: int) -> SourceFile:
        expected_bytes = max(estimate_source_bytes(path, self.options), 1)
        read_bytes = 0
        chunks: dict[str, list[SpilledChunk]] = {}
        paths: dict[str, Path] = {}
        batches = iterate_source_file(path, self.options, self._has_legacy_schema, self.directory)
        with closing(batches), closing(prefetch_items(batches)) as prefetched:
            for batch, is_first in prefetched:
                report_progress(
                    "reading", file_index + min(read_bytes / expected_bytes, 1), file_count
                )
                read_bytes += batch.table.nbytes
                file = self._normalize_file(batch)
                if is_first:
                    chunks = {name: [] for name in file.table.column_names}
                    paths = {name: self.directory / uuid4().hex for name in chunks}
                for name, column_chunks in chunks.items():
                    column_chunks.append(SpilledChunk.write(paths[name], file.table[name]))
        columns = {name: _unify_types(column_chunks) for name, column_chunks in chunks.items()}
        return replace(file, table=SpilledTable(columns))

    def _map_columns(
        self, function: Callable[[str], None], names: list[str], files: list[SourceFile]
    ) -> None:
        chunks = (chunk for file in files for chunk in _get_first_column(file).chunks)
        item_bytes = [_WORKING_BYTES_PER_VALUE * max(map(len, chunks))] * len(names)
        list(
            map_in_parallel(
                function, names, pa.cpu_count(), phase="converting types", item_bytes=item_bytes
            )
        )

    def _convert_column(
        self,
        name: str,
        files: list[SourceFile],
        source: SourceConversion,
        create_resolver: Callable[[], ColumnTypeResolver],
        columns: ResolvedColumns,
    ) -> None:
        chunks = [chunk for file in files for chunk in file.table[name].chunks]
        resolver = SpilledColumnResolver(chunks, source, create_resolver)
        try:
            self._reject_inexact_ids(files, name)
            columns.values[name], schema = resolver.resolve_column()
        except ValueParseError:
            columns.values[name] = resolver.read_unconverted_column()
            raise
        if schema and self._is_training:
            columns.schema[name] = schema

    def _find_label_columns(self, columns: ResolvedColumns) -> list[str]:
        return [name for name, values in columns.values.items() if values.type == pa.string()]

    def _split_by_file(
        self, columns: dict[str, SpilledColumn], files: list[SourceFile]
    ) -> Iterator[SpilledTable]:
        start = 0
        for file in files:
            stop = start + len(_get_first_column(file).chunks)
            yield SpilledTable(
                {name: SpilledColumn(column.chunks[start:stop]) for name, column in columns.items()}
            )
            start = stop

    def _create_table(self, columns: dict[str, SpilledColumn]) -> SpilledTable:
        return SpilledTable(columns)

    def _drop_rows(self, table: SpilledTable, rows: Array) -> SpilledTable:
        return SpilledTable({name: table[name].drop_rows(rows) for name in table.column_names})


def _get_first_column(file: SourceFile) -> SpilledColumn:
    column: SpilledColumn = file.table[file.table.column_names[0]]
    return column


def _unify_types(chunks: list[SpilledChunk]) -> SpilledColumn:
    """Return the column of `chunks`, as text if some hold integers that exceed int64."""
    if len({chunk.values.type for chunk in chunks}) == 1:
        return SpilledColumn(chunks)
    texts = (as_string(pa.chunked_array([chunk.read()])) for chunk in chunks)
    return SpilledColumn([SpilledChunk.write(chunks[0].values.path, rows) for rows in texts])
