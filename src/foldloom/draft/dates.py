"""Find the date and time columns of a table."""

import re
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from foldloom.draft.names import tokenize_name
from foldloom.utils.arrow_columns import as_text, is_number, is_temporal, is_text

_DIGIT_FORMATS = {
    r"(19|20)\d{6}": "%Y%m%d",
    r"\d{6}": "%y%m%d",
    r"(19|20)\d{6} \d\d:\d\d:\d\d": "%Y%m%d %H:%M:%S",
    r"\d{6} \d\d:\d\d:\d\d": "%y%m%d %H:%M:%S",
}
_DATE_WORDS = {"date", "dt", "day", "datetime", "timestamp", "time"}
_TIME_UNITS = {"day", "week", "month", "quarter", "year", "period", "time", "timestamp", "date"}
_BIRTH_WORDS = {"dob", "birth", "birthday", "birthdate", "born"}


def infer_digit_date_options(data: pa.Table) -> dict[str, Any]:
    """Return the read options for columns of `data` that hold dates such as 930705."""
    formats = {}
    for name in data.column_names:
        if date_format := _infer_digit_format(name, data):
            formats[name] = date_format
    if not formats:
        return {}
    date_formats = list(dict.fromkeys(formats.values()))
    # A table's formats replace the defaults, so those of its other dates must be listed too.
    if any(is_temporal(field.type) for field in data.schema):
        date_formats += ["%Y-%m-%d", "%Y-%m-%d %H:%M:%S"]
    types = {
        name: "timestamp" if "%H" in date_format else "date"
        for name, date_format in formats.items()
    }
    return {"types": types, "date_format": date_formats}


def find_event_time_columns(data: pa.Table) -> list[str]:
    """Return the candidate event-time columns of `data`: fewest nulls, then generic names first."""
    names = [
        field.name
        for field in data.schema
        if is_temporal(field.type)
        and data[field.name].null_count < len(data)
        and not _BIRTH_WORDS.intersection(tokenize_name(field.name))
    ]
    return sorted(
        names, key=lambda name: (data[name].null_count, not set(tokenize_name(name)) <= _DATE_WORDS)
    )


def find_numeric_time_columns(data: pa.Table, cutoff_column: str | None) -> list[str]:
    """Return the numeric columns of `data` named like `cutoff_column` or, if None, like a time."""
    units = _TIME_UNITS if cutoff_column is None else _extract_time_units(cutoff_column)
    cutoff_name = (cutoff_column or "").casefold()
    names = [
        field.name
        for field in data.schema
        if is_number(field.type)
        and (field.name.casefold() == cutoff_name or units & _extract_time_units(field.name))
    ]
    return sorted(names, key=lambda name: (name.casefold() != cutoff_name, data[name].null_count))


def _extract_time_units(name: str) -> set[str]:
    return _TIME_UNITS.intersection(word.removesuffix("s") for word in tokenize_name(name))


def _infer_digit_format(name: str, data: pa.Table) -> str | None:
    values = data[name]
    if not (is_text(values.type) or pa.types.is_integer(values.type)):
        return None
    first_values = as_text(values.slice(0, 10_000).drop_null().slice(0, 1)).to_pylist()
    for pattern, date_format in _DIGIT_FORMATS.items():
        # Digits alone are ambiguous, so the column name must contain a date word too.
        is_plausible = "%H" in date_format or _DATE_WORDS.intersection(tokenize_name(name))
        if first_values and is_plausible and re.fullmatch(pattern, first_values[0]):
            texts = as_text(pc.unique(values).drop_null()).to_pylist()
            if all(
                re.fullmatch(pattern, text) and _is_valid_date(text, date_format) for text in texts
            ):
                return date_format
    return None


def _is_valid_date(text: str, date_format: str) -> bool:
    try:
        datetime.strptime(text, date_format)
    except ValueError:
        return False
    return True
