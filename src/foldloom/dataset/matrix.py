"""Defines the feature matrix, which has named dense columns and named sparse columns."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.dataset.row_assembly import DenseAssembler, SparseAssembler
from foldloom.dataset.sparse import (
    SparseMatrix,
    concat_sparse_columns,
    convert_sparse_to_lists,
    read_sparse_matrix,
)
from foldloom.errors import SpecError
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import to_nullable_array
from foldloom.utils.memory import MEMORY_VARIABLE, format_bytes, get_memory_budget
from foldloom.utils.progress import report_progress

DENSE_VALUE_BYTES = 4
SPARSE_ENTRY_BYTES = 8  # a value and its column index
_CONVERSION_BATCH_VALUES = 32_768  # fit into the CPU cache as float64
_READ_BATCH_VALUES = 16_000_000
_ROW_GROUP_VALUES = 4_000_000
_MIN_COMPRESSED_BYTES = 32_000_000
_MIN_CHECKED_BYTES = 2**20  # less is negligible beside the interpreter, whatever the budget is
_MAX_MAGNITUDE = 1e30  # below float32's maximum, so that model libraries do not overflow
FLOAT32_INTEGER_LIMIT = 2**24  # float32 holds every integer up to this magnitude

Knots = Sequence[Sequence[float]]  # the inputs and the outputs of a piecewise linear function


@dataclass(frozen=True)
class Column:
    """Describes one feature: its name, its category levels and its numeric precision."""

    name: str
    # A category's values are indexes into its levels.
    levels: Sequence[str] | None = field(default=None, hash=False)
    absent_is_zero: bool = False  # for sparse columns; otherwise an absent entry is missing
    is_prediction: bool = False  # a stack's input, whose large values are not outliers
    is_float64: bool = False  # float32 would merge or round its values: see precision.py
    knots: Knots | None = field(default=None, hash=False)  # rescale a float64 column for models

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Column":
        """Return the column that `to_json` converted to `stored`."""
        return cls(
            name=stored["name"],
            levels=stored.get("levels"),
            absent_is_zero=stored.get("absent_is_zero", False),
            is_prediction=stored.get("is_prediction", False),
            is_float64=stored.get("is_float64", False),
            knots=stored.get("knots"),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the column as a JSON object with the stored keys."""
        return {
            "name": self.name,
            "levels": self.levels,
            "absent_is_zero": self.absent_is_zero,
            "is_prediction": self.is_prediction,
            "is_float64": self.is_float64,
            "knots": self.knots,
        }


