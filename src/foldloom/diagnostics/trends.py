"""Describe how statistics moved over the latest training periods, and extrapolate them."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from foldloom.dataset.splits.splitters import split_into_periods
from foldloom.utils.arrays import Array

_MAX_PERIOD_COUNT = 6
_MIN_PERIOD_ROW_COUNT = 200
# A trend may stop or reach this multiple of its rate, because growth is rarely linear: a distinct
# count saturates, and the totals of a growing business accelerate.
_MAX_RATE_FACTOR = 2


class Trend(BaseModel):
    """Hold the linear trends of several statistics. The field names are keys of `version.json`."""

    slopes: list[float]  # per unit of time
    # The extremes of each statistic over the periods, each moved along its slope to the latest one.
    low: list[float]
    high: list[float]
    duration: float  # from the first period to the latest

    @classmethod
    def fit(cls, times: Array, statistics: Array) -> "Trend":
        """Return the Theil-Sen trends of `statistics`, with one row for each of the sorted `times`.

        The median of the pairwise slopes ignores one unusual period.
        """
        earlier, later = np.triu_indices(len(times), 1)
        slopes = np.zeros(statistics.shape[1])
        if len(earlier):
            durations = (times[later] - times[earlier])[:, None]
            slopes = np.median((statistics[later] - statistics[earlier]) / durations, axis=0)
        detrended = statistics + np.outer(times[-1] - times, slopes)
        return cls(
            slopes=slopes.tolist(),
            low=detrended.min(axis=0).tolist(),
            high=detrended.max(axis=0).tolist(),
            duration=times[-1] - times[0],
        )

    def extrapolate_range(self, time_offsets: Array, growth_sign: int) -> tuple[Array, Array]:
        """Return each statistic's lowest and highest normal value at any of `time_offsets`.

        The offsets are relative to the latest period, and negative before it. Only growth, a slope
        with the sign `growth_sign`, continues for longer than it was observed: totals accumulate
        for ever, but a decline that is extrapolated far enough would explain a stalled feed.
        """
        offsets = np.array([0, *time_offsets])[:, None]
        is_growth = growth_sign * np.array(self.slopes) > 0
        offsets = np.where(is_growth, offsets, offsets.clip(-self.duration, self.duration))
        changes = _MAX_RATE_FACTOR * offsets * self.slopes
        return self.low + changes.min(axis=0), self.high + changes.max(axis=0)


@dataclass(frozen=True)
class Period:
    """Hold the row indices of one period, and their mean cutoff."""

    row_indices: Array
    time: float


def select_latest_periods(cutoffs: Array) -> list[Period]:
    """Return the periods of the latest half of the distinct `cutoffs`, oldest first.

    They cover at least `_MAX_PERIOD_COUNT` cutoffs, and enough rows, if there are as many.
    """
    distinct = np.unique(cutoffs)
    start = min(
        distinct[-max(_MAX_PERIOD_COUNT, len(distinct) // 2) :][0],
        np.sort(cutoffs)[-3 * _MIN_PERIOD_ROW_COUNT :][0],
    )
    rows = np.flatnonzero(cutoffs >= start)
    period_count = min(max(len(rows) // _MIN_PERIOD_ROW_COUNT, 2), _MAX_PERIOD_COUNT)
    return [
        Period(rows[indices], float(cutoffs[rows[indices]].mean()))
        for indices in split_into_periods(cutoffs[rows], period_count)
    ]
