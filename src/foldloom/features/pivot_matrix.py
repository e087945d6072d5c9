"""Pivot values by row and category into a matrix with a group of columns for each category."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldloom.dataset.matrix import Column, Matrix, as_sparse_values, check_dense_size
from foldloom.dataset.sparse import build_csr_matrix
from foldloom.errors import SpecError
from foldloom.utils.arrays import Array

MAX_BLOCK_COLUMNS = 200_000
_COLUMN_CACHE_SIZE = 64


@dataclass(frozen=True)
class PivotEntries:
    """Hold the values of distinct (row, code) pairs. A negative code has no columns."""

    row_indices: Array
    category_codes: Array
    values: Sequence[Array]  # one array for each of a category's columns

    def to_matrix(self, row_count: int, columns: Sequence[Column], *, sparse: bool) -> Matrix:
        """Return a matrix of `row_count` rows whose `columns` are grouped by category code."""
        if not columns:
            return Matrix.of({}, row_count)
        selected = np.flatnonzero(self.category_codes >= 0)
        if sparse:  # CSR needs the entries sorted by row, then by column
            row_offsets = self.row_indices[selected].astype(np.int64) * len(columns)
            order = np.argsort(row_offsets + self.category_codes[selected], kind="stable")
            selected = selected[order]
        row_indices = self.row_indices[selected]
        group_width = len(self.values)
        group_starts = self.category_codes[selected].astype(np.int32) * group_width
        values = as_sparse_values(np.stack([column[selected] for column in self.values]))
        zero_if_absent = np.array([column.absent_is_zero for column in columns[:group_width]])
        if sparse:
            is_stored = ~np.isnan(values)
            if zero_if_absent.any():
                is_stored[zero_if_absent] &= values[zero_if_absent] != 0
            entry_counts = np.bincount(row_indices, is_stored.sum(axis=0), row_count)
            offsets = np.concatenate([[0], entry_counts.cumsum()])
            column_indices = group_starts[:, None] + np.arange(group_width, dtype=np.int32)
            is_stored = is_stored.T.ravel()
            entries = build_csr_matrix(
                values.T.ravel()[is_stored],
                column_indices.ravel()[is_stored],
                offsets,
                len(columns),
            )
            return Matrix(np.empty((row_count, 0), np.float32), [], entries, columns)
        if values.dtype == np.float64:
            return self.to_matrix(row_count, columns, sparse=True).to_dense()
        check_dense_size(row_count, len(columns))
        by_column = np.empty((len(columns), row_count), np.float32)
        positions = group_starts.astype(np.int64) * row_count + row_indices
        for offset, (column_values, is_zero) in enumerate(zip(values, zero_if_absent, strict=True)):
            by_column[offset::group_width] = 0 if is_zero else np.nan
            if is_zero:  # adding 0 turns -0.0 into 0.0
                column_values = np.where(np.isnan(column_values), 0, column_values + 0)
            by_column[offset:].reshape(-1)[positions] = column_values
        if zero_if_absent.any():
            columns = build_pivot_columns(tuple(column.name for column in columns), ("",))
        return Matrix(by_column.T, columns)


@functools.lru_cache(maxsize=_COLUMN_CACHE_SIZE)
def build_pivot_columns(
    prefixes: tuple[str, ...],
    suffixes: tuple[str, ...],
    zero_prefixes: frozenset[str] = frozenset(),
) -> Sequence[Column]:
    """Return a column for each of `suffixes` and each of `prefixes`, named by joining the two.

    The columns of `zero_prefixes` are 0 where they are absent. The result is cached, because each
    partition needs the same thousands of columns, and must not be modified.
    """
    return [
        Column(prefix + suffix, absent_is_zero=prefix in zero_prefixes)
        for suffix in suffixes
        for prefix in prefixes
    ]


def check_column_count(column_count: int) -> None:
    """Raise `SpecError` if `column_count` exceeds `MAX_BLOCK_COLUMNS`."""
    if column_count > MAX_BLOCK_COLUMNS:
        raise SpecError(
            f"this would make {column_count:,} columns; "
            f"the limit for a block is {MAX_BLOCK_COLUMNS:,}."
        )
