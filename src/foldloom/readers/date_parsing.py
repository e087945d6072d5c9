"""Parse dates and timestamps from strings, independently of the system's time zone and locale."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.errors import SpecError
from foldloom.readers.parsing_utils import (
    ValueParseError,
    all_true,
    any_true,
    connect_for_reading,
    get_first_match,
    match_full_pattern,
)
from foldloom.readers.types import ARROW_TYPES, try_cast

NAIVE_TIMESTAMP_TYPE = ARROW_TYPES["timestamp"]
ZONED_TIMESTAMP_TYPE = ARROW_TYPES["zoned timestamp"]

MONTH_NAME_PATTERN = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*"
YEAR_FIRST_DATE_PATTERN = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
AMBIGUOUS_DATE_PATTERN = r"\d\d?[-/]\d\d?[-/]\d{4}"
DOTTED_DATE_PATTERN = r"\d\d?\.\d\d?\.\d{4}"
NAMED_MONTH_DATE_PATTERN = (
    rf"\d\d?[- ]{MONTH_NAME_PATTERN}[- ]\d{{4}}|{MONTH_NAME_PATTERN} \d\d?,? \d{{4}}"
)
TWO_DIGIT_YEAR_PATTERN = (
    rf"\d\d?/\d\d?/\d\d|[0-3]\d\.[01]\d\.\d\d|\d\d?[- ]{MONTH_NAME_PATTERN}[- ]\d\d"
)
TIME_OF_DAY_PATTERN = (
    r"(?:(?:T|,? +)(?P<clock>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<meridiem>(?i:[ap]m))?"
    r" ?(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?"
)
DATETIME_PATTERN = (
    f"(?P<day>{YEAR_FIRST_DATE_PATTERN}|{AMBIGUOUS_DATE_PATTERN}|{DOTTED_DATE_PATTERN}"
    f"|{NAMED_MONTH_DATE_PATTERN}){TIME_OF_DAY_PATTERN}"
)
# These apply after each run of separators in the date has been replaced by one space.
NAMED_MONTH_FORMATS = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]

# Combines the groups of DATETIME_PATTERN into a timestamp, in UTC if there is an offset.
PARSE_DATETIME_SQL = r"""
SELECT try_strptime(
        regexp_replace(day, '[-/., ]+', ' ', 'g'), $formats
    ) + coalesce(try_cast(replace(nullif(clock, ''), ',', '.') AS INTERVAL), INTERVAL 0 HOUR)
    + to_hours(
        CASE WHEN meridiem = '' THEN 0
        ELSE hour % 12 - hour + if(meridiem ILIKE 'pm', 12, 0) END)
    - to_minutes(if(zone LIKE '-%', -1, 1) * (
        60 * coalesce(try_cast(zone[2:3] AS INT), 0)
        + coalesce(try_cast(replace(zone, ':', '')[4:5] AS INT), 0)))
FROM (SELECT *, try_cast(split_part(clock, ':', 1) AS INT) AS hour FROM input_rows)
"""
VALID_TIME_OF_DAY_PATTERN = r"|(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d.*)?|24:00(?::00)?"
_ISO_SAMPLE_SIZE = 20
DIGIT_COUNT_BY_DIRECTIVE = {"%Y": 4, "%y": 2, "%m": 2, "%d": 2, "%H": 2, "%M": 2, "%S": 2, "%j": 3}


@dataclass(frozen=True)
class _ParseResult:
    """Hold what one format, or the built-in patterns, made of a column's values."""

    timestamps: pa.Array  # null where a value was not parsed
    has_time_of_day: bool
    has_zone: pa.Array  # for each value


def parse_date_values(
    values: pa.Array, formats: Sequence[str], assume_utc: bool, training_day_first: bool | None
) -> tuple[pa.Array, bool | None]:
    """Parse `values` as dates, timestamps or zoned timestamps.

    Args:
        values: The trimmed strings of one column.
        formats: The strptime formats to try before the built-in patterns.
        assume_utc: Whether times without a zone are UTC when other values have a zone.
        training_day_first: Whether the day came before the month in training, if that is known.

    Returns:
        The parsed values, with null where parsing failed, and whether 03/04/2024 has the day
        first, or None if no value determines the order.
    """
    if not formats:
        if (iso_values := parse_iso_dates(values)) is not None:
            return iso_values, None
        starts_like_date = pc.match_substring_regex(
            values, rf"^(?:\d+[-/. ]|{MONTH_NAME_PATTERN} \d)"
        )
        if not any_true(starts_like_date):
            return pa.nulls(len(values), pa.date32()), None

    results = []
    unparsed = values
    for date_format in formats:
        result = _parse_with_format(unparsed, date_format)
        results.append(result)
        unparsed = pc.if_else(result.timestamps.is_valid(), None, unparsed)
    if unparsed.null_count > values.null_count:
        # A format has fixed the order of day and month, so the other order is not tried.
        is_ambiguous = match_full_pattern(unparsed, f"{AMBIGUOUS_DATE_PATTERN}.*")
        unparsed = pc.if_else(is_ambiguous, None, unparsed)

    day_first = None
    matches_pattern = match_full_pattern(unparsed, DATETIME_PATTERN)
    if any_true(matches_pattern):
        matching_values = pc.if_else(matches_pattern, unparsed, None)
        result, day_first = _parse_with_patterns(matching_values, training_day_first)
        results.append(result)
    if all(result.timestamps.null_count == len(values) for result in results):
        _reject_two_digit_years(values)
        return pa.nulls(len(values), pa.date32()), None
    return _merge_results(values, results, assume_utc), day_first


