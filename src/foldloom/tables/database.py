"""Provides the DuckDB database in which features and expressions are computed."""

import functools
import tempfile
import threading
from pathlib import Path
from uuid import uuid4

import duckdb
import pyarrow as pa

FINITE_OR_NULL_MACRO = "finite_or_null"  # a SQL macro
_connection_lock = threading.Lock()


@functools.cache
def _get_database() -> duckdb.DuckDBPyConnection:
    # One thread per query: a parallel sum of floats differs from run to run. Callers get their
    # parallelism by giving each thread its own entities.
    database = duckdb.connect(
        config={
            "threads": 1,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(Path(tempfile.gettempdir()) / f"foldloom-{uuid4().hex}"),
        }
    )
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
    # Joins run as written, so child rows are summed in an order independent of the batch.
    database.execute("SET GLOBAL disabled_optimizers = 'join_order,build_side_probe_side'")
    database.execute(f"CREATE MACRO {FINITE_OR_NULL_MACRO}(x) AS CASE WHEN isfinite(x) THEN x END")
    database.execute("SET allowed_configs = ['TimeZone']")  # each connection may set its own
    database.execute("SET enable_external_access = false; SET lock_configuration = true")
    return database


def connect_duckdb(**tables: pa.Table) -> duckdb.DuckDBPyConnection:
    """Return a connection that can read only `tables`, each under its keyword's name."""
    with _connection_lock:
        connection = _get_database().cursor()
    for name, table in tables.items():
        connection.register(name, table)
    return connection
