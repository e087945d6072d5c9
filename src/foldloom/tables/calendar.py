"""Generates regular sequences of times, aligned to the calendar."""

import numpy as np

from foldloom.errors import SpecError
from foldloom.spec.durations import TimeSpan
from foldloom.tables.times import TimeArray, TimeKind
from foldloom.utils.arrow_columns import MICROSECONDS_PER_DAY

MAX_CUTOFF_COUNT = 100_000
_FIRST_MONDAY = 4 * MICROSECONDS_PER_DAY  # 1970-01-05
_EPOCH_MONTH = 1970 * 12


def generate_cutoffs(start: TimeArray, every: str, end: float) -> TimeArray:
    """Return `start` plus each multiple of the duration `every`, up to and including `end`.

    Each is computed from `start`, so that January 31 is followed by February 28 and March 31.
    """
    interval = start.measure_duration(every) * start.unit
    estimated_count = (end - start.values[0]) / interval
    if estimated_count > MAX_CUTOFF_COUNT:
        raise SpecError(
            f"every {every} from {start.format_value(start.values[0])} to "
            f"{start.format_value(end)} gives about {estimated_count:,.0f} cutoffs; the limit is "
            f'{MAX_CUTOFF_COUNT:,}. Use a longer "every" or a later "start".',
            ("population", "every"),
        )
    # `interval` may be a month of 31 days.
    multiples = np.arange(max(int(estimated_count * 1.2) + 2, 0))
    cutoffs = start.take(np.zeros(len(multiples), int)).shift_by(every, multiples)
    return cutoffs.with_values(np.unique(cutoffs.values[cutoffs.values <= end]))


def find_next_boundary(time: TimeArray, every: str) -> TimeArray:
    """Return the first boundary after `time`, one element, of calendar periods of length `every`.

    Months count from January, weeks from Monday, days from 1970-01-01, shorter units from local
    midnight, and numbers from 0.
    """
    length = time.measure_duration(every) * time.unit
    span = TimeSpan.parse(every)
    if time.kind == TimeKind.NUMERIC:
        return time.with_values((time.values // length + 1) * length)
    wall_clock = time.to_wall_clock()
    if span.months:
        month = wall_clock.astype(np.int64).astype("M8[us]").astype("M8[M]").astype(np.int64)
        month = ((month + _EPOCH_MONTH) // int(span.months) + 1) * int(span.months) - _EPOCH_MONTH
        return time.from_wall_clock(month.astype("M8[M]").astype("M8[us]").astype(np.int64) * 1.0)
    length = span.seconds * 1e6
    if span.is_calendar_based:
        origin = 0 if length % (7 * time.unit) else _FIRST_MONDAY
        return time.from_wall_clock(origin + ((wall_clock - origin) // length + 1) * length)
    midnight = time.from_wall_clock(wall_clock // time.unit * time.unit).values
    return time.with_values(midnight + ((time.values - midnight) // length + 1) * length)


def get_resolution(every: str) -> str:
    """Return the longest of a day, an hour, a minute and a second that `every` is not below.

    For numeric times it is 1, or `every` if that is less.
    """
    span = TimeSpan.parse(every)
    if not span.unit:
        return str(TimeSpan(min(span.amount, 1), ""))
    for resolution in ("1 day", "1 hour", "1 minute"):
        if span.months or span.seconds >= TimeSpan.parse(resolution).seconds:
            return resolution
    return "1 second"
