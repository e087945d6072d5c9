"""Measure the main rows' histories, which determine automatic windows and pivot sizes."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from foldloom.features.relational import statistics
from foldloom.features.relational.child_table import ChildTable
from foldloom.tables.partition_events import PartitionEvents
from foldloom.tables.times import TimeKind
from foldloom.utils.arrays import Array

_CALENDAR_WINDOW_DAYS = {
    "1 hour": 1 / 24,
    "1 day": 1,
    "7 days": 7,
    "30 days": 30,
    "90 days": 90,
    "365 days": 365,
    "3 years": 1096,
    "10 years": 3652,
}
# A table's sparse pivots may hold as many values as they would with this many main rows for each
# entity, or `_MIN_PIVOT_BUDGET` values if that is more.
_BUDGET_ROWS_PER_ENTITY = 100
_MIN_PIVOT_BUDGET = 30_000_000


class PivotShape(NamedTuple):
    """Holds the number of levels of a pivot's column, and the number of features of each."""

    level_count: int
    features_per_level: int


@dataclass(frozen=True)
class Histories:
    """Describes the histories of the main rows that see at least one event.

    Attributes:
        event_counts: The number of events that each row sees.
        entity_row_counts: For each row, the number of these rows that have its entity.
        time_windows: Up to three durations that are shorter than a typical history.
        row_windows: Up to two such numbers of rows.
    """

    event_counts: Array
    entity_row_counts: Array
    time_windows: list[str] = field(default_factory=list)
    row_windows: list[str] = field(default_factory=list)

    @property
    def median_windows(self) -> list[str]:
        """Return a list of the middle one of `time_windows`, or an empty list."""
        middle = len(self.time_windows) // 2
        return self.time_windows[middle : middle + 1]

    def limit_pivot_levels(self, shapes: Sequence[PivotShape], max_levels: int) -> int:
        """Return the largest `top`, from 1 to `max_levels`, for pivots of `shapes` in the budget.

        Rows that share an entity each repeat its levels, so without a limit the pivots would grow
        as rows times levels, however few the events are.
        """

        def count_row_values(top: int) -> Array:
            """Return an upper bound of the number of values of each row."""
            return np.asarray(
                sum(
                    np.minimum(self.event_counts, min(level_count, top)) * features_per_level
                    for level_count, features_per_level in shapes
                )
            )

        values = count_row_values(max_levels)
        # Integers keep the sum independent of the order of the rows, and so of the partitions.
        allowances = -(-values * _BUDGET_ROWS_PER_ENTITY // self.entity_row_counts)
        budget = max(allowances.sum(), _MIN_PIVOT_BUDGET)
        if values.sum() <= budget:
            return max_levels
        tops = range(1, max_levels + 1)
        return max(bisect_right(tops, budget, key=lambda top: count_row_values(top).sum()), 1)


def measure_histories(child: ChildTable) -> Histories:
    """Return the histories of the main rows of `child`, from one scan of its times."""
    measurements = np.hstack(list(child.map_events(_measure_partition)))
    event_counts, entity_row_counts = measurements[:2].astype(np.int64)
    if not child.table.has_time or not len(event_counts):
        return Histories(event_counts, entity_row_counts)
    row_windows = [
        f"{size} rows" for size in (3, 10) if np.quantile(event_counts, 0.75) >= 2 * size
    ]
    time_windows = []
    if child.cutoffs is not None:
        time_windows = _select_time_windows(measurements[2], measurements[3], child.cutoffs.kind)
    return Histories(event_counts, entity_row_counts, time_windows, row_windows)


def _measure_partition(events: PartitionEvents) -> Array:
    """Return rows with the counts of `Histories`, and with cutoffs the least and greatest age."""
    windows = events.create_windows(["all"])
    [counts] = windows.count_events()
    queries = events.partition.row_queries
    queries = queries[counts[queries] > 0]
    entities = events.partition.entities[queries]
    measurements = [counts[queries], np.bincount(entities)[entities]]
    if events.cutoffs is not None:
        cutoffs = events.cutoffs.to_wall_clock()
        measurements += [
            statistics.compute_ages(cutoffs, times, events.cutoffs.unit)[queries]
            for [times] in windows.aggregate(events.wall_clock, ["max", "min"]).values()
        ]
    return np.vstack(measurements)


def _select_time_windows(min_ages: Array, max_ages: Array, kind: TimeKind) -> list[str]:
    shortest = np.nanquantile(min_ages, 0.25)
    longest = 0.6 * np.nanquantile(max_ages, 0.75)
    lengths: Mapping[str, float] = _CALENDAR_WINDOW_DAYS
    if kind == TimeKind.NUMERIC:
        rounded = (float(f"{longest / divisor:.1g}") for divisor in (20, 6, 2))
        lengths = {f"{length:f}".rstrip("0").rstrip("."): length for length in rounded}
    windows = [
        text for text, length in lengths.items() if length > 0 and shortest <= length <= longest
    ]
    return windows[-3:]