@dataclass(frozen=True)
class Matrix:
    """Holds float32 features, with NaN for a missing value or an unseen category."""

    dense: Array
    columns: Sequence[Column]
    sparse: SparseMatrix | None = None
    sparse_columns: Sequence[Column] = field(default_factory=list)
    # Unrounded values by dense column index. After `apply_precision`, only of `is_float64` columns.
    float64: Mapping[int, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, values: Mapping[Column, Array] | Mapping[str, Array], row_count: int) -> "Matrix":
        """Build a dense matrix of `row_count` rows from `values`.

        The keys of `values` are names, or `Column` objects for categorical features. A scalar value
        is broadcast to every row.
        """
        check_dense_size(row_count, len(values))
        dense = np.empty((row_count, len(values)), np.float32, order="F")
        columns = [Column(name) if isinstance(name, str) else name for name in values]
        arrays = list(values.values())
        float64 = {}
        batch_width = max(_CONVERSION_BATCH_VALUES // max(row_count, 1), 1)
        for start in range(0, len(arrays), batch_width):
            batch = arrays[start : start + batch_width]
            exact = np.empty((len(batch), row_count))
            for offset, array in enumerate(batch):
                exact[offset] = np.asarray(array, float)
            rounded = as_float32(exact, out=dense.T[start : start + batch_width])
            is_rounded = ((exact != rounded) & ~np.isnan(rounded)).any(axis=1)
            for index in (start + np.flatnonzero(is_rounded)).tolist():
                if columns[index].levels is None:
                    numbers = np.asarray(arrays[index], float)
                    is_full = numbers.shape == (row_count,)
                    float64[index] = numbers if is_full else np.broadcast_to(numbers, row_count)
        return cls(dense, columns, float64=float64)

    @classmethod
    def concat_columns(cls, parts: Sequence["Matrix"]) -> "Matrix":
        """Concatenate the columns of `parts`, which must have the same rows."""
        if len(parts) == 1:
            return parts[0]
        sparse = [part.sparse for part in parts if part.sparse is not None]
        starts = accumulate((len(part.columns) for part in parts), initial=0)
        return cls(
            np.concatenate([part.dense for part in parts], axis=1),
            [column for part in parts for column in part.columns],
            concat_sparse_columns(sparse) if sparse else None,
            [column for part in parts for column in part.sparse_columns],
            {
                start + index: values
                for start, part in zip(starts, parts, strict=False)
                for index, values in part.float64.items()
            },
        )

    @classmethod
    def scatter_rows(cls, parts: list[tuple[Array, "Matrix"]], row_count: int) -> "Matrix":
        """Assemble `row_count` rows from `parts`, which are pairs of row indices and a matrix.

        Rows that no part covers are missing. `parts` is emptied, so that each part can be freed as
        soon as it is copied.
        """
        assembler = MatrixAssembler(parts[0][1], row_count)
        while parts:
            assembler.add_rows(*parts.pop())
        return assembler.build_matrix()

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def names(self) -> list[str]:
        """Return the names of the dense columns, then those of the sparse columns."""
        return [column.name for column in (*self.columns, *self.sparse_columns)]

    @property
    def width(self) -> int:
        """Return the number of columns, dense and sparse."""
        return len(self.columns) + len(self.sparse_columns)

    @property
    def nbytes(self) -> int:
        """Return the approximate memory size of the values in bytes."""
        sparse_bytes = 0 if self.sparse is None else self.sparse.data.nbytes + 4 * self.sparse.nnz
        return int(self.dense.nbytes + 8 * len(self) * len(self.float64) + sparse_bytes)

    def get_values(self, index: int) -> Array:
        """Return the dense column at `index`: as float64 if it `is_float64`, else as float32."""
        if self.columns[index].is_float64 and index in self.float64:
            return self.float64[index]
        return self.dense[:, index]

    def take(self, rows: Array) -> "Matrix":
        """Return the rows at the indices `rows`, without a copy if they are all rows in order."""
        if len(rows) == len(self) and np.array_equal(rows, np.arange(len(self))):
            return self
        sparse = None if self.sparse is None else self.sparse[rows]
        float64 = {index: values[rows] for index, values in self.float64.items()}
        return replace(self, dense=self.dense[rows], sparse=sparse, float64=float64)

    def select(self, column_indices: Sequence[int] | Array) -> "Matrix":
        """Return the columns at `column_indices`, which are indices into `names`."""
        requested = np.asarray(column_indices, int)
        dense_count = len(self.columns)
        dense_indices = requested[requested < dense_count]
        sparse_indices = requested[requested >= dense_count] - dense_count
        sparse = None
        if self.sparse is not None and len(sparse_indices):
            sparse = self.sparse[:, sparse_indices]
        float64 = {
            new_index: self.float64[old_index]
            for new_index, old_index in enumerate(dense_indices)
            if old_index in self.float64
        }
        return Matrix(
            self.dense[:, dense_indices],
            [self.columns[index] for index in dense_indices],
            sparse,
            [self.sparse_columns[index] for index in sparse_indices],
            float64,
        )

    def to_dense(self) -> "Matrix":
        """Return the matrix with its sparse columns converted to dense columns."""
        if self.sparse is None:
            return self
        check_dense_size(len(self), self.width)
        fill_values = [0 if column.absent_is_zero else np.nan for column in self.sparse_columns]
        filled = np.tile(np.array(fill_values, np.float32), (len(self), 1))
        entries = self.sparse.tocoo()
        filled[entries.row, entries.col] = entries.data
        columns = [replace(column, absent_is_zero=False) for column in self.sparse_columns]
        float64 = {}
        if self.sparse.dtype == np.float64:
            by_column = self.sparse.tocsc()
            for index, (start, end) in enumerate(pairwise(by_column.indptr)):
                if np.abs(by_column.data[start:end]).max(initial=0) > FLOAT32_INTEGER_LIMIT:
                    float64[index] = filled[:, index].astype(float)
                    float64[index][by_column.indices[start:end]] = by_column.data[start:end]
                elif columns[index].is_float64:
                    float64[index] = filled[:, index].astype(float)
        dense_part = Matrix(self.dense, self.columns, float64=self.float64)
        return Matrix.concat_columns([dense_part, Matrix(filled, columns, float64=float64)])

    def to_arrow_arrays(self) -> dict[str, pa.Array]:
        """Return the dense columns by name, with nulls for NaN and text for categories."""
        arrays = {}
        by_column = replace(self, dense=np.asfortranarray(self.dense))
        for index, column in enumerate(self.columns):
            array = to_nullable_array(by_column.get_values(index))
            if column.levels is not None:
                array = pa.array(column.levels, pa.string()).take(array.cast(pa.int32()))
            arrays[column.name] = array
        return arrays

    def save(self, path: Path) -> None:
        """Write the matrix to the Parquet file `path`."""
        columns = {column.name: self.get_values(index) for index, column in enumerate(self.columns)}
        if len(columns) != len(self.columns):
            raise SpecError("a block must not return two columns with the same name.")
        if self.sparse is not None:
            columns |= convert_sparse_to_lists(self.sparse)
        entry_count = 0 if self.sparse is None else self.sparse.nnz
        metadata = {
            "rows": len(self),
            "entries": entry_count,
            "dense": [column.to_json() for column in self.columns],
            "sparse": [column.to_json() for column in self.sparse_columns],
        }
        table = pa.table(columns)
        # Columns that cannot hold nulls are written faster.
        schema = pa.schema(column.with_nullable(False) for column in table.schema)
        table = pa.Table.from_arrays(table.columns, schema=schema)
        row_entry_count = entry_count // max(len(self), 1)
        with pq.ParquetWriter(
            path,
            table.schema,
            compression="lz4" if self.nbytes > _MIN_COMPRESSED_BYTES else "none",
            use_dictionary=False,
            write_statistics=False,
            store_schema=False,
            write_batch_size=65_536,
        ) as writer:
            # `open` reads the sparse entries of one row group at a time.
            row_group_size = min(_ROW_GROUP_VALUES // (row_entry_count + 1) + 1, 2**20)
            for start in range(0, max(table.num_rows, 1), row_group_size):
                report_progress("saving", start, table.num_rows)
                writer.write_table(table.slice(start, row_group_size))
            writer.add_key_value_metadata({"foldloom": json.dumps(metadata)})

    @staticmethod
    def read_column_names(path: Path) -> tuple[list[str], list[str]]:
        """Return the dense and the sparse column names of the matrix saved at `path`."""
        _, dense, sparse = _parse_metadata(pq.read_metadata(path).metadata[b"foldloom"])
        return [column.name for column in dense], [column.name for column in sparse]

    @classmethod
    def open(cls, path: Path) -> "Matrix":
        """Read the matrix that `save` wrote to `path`."""
        return cls.open_concatenated([path])

    @classmethod
    def open_concatenated(cls, paths: Sequence[Path]) -> "Matrix":
        """Read the columns of the matrices at `paths` into one matrix, if it fits the budget."""
        footers = [pq.read_metadata(path) for path in paths]
        parsed = [_parse_metadata(footer.metadata[b"foldloom"]) for footer in footers]
        row_count = parsed[0][0]["rows"]
        columns = [column for _, dense_columns, _ in parsed for column in dense_columns]
        sparse_columns = [column for *_, part_columns in parsed for column in part_columns]
        _check_parsed_size(parsed)
        dense = np.empty((row_count, len(columns)), np.float32, order="F")
        float64 = {}
        sparse_parts = []
        index = 0
        for path, footer, (sizes, part_dense, part_sparse) in zip(
            paths, footers, parsed, strict=True
        ):
            with pq.ParquetFile(path, metadata=footer, pre_buffer=False) as file:
                for values in _read_dense_columns(file, len(part_dense)):
                    if columns[index].is_float64:
                        float64[index] = values
                    dense[:, index] = as_float32(values) if index in float64 else values
                    index += 1
                if part_sparse:
                    sparse_parts.append(
                        read_sparse_matrix(file, sizes["entries"], len(part_sparse))
                    )
        sparse = concat_sparse_columns(sparse_parts) if sparse_parts else None
        return cls(dense, columns, sparse, sparse_columns, float64)


# The sizes, the dense columns and the sparse columns of a saved matrix.
_Metadata = tuple[dict[str, int], list[Column], list[Column]]


class MatrixAssembler:
    """Builds a matrix of `row_count` rows from parts that have the columns of `template`."""

    def __init__(self, template: Matrix, row_count: int) -> None:
        self.columns = template.columns
        self.sparse_columns = template.sparse_columns
        self.dense = DenseAssembler(row_count, len(self.columns))
        self.sparse: SparseAssembler | None = None

    def add_rows(self, row_indices: Array, part: Matrix, source_rows: Array | None = None) -> None:
        """Copy `source_rows` of `part`, by default all, to `row_indices`."""
        if (part.columns, part.sparse_columns) != (self.columns, self.sparse_columns):
            raise SpecError("a block must return the same columns whichever rows it was fitted on.")
        self.dense.add_rows(row_indices, part.dense, part.float64, source_rows)
        if part.sparse is not None:
            row_count = len(self.dense.dense)
            self.sparse = self.sparse or SparseAssembler(row_count, len(self.sparse_columns))
            self.sparse.add_rows(row_indices, part.sparse, source_rows)

    def build_matrix(self) -> Matrix:
        """Return the matrix, in which rows that no part covered are missing."""
        self.dense.finish()
        sparse = self.sparse.build_matrix() if self.sparse else None
        float64 = dict(sorted(self.dense.float64.items()))
        return Matrix(self.dense.dense, self.columns, sparse, self.sparse_columns, float64)


@functools.lru_cache(maxsize=8)  # each fold opens the same block, which may have 100,000 columns
def _parse_metadata(encoded: bytes) -> _Metadata:
    metadata = json.loads(encoded)
    dense = [Column.from_json(column) for column in metadata.pop("dense")]
    sparse = [Column.from_json(column) for column in metadata.pop("sparse")]
    return metadata, dense, sparse


def check_saved_size(paths: Sequence[Path]) -> None:
    """Raise a `SpecError` if the matrices saved at `paths` together exceed the memory budget."""
    if paths:
        footers = map(pq.read_metadata, paths)
        _check_parsed_size([_parse_metadata(footer.metadata[b"foldloom"]) for footer in footers])


def _check_parsed_size(parsed: Sequence[_Metadata]) -> None:
    row_count = parsed[0][0]["rows"]
    dense_width = sum(len(dense) for _, dense, _ in parsed)
    width = dense_width + sum(len(sparse) for *_, sparse in parsed)
    entry_count = sum(sizes["entries"] for sizes, *_ in parsed)
    byte_count = row_count * dense_width * DENSE_VALUE_BYTES + entry_count * SPARSE_ENTRY_BYTES
    check_matrix_size(row_count, width, byte_count, kind="features")


def _read_dense_columns(file: pq.ParquetFile, column_count: int) -> Iterator[Array]:
    """Yield the first `column_count` columns of `file`, reading only a few at a time."""
    batch_width = max(_READ_BATCH_VALUES // max(file.metadata.num_rows, 1), 1)
    for start in range(0, column_count, batch_width):
        indices = list(range(start, min(start + batch_width, column_count)))
        for values in file.reader.read_all(column_indices=indices).columns:
            yield values.to_numpy()


def as_float32(values: Array, out: Array | None = None) -> Array:
    """Convert `values` to float32, in `out` if given, clipping them to a magnitude of 1e30."""
    exact = np.asarray(values, float)
    rounded = np.empty_like(exact, np.float32) if out is None else out
    return np.clip(exact, -_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=rounded, casting="same_kind")


def as_sparse_values(values: Array) -> Array:
    """Round `values` to float32. If any exceeds 2**24, return float64 with those unrounded."""
    rounded = as_float32(values)
    is_large = np.abs(rounded) >= FLOAT32_INTEGER_LIMIT
    if not is_large.any():
        return rounded
    return np.where(is_large & (np.abs(rounded) < _MAX_MAGNITUDE), values, rounded).astype(float)


def to_category_values(codes: Array) -> Array:
    """Convert category `codes` to feature values, with NaN for a negative code."""
    return np.where(codes < 0, np.nan, codes)


def check_dense_size(row_count: int, width: int) -> None:
    """Raise a `SpecError` if `row_count` rows of `width` dense features exceed the budget."""
    check_matrix_size(row_count, width, row_count * width * DENSE_VALUE_BYTES)


def check_matrix_size(
    row_count: int, width: int, byte_count: float, *, kind: str = "dense features"
) -> None:
    """Raise a `SpecError` if a matrix of `byte_count` bytes exceeds the memory budget.

    `row_count`, `width` and `kind` describe the matrix in the message.
    """
    if byte_count < _MIN_CHECKED_BYTES or byte_count <= (budget := get_memory_budget()):
        return
    raise SpecError(
        f"{row_count:,} rows of {width:,} {kind} need {format_bytes(byte_count)}, but the memory "
        f"budget is {format_bytes(budget)}. Request fewer features (columns, statistics, windows "
        'or levels) or fewer rows, keep pivots "sparse" for LightGBM and XGBoost, or raise '
        f"{MEMORY_VARIABLE} on a machine that has the memory."
    )
