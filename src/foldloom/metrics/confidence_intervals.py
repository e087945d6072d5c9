"""Confidence intervals of a score, and of the paired difference between two scores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.dataset.splits.splitters import assign_group_folds, split_into_periods
from foldloom.metrics.builtin import Metric
from foldloom.utils.arrays import Array

_GROUP_COUNT = 40
_MIN_PERIOD_COUNT = 20


@dataclass(frozen=True)
class ConfidenceInterval:
    """A value with its 95% interval, which is NaN where the rows are too few for one."""

    value: float
    low: float
    high: float

    @classmethod
    def from_json(cls, stored: Mapping[str, float]) -> "ConfidenceInterval":
        """Return the interval that `to_json` wrote as `stored`."""
        return cls(stored["value"], stored["low"], stored["high"])

    def to_json(self) -> dict[str, float]:
        """Return the interval with its stored keys."""
        return {"value": self.value, "low": self.low, "high": self.high}

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} (95% interval {self.low:{spec}} to {self.high:{spec}})"

    def get_change_direction(self, metric: Metric) -> int:
        """Return 1 if this change in `metric` is significantly good, -1 if bad, and else 0."""
        if self.high < 0:
            return metric.sign
        return -metric.sign if self.low > 0 else 0


def assign_jackknife_groups(labels: Labels, groups: Array | None) -> Array:
    """Return each row's jackknife group. Rows of one of `groups`, or one period, share one."""
    if groups is None and labels.cutoff is not None:
        unshifted_rows = np.flatnonzero(labels.shift == 0)
        if len(np.unique(labels.cutoff[unshifted_rows])) >= _MIN_PERIOD_COUNT:
            jackknife_groups = np.zeros(len(labels), int)
            for number, rows in enumerate(split_into_periods(labels.cutoff, _GROUP_COUNT)):
                jackknife_groups[rows] = number
            return jackknife_groups
    return assign_group_folds(labels.entity if groups is None else groups, _GROUP_COUNT, seed=0)


def compute_score_interval(
    metric: Metric, labels: Labels, values: Array, jackknife_groups: Array
) -> ConfidenceInterval:
    """Return the score of the predictions `values` on `labels`, with its interval."""
    return _compute_jackknife_interval(
        lambda rows: metric.score(labels.take(rows), values[rows]), jackknife_groups
    )


def compute_paired_difference(
    metric: Metric, labels: Labels, before: Array, after: Array, jackknife_groups: Array
) -> ConfidenceInterval:
    """Return the score of the predictions `after` minus that of `before`, with its interval."""

    def compute_difference(rows: Array) -> float:
        subset = labels.take(rows)
        return metric.score(subset, after[rows]) - metric.score(subset, before[rows])

    return _compute_jackknife_interval(compute_difference, jackknife_groups)


def _compute_jackknife_interval(
    compute_statistic: Callable[[Array], float], jackknife_groups: Array
) -> ConfidenceInterval:
    """Leave out one group at a time, which suits any metric and needs few evaluations."""
    from scipy.special import stdtrit

    value = compute_statistic(np.arange(len(jackknife_groups)))
    distinct_groups = np.unique(jackknife_groups)
    if len(distinct_groups) < 2:
        return ConfidenceInterval(value, np.nan, np.nan)
    leave_one_out_values = [
        compute_statistic(np.flatnonzero(jackknife_groups != group)) for group in distinct_groups
    ]
    degrees_of_freedom = len(leave_one_out_values) - 1
    margin = float(
        stdtrit(degrees_of_freedom, 0.975)
        * np.sqrt(degrees_of_freedom * np.var(leave_one_out_values))
    )
    return ConfidenceInterval(value, value - margin, value + margin)
