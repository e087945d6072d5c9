"""Estimate how often a table is delivered, which can be less often than its records occur."""

import math
from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from foldloom.spec.durations import TimeSpan
from foldloom.tables.times import TimeArray, TimeKind
from foldloom.utils.arrow_columns import MICROSECONDS_PER_DAY

_ASSUMED_INTERVAL = "1 month"  # until a table has advanced once
_RECENT_DELIVERY_COUNT = 5
_LATENESS_FRACTION = 0.25  # of the interval
_MIN_LATENESS_DAYS = 2
# Of the interval: runs that are this far apart expect a delivery each. February is 0.9 of a month.
_MIN_FULL_INTERVAL_FRACTION = 0.85


def extend_limit_to_deliveries(
    limit: str, ends: Sequence[float], time_since_last_run: timedelta, every: str | None
) -> str:
    """Return for how long a table may stay unchanged: `limit`, or until a delivery is overdue.

    Args:
        limit: The duration that follows from the gaps between the table's records.
        ends: The table's end at each scored batch, in microseconds.
        time_since_last_run: The wall-clock time since the table was last scored.
        every: The interval between the cutoffs of the spec's population, if it has one.
    """
    advances = np.diff(np.unique(ends))[-_RECENT_DELIVERY_COUNT:] / MICROSECONDS_PER_DAY
    if len(advances):
        interval_days = float(np.quantile(advances, 0.5, method="higher"))
    else:
        interval_days = max(map(_measure_days, filter(None, [_ASSUMED_INTERVAL, every])))
    # Infrequent runs see large advances, however often the table is delivered.
    if time_since_last_run >= timedelta(days=_MIN_FULL_INTERVAL_FRACTION * interval_days):
        return limit
    lateness_days = max(_LATENESS_FRACTION * interval_days, _MIN_LATENESS_DAYS)
    delivery_limit = str(TimeSpan(math.ceil(interval_days + lateness_days), "day"))
    return max(limit, delivery_limit, key=_measure_days)


def _measure_days(duration: str) -> float:
    return TimeArray(np.zeros(1), TimeKind.NAIVE).measure_duration(duration)
