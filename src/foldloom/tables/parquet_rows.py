"""Reads selected rows and columns of a Parquet file, without loading its other row groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.tables.table_writer import compact_dictionary
from foldloom.utils.arrays import Array


@dataclass(frozen=True)
class ParquetRows:
    """Refers to the ascending `rows` of the file at `path`, whose footer is `metadata`."""

    path: Path
    metadata: pq.FileMetaData
    group_offsets: Array  # the first row of each row group, and then the number of rows
    rows: range | Array

    @classmethod
    def open(cls, path: Path) -> "ParquetRows":
        """Refer to all rows of the file at `path`."""
        metadata = pq.read_metadata(path)
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        return cls(path, metadata, np.cumsum([0, *sizes]), range(metadata.num_rows))

    def take(self, rows: range | Array) -> "ParquetRows":
        """Refer to the ascending `rows` of this selection."""
        if isinstance(rows, range):
            return replace(self, rows=self.rows[rows.start : rows.stop])
        if isinstance(self.rows, range):
            return replace(self, rows=rows + self.rows.start)
        return replace(self, rows=self.rows[rows])

    def estimate_row_bytes(self) -> float:
        """Return the uncompressed size of a row of the file."""
        if not self.metadata.num_rows:
            return 0
        group = self.metadata.row_group(0)
        return float(group.total_byte_size / group.num_rows)

    def read(self, columns: Sequence[str]) -> pa.Table:
        """Return `columns` of the selected rows."""
        with pq.ParquetFile(self.path, metadata=self.metadata, pre_buffer=False) as file:
            if not len(self.rows):
                return file.schema_arrow.empty_table().select(columns)
            if len(self.rows) == self.metadata.num_rows:
                return file.read(columns)
            offsets = self.group_offsets
            if isinstance(self.rows, range):
                first, last = np.searchsorted(offsets, [self.rows[0], self.rows[-1]], "right") - 1
                data = file.read_row_groups(range(first, last + 1), columns, use_threads=False)
                return data.slice(self.rows.start - offsets[first], len(self.rows))
            bounds = np.searchsorted(self.rows, offsets)
            parts = []
            for group in np.flatnonzero(np.diff(bounds)).tolist():
                rows = self.rows[bounds[group] : bounds[group + 1]] - offsets[group]
                data = file.read_row_group(group, columns, use_threads=False).take(rows)
                # A few rows must not keep the dictionaries of their whole group in memory.
                values = [compact_dictionary(column) for column in data.columns]
                parts.append(pa.Table.from_arrays(values, schema=data.schema))
            return pa.concat_tables(parts)
