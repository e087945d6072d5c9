"""Detect drift from the training data with the population stability index (PSI)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from foldloom.dataset.labels import Target
from foldloom.dataset.matrix import Column, Matrix
from foldloom.diagnostics.histogram import Histogram as Histogram
from foldloom.diagnostics.histogram import build_category_histogram, build_number_histogram
from foldloom.diagnostics.trends import Period, select_latest_periods
from foldloom.features.columnar.columns import is_cutoff_feature
from foldloom.utils.arrays import Array, sample_row_indices

PSI_THRESHOLD = 0.25
PREDICTIONS_BLOCK_NAME = ""  # the reserved block name of the prediction columns
_FALSE_ALARM_RATE = 0.001  # for a whole batch
_MAX_SAMPLE_ROWS = 20_000  # of a batch, and of the latest period
_MAX_EARLIER_PERIOD_ROWS = 5_000
_MAX_SPARSE_COLUMNS = 100  # of each block: those with the most entries


@dataclass(frozen=True)
class ColumnDrift:
    """Describe the drift of one column."""

    column: str
    distance: float  # PSI
    detail: str


def build_prediction_matrix(values: Array, target: Target) -> Matrix:
    """Return the predictions `values` for `target` as the columns that are checked for drift."""
    if target.task != "multiclass":
        return Matrix.of({"prediction": values[:, -1]}, len(values))
    names = [f"prediction of {name}" for name in target.class_names]
    return Matrix.of(dict(zip(names, values.T, strict=True)), len(values))


def build_drift_histograms(
    block: str, matrix: Matrix, rows: Array, cutoffs: Array | None
) -> list[Histogram]:
    """Return the histograms of the columns of `matrix`, the features of `block`, over `rows`.

    `cutoffs` has one entry per row of `matrix`. With several cutoffs, a histogram describes the
    latest period, with the trends that led to it. Functions of the cutoff are omitted.
    """
    periods = [Period(np.arange(len(rows)), 0)]
    if cutoffs is not None:
        periods = select_latest_periods(cutoffs[rows])
    limits = [*[_MAX_EARLIER_PERIOD_ROWS] * (len(periods) - 1), _MAX_SAMPLE_ROWS]
    period_rows = [
        rows[period.row_indices[sample_row_indices(len(period.row_indices), limit)]]
        for period, limit in zip(periods, limits, strict=True)
    ]
    rows = np.concatenate(period_rows)
    period_starts = np.cumsum([len(indices) for indices in period_rows[:-1]], dtype=int)
    times = np.array([period.time for period in periods])
    sample = matrix.take(rows)
    cutoff_groups = None if cutoffs is None else _CutoffGroups(cutoffs[rows])
    return [
        _build_histogram(block, column, times, np.split(values, period_starts))
        for column, values in _iterate_columns(sample, _select_column_indices(sample))
        if cutoff_groups is None or not cutoff_groups.determines(column, values)
    ]


def detect_drift(
    histograms: Sequence[Histogram], batch: Mapping[str, Matrix], cutoffs: Array | None = None
) -> list[ColumnDrift]:
    """Return the columns of `batch` that drifted from `histograms`, by descending PSI.

    `batch` holds the features by block, and `cutoffs` the cutoff of each row, up to which the
    trends are extrapolated. The PSI that they leave unexplained must exceed `PSI_THRESHOLD` and be
    statistically significant.
    """
    drifts: dict[str, ColumnDrift] = {}
    for block, matrix in batch.items():
        by_column = {
            histogram.column: histogram for histogram in histograms if histogram.block == block
        }
        column_indices = [index for index, name in enumerate(matrix.names) if name in by_column]
        sample = matrix.take(sample_row_indices(len(matrix), _MAX_SAMPLE_ROWS))
        for column, values in _iterate_columns(sample, column_indices):
            histogram = by_column[column.name]
            expected, actual = histogram.align_bin_counts(values, cutoffs)
            distance = _compute_psi(expected, actual)
            if distance > PSI_THRESHOLD and distance > _compute_critical_psi(
                expected, actual, len(histograms)
            ):
                detail = _describe_drift(histogram, column, values)
                drifts.setdefault(column.name, ColumnDrift(column.name, distance, detail))
    return sorted(drifts.values(), key=lambda drift: -drift.distance)


def _iterate_columns(matrix: Matrix, column_indices: list[int]) -> Iterator[tuple[Column, Array]]:
    dense = matrix.select(column_indices).to_dense()
    for column, values in zip(dense.columns, dense.dense.T, strict=True):
        yield column, values.astype(float)


def _select_column_indices(matrix: Matrix) -> list[int]:
    """Return the indices of the dense columns and of the densest sparse ones."""
    column_indices = list(range(len(matrix.columns)))
    if matrix.sparse is not None:
        entry_counts = np.bincount(matrix.sparse.indices, minlength=len(matrix.sparse_columns))
        densest = np.argsort(-entry_counts, kind="stable")[:_MAX_SPARSE_COLUMNS]
        column_indices += (densest + len(matrix.columns)).tolist()
    return column_indices


class _CutoffGroups:
    """Group rows by their `cutoffs`, to find the columns that differ in any later batch."""

    def __init__(self, cutoffs: Array) -> None:
        _, first_rows, groups = np.unique(cutoffs, return_index=True, return_inverse=True)
        self._first_row_indices = first_rows[groups]
        self._has_repeated_cutoffs = len(first_rows) <= len(cutoffs) / 2

    def determines(self, column: Column, values: Array) -> bool:
        """Return whether `column`, with `values`, is a function of the cutoff."""
        if not np.array_equal(values, values[self._first_row_indices], equal_nan=True):
            return False
        # Values cannot prove it if they are constant, or if each row has its own cutoff.
        is_proven = self._has_repeated_cutoffs and len(np.unique(values)) > 1
        return is_proven or is_cutoff_feature(column.name)


def _build_histogram(block: str, column: Column, times: Array, periods: list[Array]) -> Histogram:
    if column.levels is not None:
        histogram = build_category_histogram(block, column.name, periods)
    else:
        # The mean of the fold models has less variance than out-of-fold predictions, so only a
        # shift of their median counts.
        histogram = build_number_histogram(
            block, column.name, periods[-1], splits_at_median=block == PREDICTIONS_BLOCK_NAME
        )
    if len(periods) > 1:
        histogram.fit_trends(times, periods)
    return histogram


def _compute_psi(expected: Array, actual: Array) -> float:
    smoothing = 0.5 / min(expected.sum(), actual.sum())  # keeps an empty bin finite
    p = expected / expected.sum() + smoothing
    q = actual / actual.sum() + smoothing
    return float(((q - p) * np.log(q / p)).sum())


def _compute_critical_psi(expected: Array, actual: Array, column_count: int) -> float:
    """Return the critical PSI. Without drift, PSI is chi-squared times (1/n + 1/m)."""
    from scipy.special import chdtri

    degrees_of_freedom = max(1, np.count_nonzero(expected + actual) - 1)
    critical_value = chdtri(degrees_of_freedom, _FALSE_ALARM_RATE / column_count)
    return float(critical_value * (1 / expected.sum() + 1 / actual.sum()))


def _describe_drift(histogram: Histogram, column: Column, values: Array) -> str:
    expected = np.array(histogram.counts) / sum(histogram.counts)
    actual = histogram.compute_bin_counts(values) / len(values)

    def describe_bin(label: str, index: int) -> str:
        return f"{label} {actual[index]:.0%}, was {expected[index]:.0%}"

    parts = []
    if histogram.codes and column.levels is not None:
        most_changed = int(np.abs(actual - expected)[: len(histogram.codes)].argmax())
        parts.append(
            describe_bin(f'"{column.levels[histogram.codes[most_changed]]}"', most_changed)
        )
    elif histogram.median is not None and not np.isnan(values).all():
        parts.append(f"median {np.nanmedian(values):.4g}, was {histogram.median:.4g}")
    if expected[-1] or actual[-1]:
        parts.append(
            describe_bin("missing" if histogram.codes is None else "missing or unseen", -1)
        )
    return "; ".join(parts)
