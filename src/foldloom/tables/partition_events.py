"""Reads the events of one partition, and locates its queries' windows among them."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from foldloom.spec.durations import parse_row_window
from foldloom.tables.partitions import Partition
from foldloom.tables.related_table import KNOWN_TIME_COLUMN
from foldloom.tables.times import TimeArray
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import ArrowColumn, as_condition, to_single_chunk

if TYPE_CHECKING:
    from foldloom.tables.windows.event_windows import EventWindows


class PartitionEvents:
    """Gives access to the events of `partition`, sorted by entity and time, and caches them.

    Every point-in-time feature and label applies its cutoffs through this class. The events include
    those after the cutoffs, so values must be aggregated through `create_windows`.
    """

    def __init__(self, partition: Partition) -> None:
        self.partition = partition
        self.table = partition.table
        self.cutoffs = partition.cutoffs
        self.offsets = partition.offsets
        self._selected_rows: Array | None = None  # None selects all
        self._unfiltered_columns: dict[str, ArrowColumn] = {}
        self._columns: dict[str, ArrowColumn] = {}
        self._selections: dict[str | None, PartitionEvents] = {}

    @property
    def query_count(self) -> int:
        """Return the number of distinct pairs of an entity and a cutoff."""
        return len(self.partition.entities)

    def select(self, where: str | None) -> "PartitionEvents":
        """Return the events that satisfy the SQL condition `where`, and that ever become known."""
        if where not in self._selections:
            mask = ~np.isnan(self.known_times)
            if where:
                mask &= as_condition(self.evaluate([where])[0], where)
            self._selections[where] = self.filter(mask)
        return self._selections[where]

    def filter(self, mask: Array) -> "PartitionEvents":
        """Return the events where `mask` is true."""
        events = PartitionEvents(self.partition)
        events._unfiltered_columns = self._unfiltered_columns
        events._selected_rows = self._selected_rows
        events.offsets = self.offsets
        if not mask.all():
            kept = np.flatnonzero(mask)
            events._selected_rows = (
                kept if self._selected_rows is None else self._selected_rows[kept]
            )
            events.offsets = np.searchsorted(kept, self.offsets)
        return events

    def evaluate(self, expressions: Sequence[str]) -> list[ArrowColumn]:
        """Return the values of `expressions`, each a column name or SQL, for each event."""
        unfiltered = self._unfiltered_columns
        if missing := [text for text in dict.fromkeys(expressions) if text not in unfiltered]:
            unfiltered.update(zip(missing, self.table.evaluate(missing), strict=True))
        return [self._get_column(expression) for expression in expressions]

    def read_internal_column(self, name: str) -> Array:
        """Return the numeric column `name`, which preprocessing added, for each event."""
        if name not in self._unfiltered_columns:
            self._unfiltered_columns[name] = to_single_chunk(self.table.read([name]).column(0))
        return np.asarray(self._get_column(name).to_numpy())

    @cached_property
    def times(self) -> TimeArray:
        """Return the time of each event."""
        assert self.table.layout.axis is not None
        values = self.read_internal_column(self.table.get_time_column())
        return TimeArray(values, self.table.layout.axis, self.table.dialect.zone)

    @cached_property
    def wall_clock(self) -> Array:
        """Return the local time of each event, as `TimeArray.to_wall_clock` does."""
        return self.times.to_wall_clock()

    @cached_property
    def known_times(self) -> Array:
        """Return the last instant at which each event was not yet known; 0 without cutoffs."""
        if self.cutoffs is None:
            return np.zeros(self.offsets[-1])
        return self.read_internal_column(self.table.get_time_column(KNOWN_TIME_COLUMN))

    def find_visible(self) -> Array:
        """Return a mask of the events that are known before the cutoff of at least one query."""
        if self.cutoffs is None:
            return np.ones(self.offsets[-1], bool)
        entity_stops = np.arange(1, len(self.offsets))
        last_queries = np.searchsorted(self.partition.entities, entity_stops) - 1
        latest_cutoffs = np.repeat(self.cutoffs.values[last_queries], np.diff(self.offsets))
        return np.asarray(self.known_times < latest_cutoffs)

    def create_windows(self, windows: Sequence[str]) -> "EventWindows":
        """Return each query's `windows`: durations, numbers of rows or "all"."""
        return self.locate_windows([self._get_opening(window) for window in windows])

    def locate_windows(
        self, openings: Sequence[Array | int | None], known_times: Array | None = None
    ) -> "EventWindows":
        """Return the windows with `openings`, which are as in `EventWindows.create`.

        `known_times` replaces the times that are compared with the cutoffs.
        """
        # Importing Numba takes a third of a second, which reading a spec does not need.
        from foldloom.tables.windows.event_windows import EventWindows

        known_times = self.known_times if known_times is None else known_times
        if self.cutoffs is None:
            times, cutoffs = known_times, np.full(self.query_count, np.inf)
        else:
            times, cutoffs = self.times.values, self.cutoffs.values
        entities = self.partition.entities
        return EventWindows.create(self.offsets, times, known_times, entities, cutoffs, openings)

    def _get_opening(self, window: str) -> Array | int | None:
        if window == "all":
            return None
        if row_count := parse_row_window(window):
            return row_count
        assert self.cutoffs is not None
        return self.cutoffs.shift_by(window, -1).values

    def _get_column(self, name: str) -> ArrowColumn:
        if self._selected_rows is None:
            return self._unfiltered_columns[name]
        if name not in self._columns:
            self._columns[name] = self._unfiltered_columns[name].take(self._selected_rows)
        return self._columns[name]
