"""Dates and timestamps as days in the calendar of the spec's time zone."""

from foldloom.spec.dialect import Dialect
from foldloom.tables.times import TimeArray, to_time_array
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import ArrowColumn, as_numbers


def to_local_days(times: TimeArray) -> Array:
    """Return `times` as local days since 1970, or unchanged if they are plain numbers."""
    return times.to_wall_clock() / times.unit


def has_time_zone(values: ArrowColumn) -> bool:
    """Return whether `values` are timestamps with a time zone."""
    return bool(getattr(values.type, "tz", None))


def to_local_numbers(values: ArrowColumn, name: str, dialect: Dialect) -> Array:
    """Convert `values` as `as_numbers` does, but zoned timestamps to days in `dialect.zone`."""
    if dialect.zone and has_time_zone(values):
        return to_local_days(to_time_array(values, dialect, name))
    return as_numbers(values, name)
