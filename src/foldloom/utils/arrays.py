"""The array type used throughout, and small array helpers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def apply_softmax(scores: Array) -> Array:
    """Return the softmax of `scores` along the last axis."""
    exponentials = np.exp(scores - scores.max(axis=-1, keepdims=True))
    probabilities: Array = exponentials / exponentials.sum(axis=-1, keepdims=True)
    return probabilities


def compute_group_ranks(sorted_groups: Array) -> tuple[Array, Array]:
    """Return each row's 0-based index in its group and the group's size, for `sorted_groups`."""
    _, starts, sizes = np.unique(sorted_groups, return_index=True, return_counts=True)
    return np.arange(len(sorted_groups)) - np.repeat(starts, sizes), np.repeat(sizes, sizes)


def compute_ranks(values: Array) -> Array:
    """Return, for each of `values`, the number of strictly smaller values."""
    return np.searchsorted(np.sort(values), values)


def assign_quantile_bins(values: Array, bin_count: int) -> Array:
    """Return the index of each of `values` among `bin_count` bins of equal size.

    Ties are split between bins where necessary.
    """
    return np.argsort(np.argsort(values, kind="stable")) * bin_count // len(values)


def sample_row_indices(row_count: int, max_rows: int) -> Array:
    """Return a sorted, deterministic sample of at most `max_rows` indices below `row_count`."""
    if row_count <= max_rows:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, max_rows, replace=False))


def compute_weighted_median(values: Array, weights: Array) -> Array:
    """Return the median of `values` along the last axis, weighted by `weights`."""
    return np.asarray(np.quantile(values, 0.5, axis=-1, weights=weights, method="inverted_cdf"))


def compute_skewness(values: Array, weights: Array | None = None) -> float:
    """Return the skewness of `values` with optional `weights`, or 0 if they are constant."""
    weighted_values = values if weights is None else values[weights > 0]
    if not len(weighted_values) or weighted_values.min() == weighted_values.max():
        return 0.0
    centred = (values - np.average(values, weights=weights)) / np.ptp(weighted_values)
    second_moment = np.average(centred**2, weights=weights)
    third_moment = np.average(centred**3, weights=weights)
    return float(third_moment / second_moment**1.5)
