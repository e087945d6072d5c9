"""Finds where the records of a table start and end, ignoring outliers such as 9999-12-31."""

import numpy as np

from foldloom.tables.distinct_times import collect_distinct_times
from foldloom.tables.related_table import KNOWN_TIME_COLUMN, RAW_KNOWN_AT_COLUMN, RelatedTable
from foldloom.tables.times import TimeArray, TimeKind
from foldloom.utils.arrays import Array

_OUTLIER_GAP_FACTOR = 10
_MAX_ISOLATED_OUTLIERS = 3
_REFERENCE_DAY_COUNT = 60  # the days with which the last day is compared
_MIN_REFERENCE_DAY_COUNT = 3
_MIN_DAY_COUNT_FOR_WEEKDAYS = 30
_MAX_LAG_SAMPLE_ROWS = 2_000_000


def find_end_of_data(table: RelatedTable, min_gap: str | None = None) -> TimeArray:
    """Return the time of the last event of `table` that is not an outlier, or NaN without events.

    Outliers follow a gap that is over ten times every earlier gap, and longer than the duration
    `min_gap`. The default `min_gap` depends on the table's time span.
    """
    return _find_last_regular_time(table.read_distinct_times(), min_gap)


def find_start_of_data(table: RelatedTable) -> TimeArray:
    """Return the time of the first event of `table` that is not an outlier, as 1900-01-01 is."""
    times = find_regular_times(table.read_distinct_times())
    return times.with_values(times.values[:1] if len(times.values) else np.array([np.nan]))


def find_regular_times(times: TimeArray) -> TimeArray:
    """Return the sorted, distinct `times` without the outliers at either end."""
    distinct = np.unique(times.values[np.isfinite(times.values)])
    distinct = distinct[: _find_last_regular_index(distinct, None, times.unit) + 1]
    mirrored = -distinct[::-1]
    mirrored = mirrored[: _find_last_regular_index(mirrored, None, times.unit) + 1]
    return times.with_values(-mirrored[::-1])


def find_complete_until(table: RelatedTable, min_gap: str | None = None) -> TimeArray:
    """Return the time before which `table` has all its events, or NaN without events.

    That is the end of its last day, unless that day is incomplete, minus the time that events take
    to become known. `min_gap` is as in `find_end_of_data`.
    """
    last = find_end_of_data(table, min_gap)
    if np.isnan(last.values[0]):
        return last
    complete_until = _find_end_of_last_day(table, last)
    for delay in table.layout.delays:
        complete_until = complete_until.shift_by(delay, -1)
    limits = [complete_until.values[0]]
    if KNOWN_TIME_COLUMN in table.schema.names:
        limits.append(_find_arrived_until(table, last, min_gap))
    if RAW_KNOWN_AT_COLUMN in table.schema.names:  # events may be recorded before their time
        recorded_times = table.read_distinct_times(RAW_KNOWN_AT_COLUMN)
        next_day = _find_last_regular_time(recorded_times, min_gap).to_wall_clock() // last.unit + 1
        limits.append(last.from_wall_clock(next_day * last.unit).values[0])
    return last.with_values(np.array([np.nanmin(limits)]))


def _find_last_regular_time(times: TimeArray, min_gap: str | None) -> TimeArray:
    """Return the last of the sorted, distinct `times` that is not an outlier."""
    distinct = times.values
    if not len(distinct):
        return times.with_values(np.array([np.nan]))
    gap_length = None if min_gap is None else times.measure_duration(min_gap) * times.unit
    return times.with_values(distinct[[_find_last_regular_index(distinct, gap_length, times.unit)]])


