"""Define the seven column types, and convert other Arrow types to them."""

import uuid
from datetime import date, datetime

import pyarrow as pa
import pyarrow.compute as pc

from foldloom.spec.read_options import ColumnType
from foldloom.utils.arrow_columns import as_text

ARROW_TYPES: dict[ColumnType, pa.DataType] = {
    "integer": pa.int64(),
    "number": pa.float64(),
    "text": pa.string(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "zoned timestamp": pa.timestamp("us", tz="UTC"),
}
TYPE_NAMES: dict[pa.DataType, ColumnType] = {
    arrow_type: name for name, arrow_type in ARROW_TYPES.items()
}
NUMERIC_COLUMN_TYPES = ("integer", "number")
TEMPORAL_COLUMN_TYPES = ("date", "timestamp", "zoned timestamp")

# Small enough that a chunk of strings stays below Arrow's limit of 2 GB.
CHUNK_ROWS = 250_000
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def normalize_column_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` in one of the seven types. Nested and binary columns are unchanged."""
    arrow_type = column.type
    if pa.types.is_floating(arrow_type):
        column = column.cast(pa.float64())
        is_nan = pc.is_nan(column)
        return pc.if_else(is_nan, None, column) if pc.any(is_nan).as_py() else column
    if pa.types.is_timestamp(arrow_type):
        target_type = ARROW_TYPES["zoned timestamp" if arrow_type.tz else "timestamp"]
        return _clamp_dates(column).cast(target_type, safe=False)
    if pa.types.is_date(arrow_type):
        return _clamp_dates(column).cast(pa.date32(), safe=False)
    if arrow_type in TYPE_NAMES:
        return column
    if pa.types.is_dictionary(arrow_type):
        decoded_chunks = [chunk.dictionary.take(chunk.indices) for chunk in column.chunks]
        return normalize_column_type(pa.chunked_array(decoded_chunks, arrow_type.value_type))
    is_decimal = pa.types.is_decimal(arrow_type)
    if pa.types.is_integer(arrow_type) or (is_decimal and arrow_type.scale == 0):
        integers = try_cast(column, pa.int64())
        return column.cast(pa.string()) if integers is None else integers
    if is_decimal:
        # Casting through a string gives the same double as reading a CSV file would.
        return column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_duration(arrow_type):
        if arrow_type.unit == "ns":
            column = column.cast(pa.duration("us"), safe=False)
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, float(_TICKS_PER_SECOND[column.type.unit]))
    if pa.types.is_time(arrow_type):
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+$", "")
    if arrow_type in (pa.large_string(), pa.string_view(), pa.null()):
        return as_string(column)
    if arrow_type == pa.uuid():
        texts = [
            str(value) if isinstance(value, uuid.UUID) else None for value in column.to_pylist()
        ]
        return pa.chunked_array([texts], pa.string())
    return column


def _clamp_dates(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Limit dates or timestamps to the years 1 to 9999.

    Sentinels such as `infinity` or the largest integer would overflow in a cast to microseconds.
    """
    arrow_type = column.type
    if getattr(arrow_type, "unit", None) == "ns":  # spans only the years 1677 to 2262
        return column
    python_type = date if pa.types.is_date(arrow_type) else datetime
    storage_type = pa.int32() if arrow_type == pa.date32() else pa.int64()
    bounds = pa.array([python_type.min, python_type.max], arrow_type)
    min_ticks, max_ticks = bounds.cast(storage_type)
    ticks = column.cast(storage_type)
    first, last = pc.min_max(ticks).as_py().values()
    if first is None or min_ticks.as_py() <= first <= last <= max_ticks.as_py():
        return column
    ticks = pc.max_element_wise(ticks, min_ticks, skip_nulls=False)
    return pc.min_element_wise(ticks, max_ticks, skip_nulls=False).cast(arrow_type)


def as_string(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` as strings. Integral floats lose their ".0", because they may be codes."""
    if column.type == pa.float64():
        return as_text(column)
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring(column.cast(pa.string()), ".000000", "")
    if len(column) > CHUNK_ROWS and column.type != pa.string():
        slices = [column.slice(start, CHUNK_ROWS) for start in range(0, len(column), CHUNK_ROWS)]
        column = pa.chunked_array([pa.concat_arrays(rows.chunks) for rows in slices])
    return column.cast(pa.string())


def format_float(value: float) -> str:
    """Return `value` as a string, without ".0" if it is integral.

    From 2^53 on, use exponent notation, because plain digits would be read as an exact id.
    """
    if not value.is_integer():
        return str(value)
    return str(int(value)) if abs(value) < 2**53 else f"{value:.16E}"


def try_cast(values: pa.Array | pa.ChunkedArray, arrow_type: pa.DataType) -> pa.Array | None:
    """Return `values` cast to `arrow_type`, or None if a value cannot be cast without loss."""
    try:
        return values.cast(arrow_type)
    except pa.ArrowInvalid:
        return None
