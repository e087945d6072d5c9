"""Replace the tokens and numbers that denote a missing value with null."""

import pyarrow as pa
import pyarrow.compute as pc

from foldloom.readers.parsing_utils import all_true, match_full_pattern
from foldloom.spec.read_options import ReadOptions

MISSING_TOKENS = ("\\N", "NULL", "null", "N/A", "n/a", "NaN", "nan", "#N/A")
# In a text column these may be real categories: NA is Namibia, North America and sodium.
NON_TEXT_MISSING_TOKENS = ("NA", "None", "NaT", "<NA>", "?")


def clean_text(values: pa.Array, options: ReadOptions, is_text: bool) -> pa.Array:
    """Return `values` trimmed and in Unicode form NFC, with null for each missing-value token.

    The tokens are `options.missing`, or else defaults that depend on whether the column `is_text`.
    """
    values = pc.utf8_trim_whitespace(values)
    if not all_true(pc.string_is_ascii(values)):
        values = pc.utf8_normalize(values, "NFC")  # macOS writes decomposed accents
    tokens = options.missing
    if tokens is None:
        tokens = MISSING_TOKENS if is_text else MISSING_TOKENS + NON_TEXT_MISSING_TOKENS
    is_missing = pc.is_in(values, pa.array(["", *tokens]))
    return pc.if_else(is_missing, pa.scalar(None, values.type), values)


def mask_missing_numbers(column: pa.ChunkedArray, options: ReadOptions) -> pa.ChunkedArray:
    """Return the numeric `column` with null for each number that `options.missing` lists."""
    if not options.missing:
        return column
    tokens = pa.array(options.missing, pa.string())
    sentinels = tokens.filter(match_full_pattern(tokens, r"-?\d+(?:\.\d+)?")).cast(pa.float64())
    is_missing = pc.is_in(column.cast(pa.float64(), safe=False), sentinels)
    return pc.if_else(is_missing, None, column)
