"""Stores columns whose values float32 would merge as float64, and rescales them for models."""

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from foldloom.dataset.matrix import FLOAT32_INTEGER_LIMIT, Column, Knots, Matrix, as_float32
from foldloom.utils.arrays import Array, sample_row_indices

# For each float64 column, by name: the knots that rescale it, or None if it needs no rescaling.
Precision = Mapping[str, Knots | None]

_SAMPLE_SIZE = 4096
# A fraction of the rows, for values above 2**24. Far fewer than this merge by chance.
_MAX_MERGED_ROW_SHARE = 0.005
# A fraction of the distinct values of any magnitude. It tolerates a few probabilities near 1.
_MAX_MERGED_VALUE_SHARE = 0.2
# In multiples of the median gap. float32 resolves a sample whose gaps are within these bounds.
_MIN_GAP = 1 / 16
_MAX_GAP = 64


def fit_precision(features: Matrix) -> Precision:
    """Choose the columns of `features` that need float64, and the knots of each."""
    precision: dict[str, Knots | None] = {}
    for column, values in _iterate_candidates(features):
        sample = _draw_sample(values)
        if column.absent_is_zero:
            sample = np.append(sample, 0)
        if _merges_values(sample):
            precision[column.name] = _fit_knots(sample, keep_zero=column.absent_is_zero)
        elif _has_large_rounded_value(values):
            precision[column.name] = None
    return precision


def apply_precision(features: Matrix, precision: Precision) -> Matrix:
    """Mark the columns named in `precision` as float64, and round all others to float32."""

    def mark_column(column: Column) -> Column:
        if column.name not in precision and not column.is_float64:
            return column
        return replace(
            column, is_float64=column.name in precision, knots=precision.get(column.name)
        )

    columns = [mark_column(column) for column in features.columns]
    sparse = features.sparse
    sparse_columns = features.sparse_columns
    if sparse is not None and precision:
        sparse_columns = [mark_column(column) for column in sparse_columns]
    if sparse is not None and sparse.dtype == np.float64:
        is_float64 = np.array([column.is_float64 for column in sparse_columns])
        rounded = sparse.astype(np.float32)
        if is_float64.any():
            rounded.data = np.where(is_float64[sparse.indices], sparse.data, rounded.data)
        sparse = rounded
    float64 = {
        index: features.float64.get(index, features.dense[:, index]).astype(float, copy=False)
        for index, column in enumerate(columns)
        if column.is_float64
    }
    return Matrix(features.dense, columns, sparse, sparse_columns, float64)


def drop_unneeded_float64(features: Matrix, names: Collection[str] | None) -> Matrix:
    """Free the float64 values of a partial result, except for the columns in `names`.

    If `names` is None, as in training, keep those that `fit_precision` might select later.
    """

    def is_needed(index: int, values: Array) -> bool:
        if names is not None:
            return features.columns[index].name in names
        may_merge = _merges_values(_draw_sample(values), tolerance=0.25)
        return may_merge or _has_large_rounded_value(values)

    float64 = {
        index: values for index, values in features.float64.items() if is_needed(index, values)
    }
    return replace(features, float64=float64)


def to_model_input(features: Matrix) -> Matrix:
    """Convert `features` to float32 alone, rescaling each column that has knots."""
    dense = features.dense
    sparse = features.sparse
    rescaled = [index for index in features.float64 if features.columns[index].knots]
    if rescaled:
        dense = dense.copy(order="K")
    for index in rescaled:
        dense[:, index] = _rescale(features.float64[index], features.columns[index].knots)
    if sparse is not None and any(column.is_float64 for column in features.sparse_columns):
        exact_values = sparse.data
        sparse = sparse.astype(np.float32)
        for column, entries in _iterate_sparse_entries(features):
            sparse.data[entries] = _rescale(exact_values[entries], column.knots)
    elif sparse is not None and sparse.dtype == np.float64:
        sparse = sparse.astype(np.float32)
    return Matrix(dense, features.columns, sparse, features.sparse_columns)


