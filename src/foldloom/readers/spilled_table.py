"""Keep the columns of a table on disk in chunks, with the part of Arrow's interface that is used.

Text is stored as each chunk's distinct values and an index for each row, so that converting it to
its type reads and writes only the distinct values.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from foldloom.utils.arrays import Array


@dataclass(frozen=True)
class SpilledArray:
    """Refer to an array of `length` values that is stored at `offset` in the file `path`."""

    path: Path
    offset: int
    size_bytes: int
    length: int
    type: pa.DataType

    @classmethod
    def write(cls, path: Path, values: pa.Array) -> "SpilledArray":
        """Append `values` to the file `path`, to which no other thread may write."""
        batch = pa.record_batch([values], ["values"])
        with path.open("ab") as file:
            offset = file.tell()
            with pa.ipc.new_stream(file, batch.schema) as writer:
                writer.write_batch(batch)
            return cls(path, offset, file.tell() - offset, len(values), values.type)

    def read(self) -> pa.Array:
        """Return the array."""
        # The pages of a memory map would count as the memory of the process.
        with pa.OSFile(str(self.path)) as file:
            file.seek(self.offset)
            buffer = file.read_buffer(self.size_bytes)
        return pa.ipc.open_stream(buffer).read_next_batch().column(0)


@dataclass(frozen=True)
class SpilledChunk:
    """Refer to consecutive rows of a column: `values` at `indices`, or all if that is None."""

    values: SpilledArray
    indices: SpilledArray | None
    null_count: int

    @classmethod
    def write(cls, path: Path, rows: pa.ChunkedArray) -> "SpilledChunk":
        """Append `rows` to the file `path`."""
        values = rows.chunk(0) if rows.num_chunks == 1 else rows.combine_chunks()
        if values.type != pa.string() or not len(values):
            return cls(SpilledArray.write(path, values), None, rows.null_count)
        encoded = values.dictionary_encode(null_encoding="encode")
        indices = encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))
        return cls(
            SpilledArray.write(path, encoded.dictionary),
            SpilledArray.write(path, pa.array(indices)),
            rows.null_count,
        )

    def __len__(self) -> int:
        return (self.indices or self.values).length

    def read(self, start: int = 0, length: int | None = None) -> pa.Array:
        """Return `length` rows from `start` on."""
        if self.indices is None:
            return self.values.read().slice(start, length)
        return self.values.read().take(self.indices.read().slice(start, length))

    def count_rows(self) -> Array:
        """Return the number of rows that hold each of `values`."""
        if self.indices is None:
            return np.ones(len(self), np.int64)
        return np.bincount(self.indices.read().to_numpy(), minlength=self.values.length)

    def replace_values(self, path: Path, values: pa.Array) -> "SpilledChunk":
        """Return the chunk with the converted `values`, which are appended to the file `path`."""
        null_count = 0
        if values.null_count:
            is_null = values.is_null().to_numpy(zero_copy_only=False)
            null_count = int(self.count_rows()[is_null].sum())
        return replace(self, values=SpilledArray.write(path, values), null_count=null_count)


@dataclass(frozen=True)
class SpilledColumn:
    """Refer to a column that consists of one or more `chunks` of one type."""

    chunks: Sequence[SpilledChunk]

    @property
    def type(self) -> pa.DataType:
        """Return the type of the values."""
        return self.chunks[0].values.type

    @property
    def null_count(self) -> int:
        """Return the number of null rows."""
        return sum(chunk.null_count for chunk in self.chunks)

    def __len__(self) -> int:
        return sum(map(len, self.chunks))

    def slice(self, start: int, length: int | None = None) -> pa.ChunkedArray:
        """Read `length` rows from `start` on, or all of them."""
        stop = len(self) if length is None else start + length
        arrays = []
        offset = 0
        for chunk in self.chunks:
            first, last = max(start - offset, 0), min(stop - offset, len(chunk))
            if first < last:
                arrays.append(chunk.read(first, last - first))
            offset += len(chunk)
        return pa.chunked_array(arrays, self.type)

    def drop_rows(self, rows: Array) -> "SpilledColumn":
        """Return the column without the row indices `rows`."""
        chunks = []
        offsets = accumulate(map(len, self.chunks), initial=0)
        for chunk, offset in zip(self.chunks, offsets, strict=False):
            if ((rows >= offset) & (rows < offset + len(chunk))).any():
                kept = chunk.read().filter(~np.isin(np.arange(len(chunk)) + offset, rows))
                chunks.append(SpilledChunk.write(chunk.values.path, pa.chunked_array([kept])))
            else:
                chunks.append(chunk)
        return SpilledColumn(chunks)


@dataclass(frozen=True)
class SpilledTable:
    """Refer to `columns`, by name, whose chunks have equal lengths."""

    columns: dict[str, SpilledColumn]

    @property
    def column_names(self) -> list[str]:
        """Return the names of the columns."""
        return list(self.columns)

    def __len__(self) -> int:
        return next(map(len, self.columns.values()), 0)

    def __getitem__(self, name: str) -> SpilledColumn:
        return self.columns[name]

    def select(self, names: Sequence[str]) -> "SpilledTable":
        """Return the columns `names`."""
        return SpilledTable({name: self.columns[name] for name in names})

    def drop_columns(self, names: Collection[str]) -> "SpilledTable":
        """Return the columns other than `names`."""
        return self.select([name for name in self.columns if name not in names])

    def rename_columns(self, names: Sequence[str]) -> "SpilledTable":
        """Return the table with the column names `names`."""
        return SpilledTable(dict(zip(names, self.columns.values(), strict=True)))

    def to_batches(self) -> Iterator[pa.Table]:
        """Yield the rows in at least one table."""
        if not self.columns:
            yield pa.table({})
        for chunks in zip(*(column.chunks for column in self.columns.values()), strict=True):
            yield pa.table([chunk.read() for chunk in chunks], self.column_names)


SourceColumn: TypeAlias = pa.ChunkedArray | SpilledColumn


def iterate_rows(column: SourceColumn) -> Iterator[tuple[int, pa.ChunkedArray]]:
    """Yield the rows of `column` in parts that fit in memory, each with its first row's index."""
    if not isinstance(column, SpilledColumn):
        yield 0, column
        return
    start = 0
    for chunk in column.chunks:
        yield start, pa.chunked_array([chunk.read()])
        start += len(chunk)


def iterate_values(column: SourceColumn) -> Iterator[pa.ChunkedArray]:
    """Yield parts that fit in memory, and together hold each value of `column` at least once."""
    if isinstance(column, SpilledColumn):
        yield from (pa.chunked_array([chunk.values.read()]) for chunk in column.chunks)
    else:
        yield column
