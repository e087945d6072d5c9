"""Measure where a table's records end, and how long the regular gaps between them are."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from foldloom.spec.durations import TimeSpan
from foldloom.tables.end_of_data import find_regular_times, find_start_of_data
from foldloom.tables.related_table import RAW_KNOWN_AT_COLUMN, RelatedTable
from foldloom.tables.times import TimeArray, TimeKind
from foldloom.utils.arrays import Array

_MAX_UTC_OFFSET = timedelta(hours=14)
_RECENT_DAY_COUNT = 3 * 366  # contains a yearly closure at least twice
_MIN_RECENT_GAP_COUNT = 30
_MIN_GAP_COUNT = 2
_MIN_GAP_COUNT_FOR_OUTAGE = 20
_OUTAGE_FACTOR = 3
_MIN_LIMIT_DAYS = 2  # a table that is loaded every night can lag by more than a day


@dataclass(frozen=True)
class TableActivity:
    """Describe the arrival of a table's records: by `known_at`, or else by their event times."""

    first_time: TimeArray  # one element: that of the first regular record
    last_time: TimeArray  # the same, of the last
    end: TimeArray  # `last_time`, or the end of its day if the times are dates
    regular_gap: float  # the longest gap that is not a single outage, in the values' units
    limit: str | None  # the duration after `end` at which it is stale; None with too few records
    has_future_rows: bool  # regular records lie after the wall-clock time
    row_count: int
    delays: list[str]


def measure_activity(table: RelatedTable, now: datetime) -> TableActivity | None:
    """Return the activity of `table` until the wall-clock time `now`, or None without times."""
    if not table.has_time:
        return None
    times = find_regular_times(table.read_distinct_times(RAW_KNOWN_AT_COLUMN))
    if not len(times.values):
        return None
    past_count = len(times.values)
    if times.kind != TimeKind.NUMERIC:
        latest = now + _MAX_UTC_OFFSET if times.kind == TimeKind.NAIVE else now
        past_count = int(np.searchsorted(times.values, latest.timestamp() * 1e6, side="right"))
    future_values = times.values[past_count:] if past_count else np.empty(0)
    times = times.with_values(times.values[: past_count or None])
    last_time = times.with_values(times.values[-1:])
    gaps = _get_recent_gaps(times)
    regular_gap = _find_regular_gap(gaps)
    limit = _compute_limit(regular_gap, len(gaps), times)
    # Future records after a longer gap than the limit are outliers, and must not hide a stall.
    has_future_rows = bool((future_values[:1] <= last_time.shift_by(limit).values).any())
    return TableActivity(
        first_time=times.with_values(times.values[:1]),
        last_time=last_time,
        end=last_time.shift_by("1 day") if _has_only_dates(times) else last_time,
        regular_gap=regular_gap,
        limit=limit,
        has_future_rows=has_future_rows,
        row_count=table.row_count,
        delays=table.layout.delays,
    )


def measure_activities(
    tables: Mapping[str, RelatedTable], now: datetime
) -> dict[str, TableActivity]:
    """Return the activity of each of `tables` that has times, until the wall-clock time `now`."""
    activities = {name: measure_activity(table, now) for name, table in tables.items()}
    return {name: activity for name, activity in activities.items() if activity}


def find_table_ends(tables: Mapping[str, RelatedTable]) -> dict[str, float]:
    """Return where the records of each of `tables` that has times end."""
    activities = measure_activities(tables, datetime.now(UTC))
    return {name: float(activity.end.values[0]) for name, activity in activities.items()}


def find_coverage_start(table: RelatedTable) -> float:
    """Return the time from which `table` has all its events, or -inf without events.

    That is its first regular record. It extends to the preceding midnight, at which an extract
    usually starts, if a regular gap explains the absence of records since then.
    """
    activity = measure_activity(table, datetime.now(UTC))
    if activity is None:
        return -math.inf
    # An extract by `known_at` has the late arrivals among older events, but not the others.
    first = max(find_start_of_data(table), activity.first_time, key=lambda time: time.values[0])
    midnight = first.from_wall_clock(first.to_wall_clock() // first.unit * first.unit)
    return float(max(midnight.values[0], first.values[0] - activity.regular_gap))


def _has_only_dates(times: TimeArray) -> bool:
    if times.kind == TimeKind.NUMERIC:
        return False
    wall_clock = times.with_values(times.values[-_MIN_RECENT_GAP_COUNT:]).to_wall_clock()
    return not (wall_clock % times.unit).any()


def _get_recent_gaps(times: TimeArray) -> Array:
    """Return the gaps between the sorted, distinct `times` that show the present frequency."""
    values = times.values
    start = len(values) // 20  # a new feed starts with scattered records
    if times.kind != TimeKind.NUMERIC:
        recent_start = np.searchsorted(values, values[-1] - _RECENT_DAY_COUNT * times.unit) - 1
        start = max(start, int(recent_start))
    return np.diff(values[max(0, min(start, len(values) - 1 - _MIN_RECENT_GAP_COUNT)) :])


def _find_regular_gap(gaps: Array) -> float:
    if len(gaps) < _MIN_GAP_COUNT_FOR_OUTAGE:
        return float(gaps.max(initial=0))
    second_longest, longest = np.partition(gaps, -2)[-2:]
    return float(second_longest if longest > _OUTAGE_FACTOR * second_longest else longest)


def _compute_limit(regular_gap: float, gap_count: int, times: TimeArray) -> str | None:
    """Return twice `regular_gap` as a duration, or more where `gap_count` is small.

    For events that arrive at random, the next gap exceeds it less than once in 250 times.
    """
    if gap_count < _MIN_GAP_COUNT:
        return None
    length = regular_gap * (2 + 10 / gap_count + 100 / gap_count**2) / times.unit
    if times.kind == TimeKind.NUMERIC:
        return np.format_float_positional(length, 3, fractional=False, trim="-")
    return str(TimeSpan(max(_MIN_LIMIT_DAYS, math.ceil(length)), "day"))
