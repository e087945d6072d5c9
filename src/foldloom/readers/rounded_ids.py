"""Detect ids that lost digits in a spreadsheet or in a floating-point type."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from foldloom.readers.parsing_utils import (
    ValueParseError,
    all_match,
    any_true,
    get_first_match,
    match_full_pattern,
)
from foldloom.utils.arrow_columns import ArrowColumn, as_text

SPREADSHEET_DIGITS = 15
ROUNDED_ID_PATTERN = rf"\d{{{SPREADSHEET_DIGITS}}}0+"
EXPORT_AS_TEXT_HINT = "Export the table again with this column as text."
_EXPONENT_NOTATION_PATTERN = r"-?\d(?:[.,](\d+))?([eE])\+(\d+)"
_MIN_ZERO_COUNT = 6  # exact ids have this many trailing zeros in total with probability 1e-6


def reject_exponent_notation(values: pa.Array) -> None:
    """Raise `ValueParseError` if one of the strings `values` is rounded, like 4.00000E+15.

    The exact 1e+05 that R writes for 100000 is accepted.
    """
    values = values.filter(pc.match_substring(values, "+"))
    for value in values.filter(match_full_pattern(values, _EXPONENT_NOTATION_PATTERN)).to_pylist():
        fraction, letter, exponent = re.findall(_EXPONENT_NOTATION_PATTERN, value)[0]
        is_truncated = len(fraction) < int(exponent) and (letter == "E" or int(exponent) > 10)
        if is_truncated or abs(float(value.replace(",", "."))) >= 2**53:
            raise ValueParseError(
                value, f"an id that was rounded to exponent notation. {EXPORT_AS_TEXT_HINT}"
            )


def reject_inexact_floats(values: ArrowColumn) -> None:
    """Raise `ValueParseError` if `values` has floats too large to represent every integer."""
    if values.type not in (pa.float32(), pa.float64()):
        return
    significand_bits = 53 if values.type == pa.float64() else 24
    is_inexact = pc.greater_equal(pc.abs(values), 2.0**significand_bits)
    if any_true(is_inexact):
        raise ValueParseError(
            get_first_match(as_text(values), is_inexact),
            f"a floating-point number beyond 2^{significand_bits}, where ids are rounded. "
            f"{EXPORT_AS_TEXT_HINT}",
        )


def get_long_ids(values: ArrowColumn) -> pa.Array:
    """Return as strings the distinct `values` that have more digits than a spreadsheet stores."""
    if pa.types.is_integer(values.type):
        values = values.filter(pc.greater_equal(values, 10**SPREADSHEET_DIGITS))
    elif pa.types.is_string(values.type):
        values = values.filter(pc.greater(pc.binary_length(values), SPREADSHEET_DIGITS))
        values = values.filter(pc.and_not(pc.ascii_is_decimal(values), pc.starts_with(values, "0")))
    else:
        return pa.array([], pa.string())
    return pc.unique(values).cast(pa.string())


def reject_zeroed_digits(values: ArrowColumn) -> None:
    """Raise `ValueParseError` if all long ids in `values` have only zeros after 15 digits."""
    long_ids = get_long_ids(values)
    if not len(long_ids) or not all_match(long_ids, ROUNDED_ID_PATTERN):
        return
    digit_count = pc.sum(pc.binary_length(long_ids)).as_py()
    zero_count = digit_count - SPREADSHEET_DIGITS * len(long_ids)
    uses_all_digits = match_full_pattern(long_ids, rf"\d{{{SPREADSHEET_DIGITS - 1}}}[1-9]0+")
    if zero_count >= _MIN_ZERO_COUNT and any_true(uses_all_digits):
        raise ValueParseError(
            get_first_match(long_ids, uses_all_digits),
            f"and all its ids end in zeros after {SPREADSHEET_DIGITS} digits, as a spreadsheet "
            f"rounds them. {EXPORT_AS_TEXT_HINT} If the ids are exact, declare their type under "
            "`types`.",
        )
