"""Computes statistics of events in many windows, at a cost of (queries + events) times a log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foldloom.tables.entity_index import order_events
from foldloom.tables.windows import multiset_kernels, range_kernels
from foldloom.tables.windows.range_kernels import search_ranges
from foldloom.tables.windows.summary_kernels import (
    MAX_MAGNITUDE,
    SUMMARY_STATISTICS,
    summarize_windows,
)
from foldloom.utils.arrays import Array
from foldloom.utils.sorting import concat_ranges, mark_run_starts, rank_values

_NO_INDICES = np.empty(0, np.int64)
_NO_VALUES = np.empty(0)
_TIMED_STATISTICS = frozenset({"trend", "decayed_mean"})


class ChangeLog(NamedTuple):
    """Lists the items that enter and leave a window, from each query to the next."""

    offsets: Array  # the changes before query `i` are those from `offsets[i]` to `offsets[i + 1]`
    items: Array
    signs: Array  # 1 where the item enters, -1 where it leaves


class ValueUpdates(NamedTuple):
    """Lists the values that change before each query, as `summarize_windows` takes them."""

    starts: Array = _NO_INDICES
    stops: Array = _NO_INDICES
    positions: Array = _NO_INDICES
    values: Array = _NO_VALUES


class SplitWindows(NamedTuple):
    """Holds windows whose groups are the original groups' events of one code."""

    windows: "EventWindows"
    positions: Array  # the original position of each event
    queries: Array  # the original index of each query
    codes: Array  # the code of each query


