"""Provide the error type and the Arrow helpers that the value parsers share."""

import functools
import threading

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

# Tokens at the same index form a pair.
TRUE_TOKENS = ("true", "t", "yes", "y", "1", "1.0")
FALSE_TOKENS = ("false", "f", "no", "n", "0", "0.0")

_MAX_SHARED_INPUT_BYTES = 2**20
_connection_lock = threading.Lock()


class ValueParseError(Exception):
    """Report a `value` that cannot be parsed. The reader adds the file, the row and the column.

    `reason` continues the sentence 'column "x" has "value", '.
    """

    def __init__(self, value: str, reason: str) -> None:
        super().__init__(value, reason)
        self.value = value
        self.reason = reason


def connect_for_reading(input_bytes: int) -> duckdb.DuckDBPyConnection:
    """Return a DuckDB connection in UTC that downloads no extensions and shows no progress bar.

    Small inputs share a database, because opening one takes longer than reading them. If
    `input_bytes` is large, the connection has its own, which frees all its memory on closing.
    """
    if input_bytes > _MAX_SHARED_INPUT_BYTES:
        connection = _open_database()
    else:
        with _connection_lock:
            connection = _get_shared_database().cursor()
    connection.execute("SET enable_progress_bar = false")
    return connection


def _open_database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
    return database


@functools.cache
def _get_shared_database() -> duckdb.DuckDBPyConnection:
    database = _open_database()
    database.execute("SET enable_external_file_cache = false")  # a file may be rewritten
    return database


def match_full_pattern(values: pa.Array, pattern: str) -> pa.Array:
    """Return a mask of the `values` that match the regex `pattern` in full. Nulls stay null."""
    return pc.match_substring_regex(values, f"^(?:{pattern})$")


def all_match(values: pa.Array, pattern: str) -> bool:
    """Return whether all non-null `values` match the regex `pattern` in full."""
    return all_true(match_full_pattern(values, pattern))


def any_match(values: pa.Array, pattern: str) -> bool:
    """Return whether one of `values` matches the regex `pattern` in full."""
    return any_true(match_full_pattern(values, pattern))


def all_true(mask: pa.Array) -> bool:
    """Return whether all non-null elements of `mask` are true, or there are none."""
    return bool(pc.all(mask, min_count=0).as_py())


def any_true(mask: pa.Array) -> bool:
    """Return whether an element of `mask` is true."""
    return bool(pc.any(mask, min_count=0).as_py())


def get_first_match(values: pa.Array, mask: pa.Array) -> str:
    """Return as a string the first of `values` for which `mask` is true."""
    return str(values.filter(mask)[0].as_py())
