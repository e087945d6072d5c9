"""Represents times of every kind as floats, so that applying a cutoff is one comparison."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from enum import StrEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.errors import DataError, SpecError
from foldloom.spec.dialect import Dialect
from foldloom.spec.durations import TimeSpan
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import (
    MICROSECONDS_PER_DAY,
    ArrowColumn,
    as_numbers,
    decode_dictionary,
    format_example_value,
    is_temporal,
    is_text,
    to_microseconds,
)

_MICROSECONDS_PER_HOUR = 3_600_000_000


class TimeKind(StrEnum):
    """Enumerates the types of time. The values are stored in `version.json` and cannot change."""

    NUMERIC = "numbers"
    NAIVE = "times without a zone"
    AWARE = "times with a zone"


# For error messages only.
_KIND_DESCRIPTIONS = {
    TimeKind.NUMERIC: "numbers",
    TimeKind.NAIVE: "times without a zone",
    TimeKind.AWARE: "times with a zone",
}


@dataclass(frozen=True)
class TimeArray:
    """Holds times as plain numbers, or as microseconds since 1970. NaN is an unknown time.

    `zone` is the zone whose calendar defines days and months. None stands for UTC.
    """

    values: Array
    kind: TimeKind
    zone: str | None = None

    @property
    def unit(self) -> float:
        """Return the unit of time features: the length of a day, or 1 for numeric times."""
        return 1.0 if self.kind == TimeKind.NUMERIC else MICROSECONDS_PER_DAY

    def take(self, row_indices: Array) -> "TimeArray":
        """Return the times at `row_indices`."""
        return self.with_values(self.values[row_indices])

    def with_values(self, values: Array) -> "TimeArray":
        """Return `values` as times of the same kind and zone."""
        return replace(self, values=values)

    def to_wall_clock(self) -> Array:
        """Return the local times as microseconds since 1970, in which every day has 24 hours."""
        if not self._is_local:
            return self.values
        wall_clock = _to_local(self.values, self.zone)
        # Where daylight saving skips a midnight, the first instant of that day stands for it.
        rows = np.flatnonzero(wall_clock % self.unit == _MICROSECONDS_PER_HOUR)
        wall_clock[rows] = _to_local(self.values[rows] - 1e6, self.zone) + 1e6
        return wall_clock

    def from_wall_clock(self, wall_clock: Array, *, prefer_latest: bool = False) -> "TimeArray":
        """Convert the local times `wall_clock` to instants, inverting `to_wall_clock`.

        An ambiguous time is its first occurrence, or its last with `prefer_latest`.
        """
        if not self._is_local:
            return self.with_values(wall_clock)
        return self.with_values(
            _localize(_to_timestamps(wall_clock), self.zone, latest=prefer_latest)
        )

    def to_arrow(self, preferred_type: pa.DataType) -> pa.Array:
        """Return the times as a column of `preferred_type`, or of a wider one that holds them."""
        if self.kind == TimeKind.NUMERIC:
            values = pa.array(self.values, from_pandas=True)
            is_whole = bool((self.values % 1 == 0).all())
            if is_whole and pa.types.is_integer(preferred_type):
                return values.cast(preferred_type)
            return values
        if self.kind == TimeKind.AWARE and (getattr(preferred_type, "tz", None) or not self.zone):
            return _to_timestamps(self.values, "UTC")
        wall_clock = self.to_wall_clock()
        is_midnight = (
            self.from_wall_clock(wall_clock - wall_clock % self.unit).values == self.values
        )
        timestamps = _to_timestamps(wall_clock)
        if pa.types.is_date(preferred_type) and is_midnight.all():
            return timestamps.cast(preferred_type, safe=False)
        return timestamps

    @property
    def _is_local(self) -> bool:
        return self.zone not in (None, "UTC") and self.kind == TimeKind.AWARE

    def shift_by(
        self, duration: str | None, direction: int | Array = 1, *, prefer_latest: bool = False
    ) -> "TimeArray":
        """Return the times moved later by `duration`, or earlier with `direction` -1.

        Days and longer units follow the calendar of `zone`; shorter units are elapsed time.
        `direction` may also hold a multiple of `duration` for each time. `prefer_latest` is as in
        `from_wall_clock`.
        """
        if duration is None:
            return self
        span = TimeSpan.parse(duration)
        if bool(span.unit) == (self.kind == TimeKind.NUMERIC):
            remedy = "a number alone" if span.unit else f'a unit, as in "{duration} days"'
            description = _KIND_DESCRIPTIONS[self.kind]
            raise SpecError(
                f'"{duration}" does not suit a time given as {description}: write {remedy}.',
                token=duration,
            )
        step = direction * (span.seconds * 1e6 if span.unit else span.amount)
        if not span.is_calendar_based:
            return self.with_values(self.values + step)
        wall_clock = self.to_wall_clock() + step
        if span.months:
            wall_clock = _add_months(wall_clock, direction * int(span.months))
        return self.from_wall_clock(wall_clock, prefer_latest=prefer_latest)

    def measure_duration(self, duration: str) -> float:
        """Return the length of `duration` in multiples of `unit`."""
        return float(TimeArray(np.zeros(1), self.kind).shift_by(duration).values[0] / self.unit)

    def format_value(self, value: float) -> str:
        """Format the time `value` as a number, a local date or a local timestamp."""
        if self.kind == TimeKind.NUMERIC:
            return f"{value:.12g}"
        [wall_clock] = self.with_values(np.array([value])).to_wall_clock()
        return str(np.datetime64(int(wall_clock), "us").astype("M8[s]")).removesuffix("T00:00:00")


def to_time_array(
    values: ArrowColumn, dialect: Dialect, description: str, *, prefer_latest: bool = False
) -> TimeArray:
    """Convert the column `values` to times, in the zone of `dialect`.

    `description` names the column in error messages. With `prefer_latest`, a date is converted to
    its last instant instead of its first.
    """
    value_type = values.type
    if values.null_count == len(values) and not is_temporal(value_type):
        return TimeArray(np.full(len(values), np.nan), TimeKind.NUMERIC)
    if is_text(value_type) or pa.types.is_boolean(value_type):
        raise DataError(
            f"{description} cannot be read as a time: it holds {_format_unparsed_value(values)}. "
            'Correct the value, or give the table a "date_format" or "missing" setting.'
        )
    if not is_temporal(value_type):
        return TimeArray(as_numbers(values, description), TimeKind.NUMERIC)
    if getattr(value_type, "tz", None):
        return TimeArray(to_microseconds(values), TimeKind.AWARE, dialect.zone)
    timestamps = values.cast(pa.timestamp("us"), safe=False)
    if prefer_latest and pa.types.is_date(value_type):
        timestamps = pc.add(timestamps, pa.scalar(MICROSECONDS_PER_DAY - 1, pa.duration("us")))
    if dialect.timezone is None:
        return TimeArray(to_microseconds(timestamps), TimeKind.NAIVE)
    # A skipped time is the end of the gap, so that a date without a midnight is still that date.
    nonexistent = "earliest" if dialect.utc_calendar and not prefer_latest else "latest"
    instants = _localize(
        timestamps, dialect.timezone, latest=prefer_latest, nonexistent=nonexistent
    )
    return TimeArray(instants, TimeKind.AWARE, dialect.zone)


def parse_time_literal(text: str) -> float | date | None:
    """Parse `text` as a number, an ISO date or an ISO timestamp. Return None on failure."""
    if text.lstrip("-").replace(".", "", 1).isdecimal():
        return float(text)
    for parse in (date.fromisoformat, datetime.fromisoformat):
        with suppress(ValueError):
            return parse(text)
    return None


def parse_time_setting(
    text: str, setting: str, times: TimeArray, dialect: Dialect, table: str
) -> TimeArray:
    """Return `text`, the value of `setting`, as one time that is comparable with `times`.

    `times` are those of the table named `table`, whose zone is that of `dialect`.
    """
    literal = parse_time_literal(text)
    if literal is None:
        raise SpecError(f'write {setting} "{text}" as a number or as year-month-day.')
    if times.kind == TimeKind.AWARE and dialect.timezone is None:
        dialect = dialect.replace(timezone="UTC")  # the zone of the calendar
    time = to_time_array(pa.array([literal]), dialect, setting)
    validate_same_time_kind(time, f'"{setting}"', times, f'the time of "{table}"')
    return time


def validate_same_time_kind(
    first: TimeArray, first_name: str, second: TimeArray, second_name: str
) -> None:
    """Raise a `DataError` if `first` and `second` have times of different kinds.

    `first_name` and `second_name` describe them in the message.
    """
    if first.kind == second.kind or np.isnan(first.values).all() or np.isnan(second.values).all():
        return
    remedy = (
        'Read the numbers as dates with the table\'s "types" and "date_format" settings.'
        if TimeKind.NUMERIC in (first.kind, second.kind)
        else 'Set the spec\'s "timezone", such as UTC, to the zone of the times that have none.'
    )
    examples = [times.format_value(np.nanmax(times.values)) for times in (first, second)]
    raise DataError(
        f"{first_name} is given as {_KIND_DESCRIPTIONS[first.kind]} ({examples[0]}), "
        f"but {second_name} as {_KIND_DESCRIPTIONS[second.kind]} ({examples[1]}). {remedy}"
    )


def _to_timestamps(values: Array, zone: str | None = None) -> pa.Array:
    is_unknown = ~np.isfinite(values)
    integers = np.where(is_unknown, 0, values).astype(np.int64)
    return pa.array(integers, pa.timestamp("us", zone), mask=is_unknown)


def _to_local(instants: Array, zone: str | None) -> Array:
    return np.array(to_microseconds(pc.local_timestamp(_to_timestamps(instants, zone))))


def _localize(
    timestamps: ArrowColumn, zone: str | None, *, latest: bool, nonexistent: str = "latest"
) -> Array:
    ambiguous = "latest" if latest else "earliest"
    return to_microseconds(
        pc.assume_timezone(timestamps, zone, ambiguous=ambiguous, nonexistent=nonexistent)
    )


def _add_months(values: Array, months: int | Array) -> Array:
    is_known = ~np.isnan(values)
    timestamps = values[is_known].astype(np.int64).astype("M8[us]")
    day = timestamps.astype("M8[D]")
    month = timestamps.astype("M8[M]")
    new_month = month + np.broadcast_to(months, values.shape)[is_known].astype("m8[M]")
    last_day = (new_month + np.timedelta64(1, "M")).astype("M8[D]") - np.timedelta64(1, "D")
    new_day = np.minimum(new_month.astype("M8[D]") + (day - month), last_day)
    shifted = values.copy()
    shifted[is_known] = (new_day + (timestamps - day)).astype(np.int64)
    return shifted


def _format_unparsed_value(values: ArrowColumn) -> str:
    """Format the one of `values` that most probably prevented parsing them as times."""
    distinct = pc.unique(decode_dictionary(values)).drop_null().slice(0, 100_000).to_pylist()
    unparsed = [text for text in distinct if parse_time_literal(str(text)) is None]
    unparsed.sort(key=lambda text: any(character.isdigit() for character in str(text)))
    return f'"{unparsed[0]}"' if unparsed else format_example_value(values)
