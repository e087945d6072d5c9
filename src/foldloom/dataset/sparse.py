"""Builds and stores sparse matrices with few copies, because one can occupy gigabytes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.utils.arrays import Array

# scipy's csr_matrix, which the boosters accept. scipy is imported lazily.
SparseMatrix: TypeAlias = Any
SPARSE_INDICES_COLUMN = "foldloom:sparse indices"
SPARSE_VALUES_COLUMN = "foldloom:sparse values"


def build_csr_matrix(values: Array, indices: Array, offsets: Array, width: int) -> SparseMatrix:
    """Return a CSR matrix of `width` columns from `values`, column `indices` and row `offsets`."""
    from scipy.sparse import csr_matrix

    # scipy widens every index to 64 bits if the offsets are, which doubles their memory.
    index_dtype = np.int32 if len(values) < 2**31 else np.int64
    parts = (
        values,
        indices.astype(index_dtype, copy=False),
        offsets.astype(index_dtype, copy=False),
    )
    return csr_matrix(parts, shape=(len(offsets) - 1, width))


def concat_sparse_columns(parts: Sequence[SparseMatrix]) -> SparseMatrix:
    """Concatenate the columns of `parts` into one CSR matrix."""
    from scipy.sparse import hstack

    return parts[0] if len(parts) == 1 else hstack(parts, "csr")


def concat_as_sparse(dense: Array, sparse: SparseMatrix | None) -> SparseMatrix:
    """Return `dense` and `sparse` as one CSR matrix, in which an absent entry is missing."""
    if sparse is not None and not dense.shape[1]:
        return sparse
    is_present = ~np.isnan(dense)
    offsets = np.concatenate([[0], is_present.sum(axis=1).cumsum()])
    converted = build_csr_matrix(
        dense[is_present], np.nonzero(is_present)[1], offsets, dense.shape[1]
    )
    return converted if sparse is None else concat_sparse_columns([converted, sparse])


def convert_sparse_to_lists(sparse: SparseMatrix) -> dict[str, pa.Array]:
    """Return `sparse` as two Arrow list columns: each row's column indices and its values."""
    offsets = sparse.indptr.astype(np.int64)
    dtype = np.float64 if sparse.dtype == np.float64 else np.float32
    return {
        SPARSE_INDICES_COLUMN: pa.LargeListArray.from_arrays(
            offsets, sparse.indices.astype(np.int32, copy=False)
        ),
        SPARSE_VALUES_COLUMN: pa.LargeListArray.from_arrays(
            offsets, sparse.data.astype(dtype, copy=False)
        ),
    }


def read_sparse_matrix(file: pq.ParquetFile, entry_count: int, width: int) -> SparseMatrix:
    """Read a CSR matrix of `entry_count` entries and `width` columns from `file`."""
    is_float64 = file.schema_arrow.field(SPARSE_VALUES_COLUMN).type.value_type == pa.float64()
    values = np.empty(entry_count, np.float64 if is_float64 else np.float32)
    indices = np.empty(entry_count, np.int32)
    lengths = [np.zeros(1, np.int64)]
    start = 0
    for group in range(file.num_row_groups):
        row_group = file.read_row_group(group, [SPARSE_VALUES_COLUMN, SPARSE_INDICES_COLUMN])
        for batch in row_group.to_batches():
            batch_values = batch[SPARSE_VALUES_COLUMN].flatten().to_numpy()
            end = start + len(batch_values)
            values[start:end] = batch_values
            indices[start:end] = batch[SPARSE_INDICES_COLUMN].flatten().to_numpy()
            lengths.append(np.diff(batch[SPARSE_VALUES_COLUMN].offsets))
            start = end
    return build_csr_matrix(values, indices, np.concatenate(lengths).cumsum(), width)
