"""Summarize one column's training distribution, and the range in which it normally moves."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from foldloom.diagnostics.trends import Trend
from foldloom.utils.arrays import Array

_BIN_COUNT = 10
_MAX_UNSEEN_SHARE = 0.02  # above it, unseen categories are normal


class Histogram(BaseModel):
    """Hold one column's distribution in the latest training period, and its trends.

    The field names are keys of `version.json`. The last bin counts missing values and unseen
    categories. A histogram without trends expects the same distribution at every cutoff.
    """

    block: str
    column: str
    edges: list[float] = []  # of numbers: each bin's upper end
    codes: list[int] | None = None  # of categories: those with a bin; the rest share one
    open_ended: bool = False  # unseen categories are expected, and count in the shared bin
    median: float | None = None
    counts: list[int] = []
    time: float | None = None  # the mean cutoff of the latest period
    # Of each bin's share, for categories. For numbers: of the share of the present values up to
    # each edge, then of the missing share.
    share_trend: Trend | None = None
    edge_trend: Trend | None = None  # of the quantile at each edge
    # The indices of the edges at a value that is frequent in every period, such as a count of 0.
    # There the share follows its trend; at every other edge the quantile does.
    fixed_edges: list[int] = []

    def compute_bin_counts(self, values: Array) -> Array:
        """Return the number of `values` in each bin."""
        if self.codes is None:
            missing_bin = len(self.edges) + 1
            bins = np.searchsorted(self.edges, values)
        else:
            missing_bin = len(self.codes) + 1
            bins = np.where(
                np.isin(values, self.codes), np.searchsorted(self.codes, values), missing_bin - 1
            )
        if not self.open_ended:
            bins = np.where(np.isnan(values), missing_bin, bins)
        return np.bincount(bins, minlength=missing_bin + 1)

    def align_bin_counts(self, values: Array, cutoffs: Array | None) -> tuple[Array, Array]:
        """Return the expected bin counts and those of `values`, which are rows at `cutoffs`.

        The expected distribution is the one closest to `values` that the trends allow.
        """
        expected = np.array(self.counts, float)
        actual = self.compute_bin_counts(values)
        if self.share_trend is None or self.time is None:
            return expected, actual
        offsets = np.zeros(1)
        if cutoffs is not None:
            offsets = np.array([cutoffs.min(), cutoffs.max()]) - self.time
        # As numbers grow, the shares up to an edge and the missing share fall.
        share_range = self.share_trend.extrapolate_range(offsets, -1 if self.codes is None else 0)
        shares = np.clip(self._compute_shares(actual), *share_range).clip(0, 1)
        if self.codes is not None:
            return shares / shares.sum() * expected.sum(), actual
        present = np.sort(values[~np.isnan(values)])
        levels = self._compute_shares(expected)[:-1]
        levels = _move_levels(levels, self.fixed_edges, shares[self.fixed_edges])
        actual_levels = levels
        if self.edge_trend is not None and len(present):
            edge_range = np.array(self.edge_trend.extrapolate_range(offsets, 1))
            edge_range[:, self.fixed_edges] = np.take(self.edges, self.fixed_edges)
            level_range = np.searchsorted(present, edge_range, side="right") / len(present)
            actual_levels = _find_closest_levels(levels, *level_range)
        return (
            _to_bin_shares(levels, shares[-1]) * expected.sum(),
            _to_bin_shares(actual_levels, actual[-1] / len(values)) * len(values),
        )

    def fit_trends(self, times: Array, periods: Sequence[Array]) -> None:
        """Set the trends from `periods`, the column's values at each of the sorted `times`."""
        self.time = float(times[-1])
        present = [np.sort(part[~np.isnan(part)]) for part in periods]
        has_values = np.array([len(part) > 0 for part in present])
        present = [part for part in present if len(part)]
        if self.edges:
            self._select_fixed_edges(present)
            self.counts = self.compute_bin_counts(periods[-1]).tolist()
        shares = np.array([self._compute_shares(self.compute_bin_counts(part)) for part in periods])
        self.share_trend = Trend.fit(times, shares)
        if self.edges:
            levels = shares[-1, :-1]
            quantiles = np.array([_interpolate_quantiles(part, levels) for part in present])
            self.edge_trend = Trend.fit(times[has_values], quantiles - quantiles[-1] + self.edges)

    def _select_fixed_edges(self, sorted_periods: Sequence[Array]) -> None:
        """Set `fixed_edges`, and remove each moving edge that has the same level as another."""
        edges = np.array(self.edges)
        is_fixed = np.zeros(len(edges), bool)
        for candidates in (edges, np.nextafter(edges, np.inf)):
            is_fixed |= np.all([_is_frequent(part, candidates) for part in sorted_periods], axis=0)
        # Otherwise a small movement would fill the empty bin between them, which has a large PSI.
        levels = np.cumsum(self.counts[:-2])
        is_distinct = (np.diff(levels, prepend=-1) > 0) & ~np.isin(levels, levels[is_fixed])
        is_kept = is_fixed | is_distinct
        self.edges = edges[is_kept].tolist()
        self.fixed_edges = np.flatnonzero(is_fixed[is_kept]).tolist()

    def _compute_shares(self, counts: Array) -> Array:
        """Return the shares that `share_trend` follows, given the bin `counts`."""
        if self.codes is not None:
            return np.asarray(counts / counts.sum())
        levels = np.cumsum(counts[:-2]) / max(counts[:-1].sum(), 1)
        return np.append(levels, counts[-1] / counts.sum())