def _find_last_regular_index(times: Array, min_gap: float | None, unit: float) -> int:
    """Return the index of the last of the sorted, distinct `times` that precedes any outliers.

    Outliers, such as 9999-12-31 or a mistyped year, follow a gap that is longer than `min_gap` and
    far longer than every earlier gap. They are few, or a minority far beyond all other times.
    """
    max_outlier_count = max(_MAX_ISOLATED_OUTLIERS, len(times) // 20)
    gaps = np.diff(times)
    # Outliers at the start, such as 1900-01-01, must not set the scale.
    start = min(max_outlier_count, len(gaps) // 3)
    indices = np.arange(start + 1, len(gaps))
    longest_earlier_gap = np.maximum.accumulate(gaps[start:])[:-1]
    # A short history says little about how long a regular gap can be.
    factor = np.maximum(_OUTLIER_GAP_FACTOR, 1000 / (indices - start))
    indices = indices[gaps[indices] > factor * longest_earlier_gap]
    spans = times[indices] - times[start]
    later_counts = len(gaps) - indices
    # A feed that resumes after an outage has more than a few later events.
    default_min_gaps = np.where(later_counts <= _MAX_ISOLATED_OUTLIERS, unit, spans / 4)
    is_long = gaps[indices] > (default_min_gaps if min_gap is None else min_gap)
    is_far = (gaps[indices] > _OUTLIER_GAP_FACTOR * spans) & (later_counts < len(times) / 2)
    boundaries = indices[is_long & ((later_counts <= max_outlier_count) | is_far)]
    return int(boundaries[0]) if len(boundaries) else len(gaps)


def _summarize_recent_days(
    table: RelatedTable, last: TimeArray
) -> tuple[Array, Array, Array, bool]:
    """Describe the days until `last` that have events.

    Return the days, each one's number of events and last local time, and whether all are dates.
    """
    unit = last.unit
    parts = []
    has_only_dates = True
    for batch in table.iterate_batches():
        times = batch.read_times()
        ages = last.values[0] - times.values
        is_recent = (ages >= 0) & (ages <= _REFERENCE_DAY_COUNT * unit)
        wall_clock = np.sort(times.take(is_recent).to_wall_clock())
        days, counts = np.unique(wall_clock // unit, return_counts=True)
        parts.append((days, counts, wall_clock[np.cumsum(counts) - 1]))
        has_only_dates = has_only_dates and not (wall_clock % unit).any()
    part_days, part_counts, part_last_times = map(np.concatenate, zip(*parts, strict=True))
    days, day_indices = np.unique(part_days, return_inverse=True)
    last_times = np.full(len(days), -np.inf)
    np.maximum.at(last_times, day_indices, part_last_times)
    return days, np.bincount(day_indices, part_counts), last_times, has_only_dates


def _find_end_of_last_day(table: RelatedTable, last: TimeArray) -> TimeArray:
    """Return the end of the day of `last` if its events resemble earlier days', else `last`.

    The day extends over any following weekdays on which `table` never has events.
    """
    unit = last.unit
    days, event_counts, last_times, has_only_dates = _summarize_recent_days(table, last)
    has_reference_days = len(days) > _MIN_REFERENCE_DAY_COUNT
    if has_only_dates:  # an incomplete day has unusually few events
        low_count = np.quantile(event_counts[:-1], 0.1) if has_reference_days else 0
        is_complete = event_counts[-1] >= min(low_count / 2, low_count - 3 * low_count**0.5)
    elif has_reference_days:  # timestamps: it ends unusually long before midnight
        idle_times = (days + 1) * unit - last_times
        low, high = np.quantile(idle_times[:-1], [0.1, 0.9])
        is_complete = idle_times[-1] <= high + 2 * (high - low)
    else:
        is_complete = False
    if not is_complete:
        return last
    next_day = days[-1:] + 1
    if last.kind != TimeKind.NUMERIC and len(days) >= _MIN_DAY_COUNT_FOR_WEEKDAYS:
        while not np.isin(next_day % 7, days % 7):  # such as a weekend without business
            next_day += 1
    return last.from_wall_clock(next_day * unit)


def _find_arrived_until(table: RelatedTable, last: TimeArray, min_gap: str | None) -> float:
    """Return the time before which the events have arrived, given the lags of recent arrivals.

    Events after `last` are outliers.
    """

    def read_regular_times(rows: RelatedTable) -> tuple[TimeArray, TimeArray]:
        times = rows.read_times()
        is_regular = times.values <= last.values[0]
        return times.take(is_regular), rows.read_times(KNOWN_TIME_COLUMN).take(is_regular)

    batches = (read_regular_times(batch)[1].values for batch in table.iterate_batches())
    last_known = _find_last_regular_time(last.with_values(collect_distinct_times(batches)), min_gap)
    times, known_times = read_regular_times(table.sample_rows(_MAX_LAG_SAMPLE_ROWS))
    has_arrived = known_times.values <= last_known.values[0]
    if not has_arrived.any():
        return -np.inf
    # The earlier half may be an initial load of old events.
    is_recent = has_arrived & (known_times.values >= np.median(known_times.values[has_arrived]))
    wall_clock = times.take(is_recent).to_wall_clock()
    lags = known_times.take(is_recent).to_wall_clock() - wall_clock
    max_lag = min(lags.max(), 2 * np.quantile(lags, 0.99, method="higher"))
    if max_lag == lags.min():  # events arrive in the order of their times
        return np.inf
    arrived_until = last_known.to_wall_clock() - max_lag
    if not (wall_clock % times.unit).any():
        arrived_until = (arrived_until // times.unit + 1) * times.unit
    return float(times.from_wall_clock(arrived_until).values[0])
