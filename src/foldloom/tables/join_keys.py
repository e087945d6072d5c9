"""Matches the rows of two tables by their join keys."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.readers.code_parsing import canonicalize_codes
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import (
    ArrowColumn,
    as_text,
    decode_dictionary,
    factorize_column,
    is_temporal,
    is_text,
    to_codes,
)
from foldloom.utils.cpu import get_cpu_count

_MIN_VALUES_PER_THREAD = 250_000
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def factorize_join_keys(
    left: Sequence[ArrowColumn], right: Sequence[ArrowColumn]
) -> tuple[Array, Array]:
    """Return the code of each row's key in `left` and in `right`, by the keys of `right`.

    A row gets -1 if part of its key is null or, in `left`, if its key is absent from `right`.
    """
    left_codes, right_codes, _ = _factorize_column_pair(left[0], right[0])
    for left_column, right_column in zip(left[1:], right[1:], strict=True):
        left_next, right_next, code_count = _factorize_column_pair(left_column, right_column)
        left_codes, right_codes, _ = _factorize_column_pair(
            _combine_codes(left_codes, left_next, code_count),
            _combine_codes(right_codes, right_next, code_count),
        )
    return left_codes, right_codes


def factorize_rows(columns: Sequence[ArrowColumn]) -> Array:
    """Return codes that are equal for equal rows of `columns`, and -1 for a row with a null."""
    return factorize_join_keys([column.slice(0, 0) for column in columns], columns)[1]


def find_duplicate_row(columns: Sequence[ArrowColumn]) -> int | None:
    """Return the index of the first row of `columns` that has a duplicate, or None."""
    if not _may_have_duplicates(columns):
        return None
    codes = factorize_rows(columns)
    is_duplicate = (codes >= 0) & (np.bincount(codes + 1)[codes + 1] > 1)
    return int(is_duplicate.argmax()) if is_duplicate.any() else None


def match_row_indices(left: Sequence[ArrowColumn], right: Sequence[ArrowColumn]) -> Array:
    """Return, for each row of `left`, the index of the first equal row of `right`, or -1."""
    if len(left) == 1:
        return _find_indices(*cast_to_common_type(*map(decode_dictionary, (left[0], right[0]))))
    left_codes, right_codes = factorize_join_keys(left, right)
    first_indices = np.full(right_codes.max(initial=-1) + 2, -1, np.int32)
    first_indices[right_codes[::-1]] = np.arange(len(right_codes))[::-1]
    first_indices[-1] = -1
    return np.asarray(first_indices[left_codes])


def take_or_null(values: ArrowColumn, row_indices: Array) -> ArrowColumn:
    """Return `values` at `row_indices`, with null for a negative index."""
    is_missing = row_indices < 0
    return values.take(pa.array(row_indices, mask=is_missing if is_missing.any() else None))


def describe_row(names: Sequence[str], columns: Sequence[ArrowColumn], row: int) -> str:
    """Format the row at index `row` of `columns` as `name = "value"` pairs, with `names`."""
    pairs = zip(names, columns, strict=True)
    return ", ".join(f'{name} = "{column[row].as_py()}"' for name, column in pairs)


def _may_have_duplicates(columns: Sequence[ArrowColumn]) -> bool:
    """Return False only if all rows differ. It sorts, which is faster than hashing unique keys."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        if not column.null_count and (pa.types.is_integer(column.type) or is_temporal(column.type)):
            integers = np.asarray(column)
        else:
            integers = factorize_column(decode_dictionary(column))[0]
        hashes *= _HASH_MULTIPLIER
        hashes += integers.astype(np.uint64)
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def _combine_codes(first: Array, second: Array, code_count: int) -> pa.Array:
    return pa.array(first.astype(np.int64) * code_count + second, mask=(first < 0) | (second < 0))


def _factorize_column_pair(left: ArrowColumn, right: ArrowColumn) -> tuple[Array, Array, int]:
    left, right = cast_to_common_type(decode_dictionary(left), decode_dictionary(right))
    right_codes, distinct = factorize_column(right)
    return _find_indices(left, distinct), right_codes, len(distinct)


def _find_indices(values: ArrowColumn, keys: ArrowColumn) -> Array:
    """Return the index of the first of `keys` that equals each of `values`, or -1."""
    if not len(values) or not len(keys):
        return np.full(len(values), -1, np.int32)

    def search_keys(part: ArrowColumn) -> Array:
        return to_codes(pc.index_in(part, keys, skip_nulls=True))

    # Each thread builds a hash table of its own, so it needs far more values than there are keys.
    min_part_size = max(_MIN_VALUES_PER_THREAD, 4 * len(keys))
    if len(values) < 2 * min_part_size:
        return search_keys(values)
    part_size = max(math.ceil(len(values) / get_cpu_count()), min_part_size)
    parts = [values.slice(start, part_size) for start in range(0, len(values), part_size)]
    with ThreadPoolExecutor(len(parts)) as pool:
        return np.concatenate(list(pool.map(search_keys, parts)))


def cast_to_common_type(left: ArrowColumn, right: ArrowColumn) -> tuple[ArrowColumn, ArrowColumn]:
    """Cast `left` and `right` to one type, such as text for an integer and a text column."""
    if left.type == right.type:
        return left, right
    if is_temporal(left.type) and is_temporal(right.type):
        return left.cast(pa.timestamp("us")), right.cast(pa.timestamp("us"))
    if is_text(left.type) == is_text(right.type):
        return as_text(left), as_text(right)
    # Against numbers, "007" and "7.0" both mean 7. `validate_join_keys` rejects ambiguous text.
    return _as_canonical_text(left), _as_canonical_text(right)


def _as_canonical_text(values: ArrowColumn) -> ArrowColumn:
    codes, distinct = factorize_column(values)
    return take_or_null(canonicalize_codes(as_text(distinct)), codes)