def _iterate_candidates(features: Matrix) -> Iterator[tuple[Column, Array]]:
    for index, values in sorted(features.float64.items()):
        yield features.columns[index], values
    if features.sparse is not None and features.sparse.dtype == np.float64:
        for column, entries in _iterate_sparse_entries(features):
            values = features.sparse.data[entries]
            if np.abs(values).max() > FLOAT32_INTEGER_LIMIT:
                yield column, values


def _iterate_sparse_entries(features: Matrix) -> Iterator[tuple[Column, Array]]:
    """Yield each sparse column that has entries, with their indexes in `sparse.data`."""
    assert features.sparse is not None
    order = np.argsort(features.sparse.indices, kind="stable")
    indexes, starts = np.unique(features.sparse.indices[order], return_index=True)
    for index, entries in zip(indexes, np.split(order, starts)[1:], strict=True):
        yield features.sparse_columns[index], entries


@functools.lru_cache(maxsize=16)
def _get_sample_indices(row_count: int) -> Array:
    return sample_row_indices(row_count, _SAMPLE_SIZE)


def _draw_sample(values: Array) -> Array:
    sample = values[_get_sample_indices(len(values))]
    if np.isnan(sample).sum() > len(sample) / 2:
        present = values[~np.isnan(values)]
        sample = present[_get_sample_indices(len(present))]
    return np.asarray(sample[np.abs(sample) < 1e30])


def _find_distinct_values(sample: Array) -> tuple[Array, Array]:
    """Return the sorted values that differ by more than rounding error, and their counts."""
    ordered = np.sort(sample)
    magnitude = np.abs(sample).max(initial=0)
    # 0.1 + 0.2 and 0.3 should merge. A small value may be a difference of larger ones, such as
    # days since 1970, and carry their error. Distinct integers never count as equal.
    tolerance = min(max(1e-13 * magnitude, min(1e-9 * magnitude, 1e-9)), 0.5)
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > tolerance)
    return ordered[starts], np.diff(starts, append=len(ordered))


def _merges_values(sample: Array, offset: float = 0, tolerance: float = 1) -> bool:
    """Return whether float32 merges too many values of `sample` once `offset` is subtracted.

    `tolerance` multiplies the shares that may merge.
    """
    distinct, counts = _find_distinct_values(sample)
    rounded = (distinct - offset).astype(np.float32)
    is_merged = rounded[1:] == rounded[:-1]
    is_large = np.abs(distinct[1:]) > FLOAT32_INTEGER_LIMIT
    large_row_count = np.minimum(counts[1:], counts[:-1])[is_merged & is_large].sum()
    return bool(
        large_row_count > tolerance * _MAX_MERGED_ROW_SHARE * len(sample)
        or is_merged.sum() > tolerance * _MAX_MERGED_VALUE_SHARE * len(distinct)
    )


def _has_large_rounded_value(values: Array) -> bool:
    large = values[(values > FLOAT32_INTEGER_LIMIT) | (values < -FLOAT32_INTEGER_LIMIT)]
    large = large[np.abs(large) < 1e30]
    return bool((large.astype(np.float32) != large).any())


def _fit_knots(sample: Array, *, keep_zero: bool) -> Knots:
    """Subtract the median if that separates the values, else also limit the gaps between them.

    With `keep_zero`, 0 maps to 0, which an absent sparse entry stands for.
    """
    median = float(np.quantile(sample, 0.5, method="lower"))
    if not keep_zero and not _merges_values(sample, median):
        return [[median], [0.0]]
    distinct = _find_distinct_values(sample)[0]
    gaps = np.diff(distinct)
    median_gap = np.quantile(gaps, 0.5, method="lower")
    mapped = np.append(0, gaps.clip(_MIN_GAP * median_gap, _MAX_GAP * median_gap).cumsum())
    mapped -= np.interp(0 if keep_zero else median, distinct, mapped)
    return [distinct.tolist(), mapped.tolist()]


def _rescale(values: Array, knots: Knots | None) -> Array:
    """Interpolate linearly between `knots`, and extrapolate with a slope of 1."""
    if knots is None:
        return as_float32(values)
    inputs, outputs = knots
    excess = values - np.clip(values, inputs[0], inputs[-1])
    return as_float32(np.interp(values, inputs, outputs) + excess)