def build_category_histogram(block: str, column: str, periods: Sequence[Array]) -> Histogram:
    """Return the histogram of the last of `periods`, the category codes of `column` in `block`."""
    *earlier, values = periods
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    has_bin = counts > 1
    # Good-Turing: the fraction of values seen only once estimates that of unseen values.
    is_open_ended = (counts == 1).sum() > _MAX_UNSEEN_SHARE * len(values)
    if earlier and _has_category_turnover(periods):
        is_open_ended = True
        has_bin &= np.all([np.isin(distinct, part) for part in earlier], axis=0)
    most_frequent = np.argsort(-counts[has_bin], kind="stable")[:_BIN_COUNT]
    codes = sorted(int(code) for code in distinct[has_bin][most_frequent])
    histogram = Histogram(block=block, column=column, codes=codes, open_ended=bool(is_open_ended))
    histogram.counts = histogram.compute_bin_counts(values).tolist()
    return histogram


def build_number_histogram(
    block: str, column: str, values: Array, *, splits_at_median: bool
) -> Histogram:
    """Return the histogram of the `values` of `column` in `block`, by deciles or in two halves."""
    histogram = Histogram(block=block, column=column)
    present = np.sort(values[~np.isnan(values)])
    if len(present):
        histogram.median = float(np.median(present))
        if splits_at_median:
            histogram.edges = [histogram.median]
        else:
            deciles = np.quantile(present, np.arange(1, _BIN_COUNT) / _BIN_COUNT, method="lower")
            frequent_values = deciles[_is_frequent(present, deciles)]  # each gets a separate bin
            histogram.edges = np.union1d(deciles, np.nextafter(frequent_values, -np.inf)).tolist()
    histogram.counts = histogram.compute_bin_counts(values).tolist()
    return histogram


def _has_category_turnover(periods: Sequence[Array]) -> bool:
    """Return whether most periods have many categories that no earlier one has, as campaigns do."""
    new_shares = [
        np.mean(~np.isin(values, np.concatenate(periods[:index])) & ~np.isnan(values))
        for index, values in enumerate(periods[1:], 1)
    ]
    return bool(np.median(new_shares) > _MAX_UNSEEN_SHARE)


def _is_frequent(sorted_values: Array, candidates: Array) -> Array:
    """Return whether each of `candidates` fills more than one bin's share of `sorted_values`."""
    ends = np.searchsorted(sorted_values, candidates, side="right")
    counts = ends - np.searchsorted(sorted_values, candidates)
    return np.asarray(counts > len(sorted_values) / _BIN_COUNT)


def _interpolate_quantiles(values: Array, levels: Array) -> Array:
    """Return quantiles that lie between distinct `values`, so that integers show slow growth."""
    distinct, counts = np.unique(values, return_counts=True)
    return np.asarray(np.interp(levels, np.cumsum(counts) / len(values), distinct))


def _move_levels(levels: Array, indices: list[int], new_levels: Array) -> Array:
    """Return the cumulative shares `levels` with `new_levels` at `indices`, and the rest scaled."""
    moved = np.interp(levels, [0, *levels[indices], 1], [0, *new_levels, 1])
    moved[indices] = new_levels
    return np.maximum.accumulate(moved)


def _find_closest_levels(expected: Array, low: Array, high: Array) -> Array:
    """Return the cumulative shares between `low` and `high` with the least PSI from `expected`.

    That is the shortest path through those bounds (the taut string): it passes through the bound
    that a straight line violates most, and both sides of that point are solved alike.
    """
    x, levels = np.array([0, *expected, 1]), np.array([0, *expected, 1])
    segments = [(0, len(x) - 1)]
    while segments:
        start, end = segments.pop()
        if end - start < 2:
            continue
        line = np.interp(x[start + 1 : end], x[[start, end]], levels[[start, end]])
        levels[start + 1 : end] = np.clip(line, low[start : end - 1], high[start : end - 1])
        violations = np.abs(levels[start + 1 : end] - line)
        if violations.any():
            index = start + 1 + int(violations.argmax())
            segments += [(start, index), (index, end)]
    return np.maximum.accumulate(levels[1:-1])


def _to_bin_shares(levels: Array, missing_share: float) -> Array:
    """Convert the cumulative shares `levels` of the present values to shares of all bins."""
    return np.append(np.diff(levels, prepend=0, append=1) * (1 - missing_share), missing_share)
