"""Convert Arrow columns to numbers, categories and boolean masks."""

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.errors import DataError
from foldloom.utils.arrays import Array

ArrowColumn: TypeAlias = pa.Array | pa.ChunkedArray

MICROSECONDS_PER_DAY = 86_400_000_000
_MICROSECONDS_PER_HOUR = 3.6e9
_NANOSECONDS_PER_DAY = 864e11
_DAYS_PER_MONTH = 30.4375
_INTERACTION_SEPARATOR = " & "


class ValueCounts(NamedTuple):
    """Holds the distinct non-null values of a column, and the number of rows of each."""

    values: pa.Array
    counts: Array


def is_text(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a string or dictionary type."""
    types = pa.types
    return bool(
        types.is_string(data_type)
        or types.is_large_string(data_type)
        or types.is_dictionary(data_type)
    )


def is_number(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is an integer or floating-point type."""
    return bool(pa.types.is_integer(data_type) or pa.types.is_floating(data_type))


def is_temporal(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a date or timestamp type."""
    return bool(pa.types.is_date(data_type) or pa.types.is_timestamp(data_type))


def decode_dictionary(values: ArrowColumn) -> ArrowColumn:
    """Return `values` as plain strings if they are text, otherwise unchanged."""
    return values.cast(pa.string()) if is_text(values.type) else values


def format_example_value(values: ArrowColumn) -> str:
    """Return the first non-null of `values` in quotes, for an error message."""
    non_null = values.drop_null()
    return f'"{non_null[0].as_py()}"' if len(non_null) else "no value"


def as_numbers(values: ArrowColumn, name: str) -> Array:
    """Return `values` as floats, with NaN for null. `name` is the column in error messages.

    Dates and timestamps become days since 1970, intervals days, and times of day hours.
    """
    data_type = values.type
    if values.null_count == len(values):
        return np.full(len(values), np.nan)
    if is_text(data_type):
        example = format_example_value(values)
        message = f'"{name}" holds text, such as {example}, where numbers are needed.'
        raise DataError(message, token=name)
    if is_temporal(data_type):
        return to_microseconds(values) / MICROSECONDS_PER_DAY
    if pa.types.is_interval(data_type):
        days = [
            None if interval is None else _convert_to_days(interval)
            for interval in values.to_pylist()
        ]
        return np.array(days, dtype=float)
    if pa.types.is_time(data_type):
        return (
            as_numbers(values.cast(pa.time64("us")).cast(pa.int64()), name) / _MICROSECONDS_PER_HOUR
        )
    return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def to_microseconds(timestamps: ArrowColumn) -> Array:
    """Return `timestamps` as microseconds since 1970, in floats, which are exact until 2255."""
    zone = getattr(timestamps.type, "tz", None)
    return as_numbers(timestamps.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64()), "")


def as_condition(values: ArrowColumn, name: str) -> Array:
    """Return boolean `values` as a mask in which null is false. `name` is for error messages."""
    if not pa.types.is_boolean(values.type):
        message = (
            f'"{name}" must be true or false in each row, but gives {format_example_value(values)}.'
        )
        raise DataError(message, token=name)
    return np.asarray(values.fill_null(False).to_numpy(zero_copy_only=False))


def as_text(values: ArrowColumn) -> ArrowColumn:
    """Return `values` as category names. 3 and 3.0 give the same name."""
    text = values.cast(pa.string())
    if not pa.types.is_floating(values.type):
        return text
    is_integral = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
    integers = pc.if_else(is_integral, values, None).cast(pa.int64(), safe=False)
    return pc.if_else(is_integral, integers.cast(pa.string()), text)


def combine_categories(columns: Sequence[ArrowColumn]) -> ArrowColumn:
    """Return a column with one category for each combination of values in `columns`."""
    if len(columns) == 1:
        return columns[0]
    texts = [as_text(column) for column in columns]
    return pc.binary_join_element_wise(*texts, _INTERACTION_SEPARATOR, null_handling="replace")


def factorize_column(values: ArrowColumn) -> tuple[Array, pa.Array]:
    """Return each row's index among the unique `values` (-1 for null), and the unique values."""
    if not len(values) and not pa.types.is_dictionary(values.type):
        values = pa.array([], values.type)  # pyarrow cannot combine zero chunks of encoded times
    encoded = values if pa.types.is_dictionary(values.type) else pc.dictionary_encode(values)
    encoded = to_single_chunk(encoded)
    return to_codes(encoded.indices), encoded.dictionary


def to_single_chunk(values: ArrowColumn) -> pa.Array:
    """Return `values` as one array, which is a copy only if they have several chunks."""
    if not isinstance(values, pa.ChunkedArray):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def to_codes(indices: ArrowColumn) -> Array:
    """Return `indices` as 32-bit integers, with -1 for null."""
    indices = indices.cast(pa.int32())
    return np.asarray((indices.fill_null(-1) if indices.null_count else indices).to_numpy())


def to_nullable_array(values: Array) -> pa.Array:
    """Return the floats `values` with null for NaN, ten times as fast as `pa.array` does."""
    values = np.ascontiguousarray(values)
    validity = np.packbits(~np.isnan(values), bitorder="little")
    buffers = [pa.py_buffer(validity), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def get_categories(values: ArrowColumn) -> list[str]:
    """Return the categories in `values` in natural order: "site 2" before "site 10"."""
    codes, unique_values = factorize_column(values)
    occurring = unique_values.filter(
        np.bincount(codes + 1, minlength=len(unique_values) + 1)[1:] > 0
    )
    if not is_text(occurring.type):
        return list(dict.fromkeys(as_text(occurring.sort()).to_pylist()))
    return sorted(occurring.to_pylist(), key=lambda text: (_pad_digits(text), text))


def count_values(values: ArrowColumn, mask: Array | None = None) -> ValueCounts:
    """Count each of `values`, in the rows where `mask` is true or in all."""
    codes, unique_values = factorize_column(values)
    codes = codes if mask is None else codes[mask]
    counts = np.bincount(codes + 1, minlength=len(unique_values) + 1)[1:]
    return ValueCounts(unique_values.filter(counts > 0), counts[counts > 0])


def merge_value_counts(parts: Sequence[ValueCounts]) -> ValueCounts:
    """Return the total counts of the values in `parts`."""
    codes, unique_values = factorize_column(pa.concat_arrays([part.values for part in parts]))
    counts = np.bincount(codes, np.concatenate([part.counts for part in parts]))
    return ValueCounts(unique_values, counts.astype(np.int64))


def get_frequent_categories(
    values: ArrowColumn | ValueCounts, max_categories: int | None, min_count: int = 1
) -> list[str]:
    """Return the most frequent categories of `values`, in the order of `get_categories`.

    There are at most `max_categories`, and each occurs in at least `min_count` rows.
    """
    unique_values, row_counts = values if isinstance(values, ValueCounts) else count_values(values)
    categories = get_categories(unique_values)
    counts = np.bincount(
        encode_categories(unique_values, categories) + 1, row_counts, len(categories) + 1
    )[1:]
    top_codes = np.sort(np.argsort(-counts, kind="stable")[:max_categories])
    return [categories[code] for code in top_codes if counts[code] >= min_count]


def encode_categories(values: ArrowColumn, categories: Sequence[str] | pa.Array) -> Array:
    """Return the index in `categories` of each of `values`, or -1 if it is null or unseen."""
    codes, unique_values = factorize_column(values)
    category_array = (
        categories if isinstance(categories, pa.Array) else pa.array(categories, pa.string())
    )
    indices = pc.index_in(as_text(unique_values), category_array).fill_null(-1).to_numpy()
    return np.asarray(np.append(indices, np.int32(-1))[codes])


def _convert_to_days(interval: pa.MonthDayNano) -> float:
    whole_days = interval.months * _DAYS_PER_MONTH + interval.days
    return float(whole_days + interval.nanoseconds / _NANOSECONDS_PER_DAY)


def _pad_digits(text: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].rjust(20, "0"), text)
