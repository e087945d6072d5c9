"""Collects the distinct times of a table in bounded memory."""

from collections.abc import Iterable

import numpy as np

from foldloom.utils.arrays import Array
from foldloom.utils.sorting import mark_run_starts

MAX_DISTINCT_TIMES = 2**20
_MIN_INTERVAL_LENGTH = 2.0**-30


def collect_distinct_times(batches: Iterable[Array], max_count: int = MAX_DISTINCT_TIMES) -> Array:
    """Return the sorted, distinct, finite values of `batches`.

    If there are more than `max_count`, time is divided into equal intervals, and only the first and
    last value of each is returned. That preserves both ends and every gap longer than an interval.
    The length is the least power of two that meets `max_count`, so the batching has no effect.
    """
    times: Array = np.empty(0)
    interval_length = 0.0
    for batch in batches:
        times = np.concatenate([times, batch[np.isfinite(batch)]])
        times.sort()
        times = times[mark_run_starts([times])]
        if interval_length:
            times = _select_interval_bounds(times, interval_length)
        while len(times) > max_count:
            shortest_gap = max(np.diff(times).min(), _MIN_INTERVAL_LENGTH)
            interval_length = 2 * max(interval_length, 2 ** np.floor(np.log2(shortest_gap)) / 2)
            times = _select_interval_bounds(times, interval_length)
    return times


def _select_interval_bounds(times: Array, interval_length: float) -> Array:
    is_first = mark_run_starts([np.floor(times / interval_length)])
    return np.asarray(times[is_first | np.append(is_first[1:], True)])
