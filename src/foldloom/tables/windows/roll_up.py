"""Summarizes, at each query, a statistic that is first computed for each parent's events."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from foldloom.tables.windows.event_windows import EventWindows, ValueUpdates
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import factorize_column
from foldloom.utils.sorting import argsort_codes, mark_run_starts


class RollUp:
    """Divides the one window of `windows` by `parent_ids`, which has one for each event.

    A parent is queried only where one of its events enters or leaves the window, so the cost does
    not grow with queries times parents.

    Attributes:
        positions: The original position of each event of `parent_windows`.
        parent_windows: The windows in which to compute the statistics of the parents.
    """

    def __init__(self, windows: EventWindows, parent_ids: Array) -> None:
        parents = factorize_column(pa.array(parent_ids))[0]  # in the order of their first events
        self.positions = argsort_codes([parents])
        offsets = np.append(0, np.bincount(parents).cumsum())
        [log] = windows.change_logs
        queries = np.repeat(np.arange(len(windows.groups)), np.diff(log.offsets))
        is_own_group = log.items >= windows.starts[queries]
        queries, changed_parents = queries[is_own_group], parents[log.items[is_own_group]]
        order = argsort_codes([changed_parents])
        order = order[mark_run_starts([changed_parents[order], queries[order]])]
        queries, changed_parents = queries[order], changed_parents[order].astype(np.int64)
        self.parent_windows = windows.regroup(self.positions, offsets, changed_parents, queries)
        self._is_empty = self.parent_windows.count_events()[0] == 0
        self._query_order = argsort_codes([queries])
        self._update_offsets = np.append(
            0, np.bincount(queries, minlength=len(windows.groups)).cumsum()
        )
        # The parents take the role of events.
        first_positions = self.positions[offsets[:-1]]
        parent_offsets = np.searchsorted(first_positions, windows.offsets)
        self._windows = EventWindows(
            offsets=parent_offsets,
            groups=windows.groups,
            cutoffs=windows.cutoffs,
            lower=parent_offsets[windows.groups][np.newaxis],
            upper=np.searchsorted(first_positions, windows.upper),
            known_times=None,
        )

    def aggregate(self, parent_values: Array, statistics: Sequence[str]) -> dict[str, Array]:
        """Return `statistics` of `parent_values`, a result of `parent_windows`, for each query.

        Parents without an event in the window are skipped.
        """
        updates = ValueUpdates(
            self._update_offsets[:-1],
            self._update_offsets[1:],
            self.parent_windows.groups[self._query_order],
            np.where(self._is_empty, np.nan, parent_values[0])[self._query_order],
        )
        initial_values = np.full(self._windows.event_count, np.nan)
        return self._windows.summarize(initial_values, statistics, updates)
