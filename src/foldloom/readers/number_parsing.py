"""Parse numbers from strings, with either decimal mark and optional thousands separators."""

import pyarrow as pa
import pyarrow.compute as pc

from foldloom.readers.column_schema import DecimalMark, NumberFormat
from foldloom.readers.decimal_marks import (
    OPPOSITE_MARK,
    SIGN_PATTERN,
    DecimalMarkEvidence,
    build_number_pattern,
    get_thousands_separators,
    infer_decimal_mark,
)
from foldloom.readers.parsing_utils import all_match, all_true, any_true, match_full_pattern
from foldloom.readers.types import try_cast
from foldloom.readers.units import PERCENT, find_common_unit, strip_units
from foldloom.spec.read_options import ReadOptions

INTEGER_PATTERN = rf"{SIGN_PATTERN}\d+"


def parse_number_values(
    values: pa.Array,
    options: ReadOptions,
    evidence: DecimalMarkEvidence,
    training_format: NumberFormat | None,
) -> tuple[pa.Array, NumberFormat]:
    """Return `values` as int64 or float64, with null for each non-number, and their format.

    Args:
        values: The trimmed strings of one column.
        options: The read settings, of which `decimal` and `thousands` apply.
        evidence: What the rest of the table indicates about the decimal mark.
        training_format: The column's format in training. None during training.
    """
    if all_true(pc.ascii_is_decimal(values)):
        integers = try_cast(values, pa.int64())
        if integers is not None:
            return integers, NumberFormat()

    unitless = strip_units(values, training_format)
    declared_mark = options.decimal or OPPOSITE_MARK.get(options.thousands or "")
    candidate_marks = [declared_mark] if declared_mark else [".", ","]
    matches_by_mark = {
        mark: match_full_pattern(unitless.texts, build_number_pattern(mark, options.thousands))
        for mark in candidate_marks
    }
    decimal_mark = declared_mark or infer_decimal_mark(
        unitless.texts, matches_by_mark, evidence, training_format
    )
    texts = pc.if_else(matches_by_mark[decimal_mark or "."], unitless.texts, None)
    is_grouped = decimal_mark is not None and any_true(
        pc.match_substring(texts, OPPOSITE_MARK[decimal_mark])
    )
    texts = _normalize_notation(texts, decimal_mark or ".")
    numbers = _cast_to_numbers(texts)

    unit = None
    if unitless.units is not None and numbers.null_count == values.null_count:
        unit = find_common_unit(values, numbers, unitless.units, training_format)
    if unit == PERCENT:
        numbers = _convert_percentages(texts, numbers, is_percentage=pc.is_valid(unitless.units))
    return numbers, NumberFormat(
        decimal=decimal_mark, is_grouped=is_grouped, unit=unit, dash_is_zero=unitless.dash_is_zero
    )


def _normalize_notation(texts: pa.Array, decimal_mark: DecimalMark) -> pa.Array:
    """Return `texts` with a decimal point and an ASCII minus, and without thousands separators."""
    nonstandard_character = r"[^-0-9]" if decimal_mark == "," else r"[^-0-9.]"
    if not any_true(pc.match_substring_regex(texts, nonstandard_character)):
        return texts
    separators = get_thousands_separators(decimal_mark, None)
    texts = pc.replace_substring_regex(texts, rf"^\+|[{separators}]", "")
    texts = pc.replace_substring(texts, ",", ".")
    return pc.replace_substring(texts, "\u2212", "-")


def _cast_to_numbers(texts: pa.Array) -> pa.Array:
    if all_match(texts, INTEGER_PATTERN):
        integers = try_cast(texts, pa.int64())
        if integers is not None:
            return integers
    floats = texts.cast(pa.float64())
    if any_true(pc.greater_equal(pc.abs(floats), 2.0**53)):
        # Ids that were saved as "9007199254740993.0" would lose digits as doubles.
        integers = try_cast(pc.replace_substring_regex(texts, r"\.0*$", ""), pa.int64())
        if integers is not None:
            return integers
    return floats


def _convert_percentages(texts: pa.Array, numbers: pa.Array, is_percentage: pa.Array) -> pa.Array:
    """Return `numbers`, which were parsed from `texts`, with each percentage as a fraction."""
    # Appending an exponent gives the same double as "0.637", which 63.7 / 100 may not.
    scaled_texts = pc.replace_substring_regex(texts, r"^([^eE]*)$", r"\1e-2")
    has_exponent = pc.equal(scaled_texts, texts)
    numbers = numbers.cast(pa.float64(), safe=False)
    fractions = pc.if_else(has_exponent, pc.divide(numbers, 100), scaled_texts.cast(pa.float64()))
    return pc.if_else(is_percentage, fractions, numbers)


def is_lossy_as_numbers(values: pa.Array, numbers: pa.Array) -> bool:
    """Return whether parsing `values` as `numbers` loses leading zeros or digits beyond int64."""
    if any_true(pc.match_substring_regex(values, r"^0\d+$")):
        return True
    numeric_values = pc.if_else(numbers.is_valid(), values, None)
    return numbers.type == pa.float64() and all_match(numeric_values, INTEGER_PATTERN)
