"""Convert the cutoff of a batch between arguments, times and text."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from foldloom.errors import UsageError
from foldloom.tables.times import TimeArray, TimeKind, parse_time_literal

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def normalize_cutoff(cutoff: object, kind: TimeKind | None, timezone: str | None) -> str:
    """Return `cutoff` as text, with a UTC offset only if the model's cutoff `kind` has one."""
    text = cutoff.isoformat() if isinstance(cutoff, datetime) else str(cutoff)
    literal = parse_time_literal(text)
    if kind is None or literal is None:  # a column name, or a value that the model rejects
        return text
    is_numeric = isinstance(literal, float)
    expects_number = kind == TimeKind.NUMERIC
    if expects_number != is_numeric:
        expected = "a number" if expects_number else "a date or a time"
        raise UsageError(f'the cutoff of this model must be {expected}, not "{text}".')
    if is_numeric:
        return text
    zone = ZoneInfo(timezone) if timezone else UTC
    time = datetime.fromisoformat(text)
    time = time.astimezone(zone) if time.tzinfo else time.replace(tzinfo=zone)
    if kind != TimeKind.AWARE:
        time = time.replace(tzinfo=None)
    return time.isoformat()


def format_cutoff(cutoff: TimeArray, timezone: str | None) -> str:
    """Return the one element of `cutoff` as a number, a date in `timezone`, or an ISO timestamp.

    Different cutoffs have different texts, also in the hour that daylight saving repeats.
    """
    value = float(cutoff.values[0])
    if cutoff.kind == TimeKind.NUMERIC:
        return np.format_float_positional(value, trim="-")
    time = _EPOCH + timedelta(microseconds=int(value))
    if cutoff.kind == TimeKind.AWARE:
        time = time.astimezone(ZoneInfo(timezone) if timezone else UTC)
    else:
        time = time.replace(tzinfo=None)
    if time.time() == datetime.min.time() and not time.fold:
        return time.date().isoformat()
    return time.isoformat()
