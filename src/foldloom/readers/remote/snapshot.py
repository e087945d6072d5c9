"""Write the result of a query as a Parquet file whose bytes depend only on its rows.

A column's type is known only after its last value, because SQLite types values and not columns.
The rows are therefore spooled as strings. DuckDB then casts and sorts them, on disk if necessary.
"""

import json
import logging
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.readers.column_names import reject_duplicate_column_names
from foldloom.readers.types import ARROW_TYPES
from foldloom.spec.read_options import ColumnType

log = logging.getLogger("foldloom")

BATCH_ROWS = 50_000
_SQL_TYPES: dict[ColumnType, str] = {
    "integer": "BIGINT",
    "number": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
    "zoned timestamp": "TIMESTAMP",  # already in UTC
}
ObservedTypes = set[ColumnType | None]  # None for null and for the empty string


def write_snapshot(
    column_names: list[str],
    batches: Iterable[Sequence[Sequence[Any]]],
    table_name: str,
    output_directory: Path,
    *,
    keep_order: bool,
) -> Path:
    """Write the result of a query to a Parquet file, and return its path.

    Args:
        column_names: The columns of the result.
        batches: Batches of rows of Python values.
        table_name: The name to use in warnings.
        output_directory: The directory for the file and for temporary files.
        keep_order: Whether to preserve the row order. If false, sort by all columns.
    """
    reject_duplicate_column_names(column_names, "the query")
    spool_path = output_directory / "text.parquet"
    snapshot_path = output_directory / "table.parquet"
    observed_types = _spool_as_strings(batches, len(column_names), spool_path)
    column_types = {
        name: _resolve_common_type(types, name, table_name)
        for name, types in zip(column_names, observed_types, strict=True)
    }
    schema = pa.schema(
        (name, ARROW_TYPES[column_type]) for name, column_type in column_types.items()
    )
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "memory_limit": "2GB",
        "temp_directory": str(output_directory / "spill"),
    }
    with (
        duckdb.connect(config=config) as connection,
        pq.ParquetFile(spool_path) as spool,
        pq.ParquetWriter(snapshot_path, schema, compression="lz4") as writer,
    ):
        spool_reader = pa.RecordBatchReader.from_batches(spool.schema_arrow, spool.iter_batches())
        connection.register("spool", spool_reader)
        typed_rows = connection.sql(_build_cast_query(column_types.values(), keep_order))
        for batch in typed_rows.to_arrow_reader(BATCH_ROWS):
            writer.write_batch(batch.rename_columns(column_names).cast(schema))
    spool_path.unlink()
    return snapshot_path


def _build_cast_query(column_types: Iterable[ColumnType], keep_order: bool) -> str:
    expressions = []
    for index, column_type in enumerate(column_types):
        if column_type == "text":
            expressions.append(f"c{index}")
        else:
            expressions.append(f"CAST(nullif(c{index}, '') AS {_SQL_TYPES[column_type]})")
    query = f"SELECT {', '.join(expressions)} FROM spool"
    return query if keep_order else f"{query} ORDER BY ALL"


def _spool_as_strings(
    batches: Iterable[Sequence[Sequence[Any]]], column_count: int, path: Path
) -> list[ObservedTypes]:
    """Write `batches` to `path` as strings, and return the types that occur in each column."""
    observed_types: list[ObservedTypes] = [set() for _ in range(column_count)]
    schema = pa.schema((f"c{index}", pa.large_string()) for index in range(column_count))
    with pq.ParquetWriter(path, schema, compression="lz4") as writer:
        for rows in batches:
            columns = zip(*rows, strict=True)
            arrays = []
            for column_types, values in zip(observed_types, columns, strict=True):
                value_types, texts = zip(*map(_serialize_value, values), strict=True)
                column_types.update(value_types)
                arrays.append(pa.array(texts, pa.large_string()))
            writer.write_batch(pa.record_batch(arrays, schema=schema))
    return observed_types


def _serialize_value(value: Any) -> tuple[ColumnType | None, str | None]:
    """Return the column type that `value` implies, if any, and `value` as a string."""
    if value is None:
        return None, None
    if isinstance(value, str):  # SQLite's CSV import stores "" for a missing number
        return ("text" if value else None), value
    if isinstance(value, bool):
        return "boolean", str(value).lower()
    if isinstance(value, int):
        fits_int64 = -(2**63) <= value < 2**63
        return ("integer" if fits_int64 else "text"), str(value)
    if isinstance(value, float):
        return "number", repr(value + 0.0)  # -0.0 becomes 0.0, with which it would tie in a sort
    if isinstance(value, Decimal):
        is_integer = value.is_finite() and int(value.as_tuple().exponent) >= 0
        return _serialize_value(int(value) if is_integer else float(value))
    if isinstance(value, datetime):
        if value.tzinfo:
            return "zoned timestamp", _convert_to_utc(value).isoformat()
        return "timestamp", value.isoformat()
    if isinstance(value, date):
        return "date", value.isoformat()
    if isinstance(value, timedelta):
        return _serialize_value(value.total_seconds())
    if isinstance(value, bytes | bytearray | memoryview):
        return "text", value.hex()
    if isinstance(value, dict | list):
        return "text", json.dumps(value, default=str, ensure_ascii=False)
    return "text", str(value)


def _convert_to_utc(value: datetime) -> datetime:
    try:
        return value.astimezone(UTC)
    except OverflowError:  # such as 9999-12-31 23:59 in New York
        nearest_bound = datetime.max if value.year > 1 else datetime.min
        return nearest_bound.replace(tzinfo=UTC)


def _resolve_common_type(
    observed_types: ObservedTypes, column_name: str, table_name: str
) -> ColumnType:
    types = {column_type for column_type in observed_types if column_type}
    if len(types) == 1:
        return types.pop()
    if types == {"integer", "number"}:
        return "number"
    if types:
        log.warning(
            'Column "%s" of "%s" mixes %s values, so it is read as text. Cast it in the query, or '
            "set `types` and `missing`.",
            column_name,
            table_name,
            " and ".join(sorted(types)),
        )
    return "text"
