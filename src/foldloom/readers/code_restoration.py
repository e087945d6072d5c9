"""Restore the spelling of codes that were converted to numbers or booleans, such as 007 to 7."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from foldloom.readers.code_parsing import (
    ZERO_PADDED_PATTERN,
    canonicalize_codes,
    find_padded_width,
    get_truth_values,
    sample_digit_codes,
    strip_zero_fraction,
)
from foldloom.readers.column_schema import CodeFormat
from foldloom.readers.parsing_utils import (
    ValueParseError,
    any_match,
    any_true,
    get_first_match,
    match_full_pattern,
)
from foldloom.readers.spilled_table import SourceColumn, iterate_values
from foldloom.utils.arrow_columns import ArrowColumn

# The notations in which pandas and spreadsheets write a number or a boolean.
_CONVERTED_VALUE_PATTERN = (
    r"-?(?:0|[1-9]\d*)(?:\.0|\.\d*[1-9])?"  # 7, 7.0 and 7.25
    r"|\d(?:\.\d+)?[eE]\+\d\d"  # 1.20E+04
    r"|(?i:true|false)"
)


def find_lost_padding_width(columns: Sequence[SourceColumn]) -> int | None:
    """Return the width of the codes, if some files lost their zeros and all others share it.

    `columns` holds the same column from each file of a table.
    """
    padded_columns = [
        column
        for column in columns
        if column.type == pa.string() and any(map(_has_zero_padding, iterate_values(column)))
    ]
    if len(padded_columns) in (0, len(columns)):
        return None
    width, *other_widths = {
        find_padded_width(pa.concat_arrays([*map(sample_digit_codes, iterate_values(column))]))
        for column in padded_columns
    }
    return None if other_widths else width


def restore_padding_width(values: pa.ChunkedArray, width: int) -> pa.ChunkedArray:
    """Return `values` with each integer zero-padded to `width`."""
    return _pad_codes(strip_zero_fraction(values), width)


def _has_zero_padding(column: pa.ChunkedArray) -> bool:
    # Filtering by the prefix first avoids running the regex on every row.
    return any_match(column.filter(pc.starts_with(column, "0")), ZERO_PADDED_PATTERN)


def _pad_codes(values: ArrowColumn, width: int) -> ArrowColumn:
    is_unpadded_integer = match_full_pattern(values, r"0|[1-9]\d*")
    return pc.if_else(is_unpadded_integer, pc.utf8_lpad(values, width, "0"), values)


def restore_codes(
    values: pa.Array, training_format: CodeFormat, was_text: bool, is_id: bool
) -> pa.Array:
    """Return `values` with each number or boolean spelled as its code was in training.

    Args:
        values: The distinct values of a column at inference, as strings.
        training_format: The spellings that `infer_code_format` recorded.
        was_text: Whether `values` were stored as strings. If not, a value that equals a training
            code may still have been converted from another code.
        is_id: Whether distinct values must remain distinct.

    Raises:
        ValueParseError: If the spelling of a value cannot be determined, or two ids would merge.
    """
    texts = values.cast(pa.string())
    is_converted = match_full_pattern(texts, _CONVERTED_VALUE_PATTERN)
    if was_text:
        is_training_code = pc.is_in(texts, pa.array(training_format.codes, pa.string()))
        is_converted = pc.and_not(is_converted, is_training_code)
    if not any_true(is_converted):
        return values
    converted = pc.if_else(is_converted, texts, None)

    listed_codes = _look_up_codes(converted, training_format.codes)
    if training_format.is_incomplete and not was_text:
        _reject_unlisted_codes(converted, listed_codes)
    formatted_codes = _apply_code_format(converted, training_format)
    restored = pc.coalesce(listed_codes, formatted_codes, texts)
    if is_id:
        _reject_merged_ids(texts, restored)
    return restored.cast(values.type)


def _look_up_codes(converted: pa.Array, codes: Sequence[str]) -> pa.Array:
    """Return the one of `codes` from which each of `converted` derives, or null if none fits."""
    codes_by_value = _group_codes_by_canonical_value(codes)
    code_groups = list(codes_by_value.values())
    canonical_values = pa.array(list(codes_by_value), pa.string())
    group_indices = pc.index_in(canonicalize_codes(converted), canonical_values)
    for index in group_indices.drop_null().unique().to_pylist():
        group = code_groups[index]
        if len(group) > 1:
            raise ValueParseError(
                get_first_match(converted, pc.equal(group_indices, index)),
                f'which matches both "{group[0]}" and "{group[1]}" of the training data. '
                "Pass the column as text, spelled as in training.",
            )
    return pa.array([group[0] for group in code_groups], pa.string()).take(group_indices)


def _group_codes_by_canonical_value(codes: Sequence[str]) -> dict[str, list[str]]:
    """Map each value that a conversion can produce to the `codes` that produce it."""
    codes_by_truth_value = defaultdict(list)
    for code, is_true in get_truth_values(codes).items():
        spellings = ("true", "1") if is_true else ("false", "0")
        for spelling in spellings:
            codes_by_truth_value[spelling].append(code)
    codes_by_number = defaultdict(list)
    canonical_codes = canonicalize_codes(pa.array(codes, pa.string())).to_pylist()
    for code, canonical_code in zip(codes, canonical_codes, strict=True):
        codes_by_number[canonical_code].append(code)
    # The value 1 matches a code such as 01 in preference to a code such as Y.
    return codes_by_truth_value | codes_by_number


def _apply_code_format(converted: pa.Array, training_format: CodeFormat) -> pa.Array:
    """Return `converted` in the general format of training, for codes that are not listed."""
    if not any(code.endswith(".0") for code in training_format.codes):
        converted = strip_zero_fraction(converted)
    if training_format.width:
        converted = _pad_codes(converted, training_format.width)
    return converted


def _reject_unlisted_codes(converted: pa.Array, listed_codes: pa.Array) -> None:
    is_unlisted = pc.and_(converted.is_valid(), listed_codes.is_null())
    if any_true(is_unlisted):
        raise ValueParseError(
            get_first_match(converted, is_unlisted),
            "a number, but in training it held codes with leading zeros and of several lengths. "
            "Pass the column as text.",
        )


def _reject_merged_ids(texts: pa.Array, restored: pa.Array) -> None:
    """Raise `ValueParseError` if restoring an id of `texts` turned it into another of `texts`."""
    is_changed = pc.not_equal(strip_zero_fraction(restored), strip_zero_fraction(texts))
    is_merged = pc.and_(is_changed, pc.is_in(restored, texts))
    if any_true(is_merged):
        raise ValueParseError(
            get_first_match(texts, is_merged),
            f'and also "{get_first_match(restored, is_merged)}", the spelling of that number in '
            "training. Use one spelling for each id.",
        )
