"""Recognize codes that look like numbers or booleans, and record how they are spelled.

A code is a string such as 007, 1.10 or Y, whose spelling a conversion to a number or a boolean
would lose. `code_restoration` uses the recorded format to undo such a conversion.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.readers.column_schema import CodeFormat
from foldloom.readers.parsing_utils import (
    FALSE_TOKENS,
    TRUE_TOKENS,
    all_match,
    any_match,
    any_true,
    match_full_pattern,
)
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import ArrowColumn, as_text

MAX_LISTED_CODES = 10_000
ZERO_PADDED_PATTERN = r"0\d+"
_MAX_OUTLINE_VALUES = 5_000
_EXPONENT_NOTATION_PATTERN = r"[-+]?\d+(?:\.\d+)?[eE][-+]?\d{1,2}"
_NUMBER_PATTERN = rf"[-+]?\d+(?:\.\d*)?|{_EXPONENT_NOTATION_PATTERN}"
_LONG_CODE_PATTERN = r"\d{12,}"  # a spreadsheet displays these in exponent notation
_CODE_NOTATION_PATTERN = (
    r"^[+(]"  # +7 and (7)
    r"|^-?0\d"  # 007 and 01.5
    r"|^\d+[eE]\d+$"  # 12E3
    r"|\d[-%]$"  # 7- and 7%
)


def canonicalize_codes(texts: pa.Array) -> pa.Array:
    """Return `texts` as they would be after a round trip through a number or a boolean."""
    texts = texts.cast(pa.string())
    has_exponent = match_full_pattern(texts, _EXPONENT_NOTATION_PATTERN)
    if any_true(has_exponent):
        numbers = pc.if_else(has_exponent, texts, None).cast(pa.float64())
        texts = pc.coalesce(as_text(numbers), texts)
    # Remove a plus sign and leading zeros.
    texts = pc.replace_substring_regex(texts, r"^\+?(-?)0*(\d+(?:\.\d*)?)$", r"\1\2")
    # Remove the trailing zeros of the fraction, and the point if no digit remains.
    texts = pc.replace_substring_regex(texts, r"^(-?\d+)(?:\.0*|(\.\d*[1-9])0+)$", r"\1\2")
    is_boolean = match_full_pattern(texts, "(?i:true|false)")
    return pc.if_else(is_boolean, pc.ascii_lower(texts), texts)


def strip_zero_fraction(values: ArrowColumn) -> ArrowColumn:
    """Return `values` with strings such as 7.0 shortened to 7."""
    return pc.replace_substring_regex(values, r"^(-?(?:0|[1-9]\d*))\.0$", r"\1")


def has_numeric_collisions(values: pa.Array) -> bool:
    """Return whether two of `values` spell the same number, other than as 7 and 7.0."""
    if all_match(values, r"[1-9]\d*"):
        return False
    spellings = strip_zero_fraction(values).drop_null().unique()
    return len(canonicalize_codes(spellings).unique()) < len(spellings)


def has_code_format(values: pa.Array) -> bool:
    """Return whether parsing `values` as numbers would lose a spelling, as of +7, 01.5 or 1.10."""
    if not any_true(pc.match_substring_regex(values, r"\D|^0\d")):  # only unpadded integers
        return False
    if any_true(pc.match_substring_regex(values, _CODE_NOTATION_PATTERN)):
        return True
    # Trailing zeros are only formatting if all fractions have one length, as in 50.10 and 14.25.
    fractions = _extract_fraction_digits(values)
    has_trailing_zeros = any_match(fractions, r"\d*[1-9]0+")
    has_fixed_precision = len(pc.utf8_length(fractions).unique()) == 1
    return has_trailing_zeros and not has_fixed_precision


def is_outline_numbering(values: pa.Array) -> bool:
    """Return whether the fractions of `values` count 1, 2, ..., 10, as section numbers do."""
    if len(values) > _MAX_OUTLINE_VALUES or not any_true(pc.ends_with(values, ".10")):
        return False
    fractions = set(_extract_fraction_digits(values).to_pylist()) - {"0"}
    return fractions == {str(number) for number in range(1, len(fractions) + 1)}


def _extract_fraction_digits(values: pa.Array) -> pa.Array:
    matches = pc.extract_regex(values, r"^\d+\.(?P<digits>\d+)$")
    return pc.struct_field(matches, "digits").drop_null()


def infer_code_format(values: pa.Array, is_id: bool) -> CodeFormat:
    """Return the format from which `restore_codes` can restore the spellings of a text column.

    `values` holds the distinct values of the column in training. `is_id` tells whether the column
    is part of a key, a link or a lookup.
    """
    boolean_codes = _find_boolean_codes(values)
    is_numeric = match_full_pattern(values, _NUMBER_PATTERN)
    numeric_codes = values.filter(is_numeric).unique().cast(pa.string())
    if not len(numeric_codes):
        return CodeFormat(codes=tuple(sorted(boolean_codes)))

    has_long_codes = any_match(numeric_codes, _LONG_CODE_PATTERN)
    width = find_padded_width(numeric_codes)
    if width:  # the width describes every code that consists of digits
        numeric_codes = numeric_codes.filter(pc.invert(pc.ascii_is_decimal(numeric_codes)))
    # Unseen ids are common at inference, and without a common width their zeros cannot be
    # restored. All ids are then listed, so that an unseen one can be rejected.
    has_irregular_padding = is_id and any_match(numeric_codes, ZERO_PADDED_PATTERN)
    if not has_irregular_padding:
        numeric_codes = _select_lossy_codes(numeric_codes)

    exceeds_limit = len(numeric_codes) > MAX_LISTED_CODES
    listed_codes = set(boolean_codes)
    if not exceeds_limit:
        listed_codes.update(numeric_codes.to_pylist())
    return CodeFormat(
        width=width,
        codes=tuple(sorted(listed_codes)),
        is_incomplete=exceeds_limit or has_irregular_padding,
        has_long_codes=has_long_codes,
    )


def collect_codes(read_batches: Callable[[], Iterable[ArrowColumn]]) -> pa.Array:
    """Return distinct values with the `infer_code_format` of all that `read_batches` yields.

    Of each kind of code, it retains only enough to tell that there are too many to list.
    """
    tokens = pa.array(TRUE_TOKENS + FALSE_TOKENS)
    codes = pa.array([], pa.string())
    is_complete = True
    for values in read_batches():
        is_code = pc.or_(
            match_full_pattern(values, _NUMBER_PATTERN), pc.is_in(pc.ascii_lower(values), tokens)
        )
        codes = pc.unique(pa.chunked_array([codes, pc.unique(values.filter(is_code))]))
        if len(codes) > 10 * MAX_LISTED_CODES:
            is_complete = False
            # Only digits that start with a zero change, which spares most codes the regexes.
            is_changed = np.array(pc.starts_with(codes, "0"))
            is_decimal = np.asarray(pc.ascii_is_decimal(codes))
            others = codes.filter(~is_decimal)
            is_changed[~is_decimal] = pc.not_equal(others, canonicalize_codes(others))
            is_token = np.asarray(pc.is_in(pc.ascii_lower(codes), tokens))
            kinds = 8 * np.asarray(pc.binary_length(codes)) + 4 * is_token + 2 * is_decimal
            codes = _take_first_of_each_kind(codes, kinds + is_changed, MAX_LISTED_CODES + 1)
    if not is_complete:  # an omitted code, such as 7, may collide with a retained 07
        canonical_codes = canonicalize_codes(codes)
        collisions = canonical_codes.filter(pc.not_equal(codes, canonical_codes))
        for values in read_batches():
            found = pc.unique(values.filter(pc.is_in(values, collisions)))
            codes = pc.unique(pa.chunked_array([codes, found]))
    return codes


def select_colliding_codes(codes: pa.Array) -> pa.Array:
    """Return those of the distinct `codes` that spell the same number as another."""
    canonical_codes = canonicalize_codes(codes)
    counts = pc.value_counts(canonical_codes)
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    return codes.filter(pc.is_in(canonical_codes, repeated))


def sample_digit_codes(values: pa.ChunkedArray) -> pa.Array:
    """Return a few of `values` that have the same `find_padded_width` as all of them."""
    codes = values.filter(pc.ascii_is_decimal(values)).combine_chunks()
    kinds = 2 * np.asarray(pc.binary_length(codes)) + np.asarray(pc.starts_with(codes, "0"))
    return _take_first_of_each_kind(codes, kinds, 1)


def _take_first_of_each_kind(codes: pa.Array, kinds: Array, max_count: int) -> pa.Array:
    order = np.argsort(kinds, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])
    return codes.take(order[ranks < max_count])


def _select_lossy_codes(codes: pa.Array) -> pa.Array:
    """Return the `codes` that canonicalization changes, and those that collide with them."""
    canonical_codes = canonicalize_codes(codes)
    is_changed = pc.not_equal(codes, canonical_codes)
    return codes.filter(pc.is_in(canonical_codes, canonical_codes.filter(is_changed)))


def _find_boolean_codes(values: pa.Array) -> list[str]:
    is_token = pc.is_in(pc.ascii_lower(values), pa.array(TRUE_TOKENS + FALSE_TOKENS))
    tokens = values.filter(is_token).unique().to_pylist()
    return list(get_truth_values(tokens))


def get_truth_values(codes: Sequence[str]) -> dict[str, bool]:
    """Return the truth value of each of `codes` that denotes a boolean.

    A token other than true and false counts only with its opposite: without T, F may be a grade.
    """
    lowercase_codes = {code.lower() for code in codes}
    truth_by_token = {"true": True, "false": False}
    for true_token, false_token in zip(TRUE_TOKENS, FALSE_TOKENS, strict=True):
        if true_token in lowercase_codes and false_token in lowercase_codes:
            truth_by_token[true_token] = True
            truth_by_token[false_token] = False
    return {code: truth_by_token[code.lower()] for code in codes if code.lower() in truth_by_token}


def find_padded_width(values: ArrowColumn) -> int | None:
    """Return the length to which all digit strings in `values` are zero-padded, or None."""
    digit_codes = values.filter(pc.ascii_is_decimal(values))
    padded_codes = digit_codes.filter(match_full_pattern(digit_codes, ZERO_PADDED_PATTERN))
    padded_widths = pc.utf8_length(padded_codes).unique().to_pylist()
    min_width: int | None = pc.min(pc.utf8_length(digit_codes)).as_py()
    return min_width if padded_widths == [min_width] else None