def parse_iso_dates(values: pa.Array) -> pa.Array | None:
    """Return `values` as dates, timestamps or zoned timestamps if all are ISO 8601, else None."""
    sample = values.drop_null()[:_ISO_SAMPLE_SIZE]  # a cast that fails is slow
    if not len(sample) or not re.match(r"\d+-", sample[0].as_py()):
        return None
    for arrow_type in (pa.date32(), NAIVE_TIMESTAMP_TYPE, ZONED_TIMESTAMP_TYPE):
        if try_cast(sample, arrow_type) is not None:
            parsed = try_cast(values, arrow_type)
            if parsed is not None:
                return parsed
    return None


def _merge_results(values: pa.Array, results: list[_ParseResult], assume_utc: bool) -> pa.Array:
    """Return the first result for each of `values`, in the narrowest type that holds them all."""
    timestamps = pc.coalesce(*(result.timestamps for result in results))
    has_zone = reduce(pc.or_, (result.has_zone for result in results))
    if not any_true(has_zone):
        has_time_of_day = any(result.has_time_of_day for result in results)
        return timestamps if has_time_of_day else timestamps.cast(pa.date32())
    is_naive = pc.and_not(timestamps.is_valid(), has_zone)
    if any_true(is_naive) and not assume_utc:
        raise ValueParseError(
            get_first_match(values, is_naive),
            f'which has no time zone, while "{get_first_match(values, has_zone)}" has one. To read '
            "times without a zone as UTC, declare the column as zoned timestamp under `types`.",
        )
    return timestamps.cast(ZONED_TIMESTAMP_TYPE)


def _parse_with_format(values: pa.Array, date_format: str) -> _ParseResult:
    if re.fullmatch(f"({'|'.join(DIGIT_COUNT_BY_DIRECTIVE)})+", date_format):
        values = _pad_digit_dates(values, date_format)
    if "%Y" in date_format:  # strptime would parse "24" as the year 24
        values = pc.if_else(pc.match_substring_regex(values, r"\d{4}"), values, None)
    query = "SELECT try_strptime(value, $formats)::TIMESTAMP FROM input_rows"
    try:
        timestamps = _run_parse_query(query, pa.table({"value": values}), [date_format])
    except duckdb.InvalidInputException as error:
        reason = str(error).rpartition(": ")[2]
        message = f'date_format "{date_format}" is not a strptime format: {reason}'
        raise SpecError(message, token=date_format) from None
    is_parsed = timestamps.is_valid()
    has_time_directive = re.search("%-?[HIMSTXc]", date_format) is not None
    return _ParseResult(
        timestamps,
        has_time_of_day=has_time_directive and any_true(is_parsed),
        has_zone=pc.and_(is_parsed, "%z" in date_format),
    )


def _pad_digit_dates(values: pa.Array, date_format: str) -> pa.Array:
    """Zero-pad `values` to the width of an all-digit `date_format`. Other values become null.

    050101 that was saved as a number is 50101, which strptime would parse as 50-10-1.
    """
    directives = re.findall("%.", date_format)
    width = sum(DIGIT_COUNT_BY_DIRECTIVE[directive] for directive in directives)
    max_lost_zeros = 3 if directives[0] == "%y" else 1  # 000101 becomes 101
    has_valid_length = match_full_pattern(values, rf"\d{{{width - max_lost_zeros},{width}}}")
    return pc.utf8_lpad(pc.if_else(has_valid_length, values, None), width, "0")