@dataclass(frozen=True)
class EventWindows:
    """Holds one or more windows for each query, on events that are sorted by group and time.

    A query is a group, such as an entity, and a cutoff. Queries are sorted by both. A window
    contains the events in its range of positions that were known before the cutoff. A method takes
    one value for each event, and returns an array that is indexed by window and query.

    Attributes:
        offsets: The position of each group's first event, and then the number of events.
        groups: The group of each query.
        cutoffs: The cutoff of each query.
        lower: The first position of each window and query.
        upper: For each query, the position after its last known event.
        known_times: When each event became known, if a group has late data: events that became
            known out of order. Otherwise None, and every event in a range is known.
    """

    offsets: Array
    groups: Array
    cutoffs: Array
    lower: Array
    upper: Array
    known_times: Array | None

    @classmethod
    def create(
        cls,
        offsets: Array,
        times: Array,
        known_times: Array,
        groups: Array,
        cutoffs: Array,
        openings: Sequence[Array | int | None],
    ) -> "EventWindows":
        """Locate the windows of the sorted queries `groups` and `cutoffs`.

        Args:
            offsets: As the attribute.
            times: The time of each event.
            known_times: The last instant at which each event was not yet known. It is never NaN.
            groups: As the attribute.
            cutoffs: As the attribute.
            openings: For each window: its earliest time for each query, its number of latest
                events, or None for all events.
        """
        starts, stops = offsets[groups], offsets[groups + 1]
        decreases = np.flatnonzero(known_times[1:] < known_times[:-1]) + 1
        is_late = bool((offsets[np.searchsorted(offsets, decreases)] != decreases).any())
        lower = np.empty((len(openings), len(groups)), np.int64)
        upper = np.empty(len(groups), np.int64)
        windows = cls(offsets, groups, cutoffs, lower, upper, known_times if is_late else None)
        if is_late:
            last_known = np.maximum.accumulate(windows._arrivals)[windows._arrived - 1]
            upper[:] = np.where(windows._arrived > starts, last_known + 1, starts)
        else:
            upper[:] = search_ranges(known_times, starts, stops, cutoffs)
        for index, opening in enumerate(openings):
            if opening is None:
                lower[index] = starts
            elif not isinstance(opening, int):
                lower[index] = search_ranges(times, starts, upper, opening)
            elif is_late:
                row_limit = min(opening, len(times))
                lower[index] = range_kernels.find_latest_rows(
                    starts, windows._arrivals, windows._arrived, row_limit
                )
            else:
                lower[index] = np.maximum(starts, upper - min(opening, len(times)))
        return windows

    @property
    def event_count(self) -> int:
        """Return the number of events in all groups."""
        return int(self.offsets[-1])

    @cached_property
    def starts(self) -> Array:
        """Return the position of the first event of each query's group."""
        return np.asarray(self.offsets[self.groups])

    def select_window(self, index: int) -> "EventWindows":
        """Return the same queries with only the window at `index`."""
        return replace(self, lower=self.lower[index : index + 1])

    def count_events(self) -> Array:
        """Return the number of events."""
        if self.known_times is None:
            return (self.upper - self.lower).astype(float)
        return self.aggregate(np.zeros(self.event_count), ["count"])["count"]

    def aggregate(
        self,
        values: Array,
        statistics: Sequence[str],
        times: Array = _NO_VALUES,
        decay: float = 0,
    ) -> dict[str, Array]:
        """Return each of `statistics` of `values`: "median", or one of `SUMMARY_STATISTICS`.

        NaN and infinite values are skipped. Where none remains, all but "count" are NaN. "trend" is
        the slope per unit of `times`, and "decayed_mean" decays at the rate `decay` in that unit.
        """
        results = {"median": self._compute_medians(values)} if "median" in statistics else {}
        updates = ValueUpdates()
        if self.known_times is not None:
            is_first = mark_run_starts([self.groups])
            update_starts = np.where(is_first, self.starts, np.roll(self._arrived, 1))
            arrivals = self._arrivals
            updates = ValueUpdates(update_starts, self._arrived, arrivals, values[arrivals])
            values = np.full(len(values), np.nan)
        remaining = [name for name in statistics if name != "median"]
        return results | self.summarize(values, remaining, updates, times, decay)

    def summarize(
        self,
        values: Array,
        statistics: Sequence[str],
        updates: ValueUpdates,
        times: Array = _NO_VALUES,
        decay: float = 0,
    ) -> dict[str, Array]:
        """Return `statistics` as in `aggregate`, of `values` that `updates` change over time."""
        if not statistics:
            return {}
        results = summarize_windows(
            values,
            _NO_VALUES if _TIMED_STATISTICS.isdisjoint(statistics) else times,
            float(decay if "decayed_mean" in statistics else 0),
            np.array([SUMMARY_STATISTICS.index(name) for name in statistics], np.int64),
            self.starts,
            self.lower,
            self.upper,
            *updates,
        )
        return dict(zip(statistics, results, strict=True))

    def count_distinct(self, codes: Array) -> Array:
        """Return the number of distinct non-negative `codes`."""
        return self._replay_changes(multiset_kernels.count_distinct_codes, codes)

    def find_modes(self, codes: Array) -> Array:
        """Return the most frequent non-negative of `codes`, or NaN. The latest wins a tie."""
        return self._replay_changes(multiset_kernels.find_modal_codes, codes)

    def find_top_events(self, order: Array, count: int) -> Array:
        """Return the positions of the `count` events that come first in the permutation `order`.

        The result is indexed by window, rank and query, and is -1 where there are fewer events.
        """
        ranks = np.empty(len(order), np.int32)
        ranks[order] = np.arange(len(order))
        selected = self._replay_changes(
            multiset_kernels.select_ordered_codes, ranks, np.zeros(count), np.arange(float(count))
        )
        return np.asarray(np.append(order, -1)[selected])

    def compute_gaps(self, days: Array) -> tuple[Array, Array]:
        """Return each query's median and largest gap between the distinct `days` of its events.

        All known events count, whatever the windows are.
        """
        arguments = (days, self.starts, self._arrivals, self._arrived)
        log = _build_change_log(range_kernels.log_gap_changes, arguments, 2 * len(days))
        ranks, distinct = rank_values(log.items)
        selected = multiset_kernels.select_ordered_codes(
            log.offsets,
            ranks,
            log.signs,
            np.arange(len(distinct), dtype=np.int32),
            len(distinct),
            np.array([0.5, 0.5, 1.0]),
            np.array([0.0, 0.5, 0.0]),
        )
        below, above, largest = np.append(distinct, np.nan)[selected]
        return (below + above) / 2, largest

    def list_events(self) -> tuple[Array, Array]:
        """Return the query and the position of each event in each query's first window."""
        lengths = self.upper - self.lower[0]
        queries = np.repeat(np.arange(len(lengths)), lengths)
        positions = concat_ranges(self.lower[0], lengths)
        if self.known_times is None:
            return queries, positions
        is_known = self.known_times[positions] < self.cutoffs[queries]
        return queries[is_known], positions[is_known]

    def split_by_codes(self, codes: Array) -> SplitWindows:
        """Divide each group by the non-negative `codes`, and each query likewise.

        A query is omitted for a code if none of its windows can contain an event with that code.
        """
        codes = codes.astype(np.int32, copy=False)
        positions, offsets, original_groups = range_kernels.split_groups(
            self.offsets, codes, int(codes.max(initial=-1)) + 1
        )
        first_positions = positions[offsets[:-1]]
        query_offsets = np.searchsorted(self.groups, np.arange(len(self.offsets)))
        # Within a group, `upper` never decreases, so the queries that reach an event are the last.
        query_stops = query_offsets[original_groups + 1]
        query_starts = search_ranges(
            self.upper, query_offsets[original_groups], query_stops, first_positions + 1
        )
        query_counts = query_stops - query_starts
        groups = np.repeat(np.arange(len(first_positions)), query_counts)
        queries = concat_ranges(query_starts, query_counts)
        windows = self.regroup(positions, offsets, groups, queries)
        is_used = windows.upper > windows.lower.min(axis=0)
        if not is_used.all():
            queries = queries[is_used]
            windows = replace(
                windows,
                groups=groups[is_used],
                cutoffs=windows.cutoffs[is_used],
                lower=windows.lower[:, is_used],
                upper=windows.upper[is_used],
            )
        return SplitWindows(windows, positions, queries, codes[first_positions][windows.groups])

    def regroup(
        self, positions: Array, offsets: Array, groups: Array, queries: Array
    ) -> "EventWindows":
        """Return the windows of `queries` in the new `groups`, which are parts of the old ones.

        `positions` are those of the new groups' events, ascending within a group, and `offsets`
        delimits the new groups in them.
        """
        starts = offsets[groups]
        upper = search_ranges(positions, starts, offsets[groups + 1], self.upper[queries])
        lower = np.empty((len(self.lower), len(groups)), np.int64)
        for index, old_lower in enumerate(self.lower):
            lower[index] = search_ranges(positions, starts, upper, old_lower[queries])
        known_times = None if self.known_times is None else self.known_times[positions]
        return EventWindows(offsets, groups, self.cutoffs[queries], lower, upper, known_times)

    @cached_property
    def change_logs(self) -> list[ChangeLog]:
        """Return, for each window, the positions of the events that enter and leave it."""
        return [
            _build_change_log(
                range_kernels.log_window_changes,
                (self.starts, lower, self._arrivals, self._arrived),
                2 * self.event_count,
            )
            for lower in self.lower
        ]

    @cached_property
    def _event_groups(self) -> Array:
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))

    @cached_property
    def _arrivals(self) -> Array:
        """Return the events' positions, by group and in the order in which they became known."""
        order = None
        if self.known_times is not None:
            order = order_events(self._event_groups, [self.known_times])
        return np.arange(self.event_count) if order is None else order

    @cached_property
    def _arrived(self) -> Array:
        """Return, for each query, the index in `_arrivals` that follows its known events."""
        if self.known_times is None:
            return self.upper
        stops = self.offsets[self.groups + 1]
        return search_ranges(self.known_times[self._arrivals], self.starts, stops, self.cutoffs)

    def _compute_medians(self, values: Array) -> Array:
        ranks, distinct = rank_values(np.where(np.abs(values) < MAX_MAGNITUDE, values, np.nan))
        selected = self._replay_changes(
            multiset_kernels.select_ordered_codes, ranks, np.full(2, 0.5), np.array([0.0, 0.5])
        )
        middle_values = np.append(distinct, np.nan)[selected]
        return np.asarray((middle_values[:, 0] + middle_values[:, 1]) / 2)

    def _replay_changes(self, kernel: Callable[..., Array], codes: Array, *options: Array) -> Array:
        codes = codes.astype(np.int32, copy=False)
        code_count = int(codes.max(initial=-1)) + 1
        return np.stack([kernel(*log, codes, code_count, *options) for log in self.change_logs])


def _build_change_log(
    kernel: Callable[..., tuple[Array, Array, Array]], arguments: Sequence[Array], capacity: int
) -> ChangeLog:
    offsets, items, signs = kernel(*arguments, capacity)
    change_count = int(offsets[-1])
    if change_count > capacity:
        offsets, items, signs = kernel(*arguments, change_count)
    return ChangeLog(offsets, items[:change_count], signs[:change_count])
