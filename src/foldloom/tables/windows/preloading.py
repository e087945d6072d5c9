"""Loads Numba and the kernels that nearly every feature uses, as a side effect of its import.

A worker process imports it while it waits for its first step.
"""

import numpy as np

from foldloom.tables.windows.event_windows import EventWindows


def _aggregate_one_event() -> None:
    values = np.zeros(1)
    groups = np.zeros(1, np.int64)
    windows = EventWindows.create(np.arange(2), values, values, groups, values + 1, [None])
    windows.aggregate(values, ["sum"])


_aggregate_one_event()