def _parse_with_patterns(
    values: pa.Array, training_day_first: bool | None
) -> tuple[_ParseResult, bool | None]:
    """Parse `values`, which match `DATETIME_PATTERN`. Also return whether the day comes first."""
    groups = pa.Table.from_struct_array(pc.extract_regex(values, f"^{DATETIME_PATTERN}$"))
    time_texts = groups["clock"].combine_chunks()
    zone_texts = groups["zone"].combine_chunks()
    has_valid_time = match_full_pattern(time_texts, VALID_TIME_OF_DAY_PATTERN)
    date_texts = pc.if_else(has_valid_time, groups["day"].combine_chunks(), None)

    def parse_matching_dates(pattern: str, formats: list[str]) -> pa.Array:
        matching_dates = pc.if_else(match_full_pattern(date_texts, pattern), date_texts, None)
        if matching_dates.null_count == len(matching_dates):
            return pa.nulls(len(matching_dates), NAIVE_TIMESTAMP_TYPE)
        input_rows = groups.set_column(0, "day", matching_dates)
        return _run_parse_query(PARSE_DATETIME_SQL, input_rows, formats)

    as_day_first = parse_matching_dates(AMBIGUOUS_DATE_PATTERN, ["%d %m %Y"])
    as_month_first = parse_matching_dates(AMBIGUOUS_DATE_PATTERN, ["%m %d %Y"])
    day_first = _infer_day_first(values, as_day_first, as_month_first, training_day_first)
    timestamps = pc.coalesce(
        as_month_first if day_first is False else as_day_first,
        parse_matching_dates(YEAR_FIRST_DATE_PATTERN, ["%Y %m %d"]),
        parse_matching_dates(DOTTED_DATE_PATTERN, ["%d %m %Y"]),
        parse_matching_dates(NAMED_MONTH_DATE_PATTERN, NAMED_MONTH_FORMATS),
    )
    result = _ParseResult(
        timestamps,
        has_time_of_day=any_true(pc.not_equal(time_texts, "")),
        has_zone=pc.not_equal(zone_texts, "").fill_null(False),
    )
    return result, day_first


def _infer_day_first(
    values: pa.Array,
    as_day_first: pa.Array,
    as_month_first: pa.Array,
    training_day_first: bool | None,
) -> bool | None:
    """Return whether `values` have the day first, or None if both orders give the same result."""
    if as_day_first.equals(as_month_first):
        return None
    is_different = pc.not_equal(as_day_first, as_month_first)
    if as_day_first.null_count == as_month_first.null_count:
        if training_day_first is not None:
            return training_day_first
        reason = "and its values do not determine whether the day or the month comes first"
    else:
        day_first = bool(as_day_first.null_count < as_month_first.null_count)
        if training_day_first in (None, day_first) or not any_true(is_different):
            return day_first
        training_field = "day" if training_day_first else "month"
        current_field = "day" if day_first else "month"
        reason = (
            f"but the {training_field} came first in training, and the {current_field} in other "
            "values here"
        )
    is_example = is_different if any_true(is_different) else as_day_first.is_valid()
    raise _make_date_order_error(get_first_match(values, is_example), reason)


def _make_date_order_error(value: str, reason: str) -> ValueParseError:
    separator = "/" if "/" in value else "-"
    time_format = _infer_time_format(value)
    day_first_format = separator.join(["%d", "%m", "%Y"]) + time_format
    month_first_format = separator.join(["%m", "%d", "%Y"]) + time_format
    return ValueParseError(
        value, f'{reason}. Set `date_format` to "{day_first_format}" or "{month_first_format}".'
    )


def _infer_time_format(value: str) -> str:
    """Return the strptime format of the time of day in `value`, with a leading space, or ""."""
    if ":" not in value:
        return ""
    minutes_and_seconds = "%M" if value.count(":") == 1 else "%M:%S"
    if value.upper().endswith("M"):
        return f" %I:{minutes_and_seconds} %p"
    return f" %H:{minutes_and_seconds}"


def _reject_two_digit_years(values: pa.Array) -> None:
    is_match = match_full_pattern(values, f"(?:{TWO_DIGIT_YEAR_PATTERN}){TIME_OF_DAY_PATTERN}")
    if any_true(is_match) and all_true(is_match):
        raise ValueParseError(
            get_first_match(values, is_match),
            "which looks like a date with a two-digit year. Set `date_format`, such as "
            '"%d/%m/%y", or declare the column as text under `types`.',
        )


def _run_parse_query(query: str, input_rows: pa.Table, formats: list[str]) -> pa.Array:
    with connect_for_reading(input_rows.nbytes) as connection:
        connection.register("input_rows", input_rows)
        result = connection.sql(query, params={"formats": formats}).to_arrow_table()
    return result.column(0).combine_chunks()
