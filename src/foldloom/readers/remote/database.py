"""Run a query through SQLAlchemy, read-only and in batches."""

import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import sqlalchemy

from foldloom.errors import SpecError
from foldloom.readers.remote.snapshot import BATCH_ROWS, write_snapshot

CONNECT_TIMEOUT_SECONDS = 20
_READ_ONLY_STATEMENT_BY_DIALECT = {
    "sqlite": "PRAGMA query_only = ON",
    **dict.fromkeys(("postgresql", "mysql", "mariadb", "oracle"), "SET TRANSACTION READ ONLY"),
}
_COMMENT_OR_QUOTED_PATTERN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|`[^`]*`|(\$\w*\$).*?\1""", re.DOTALL
)


def snapshot_query(url: str, query: str, table_name: str, output_directory: Path) -> Path:
    """Run `query` on the database at `url`, and return a Parquet file in `output_directory`.

    `table_name` appears in warnings.
    """
    engine = create_engine(url)
    sqlite_file = get_sqlite_file(engine.url)
    if sqlite_file and not sqlite_file.is_file():
        raise FileNotFoundError  # SQLite would create the file
    # Closing the connection rolls back, which is the only protection for other dialects.
    with engine.connect() as connection:
        if engine.dialect.name in _READ_ONLY_STATEMENT_BY_DIALECT:
            connection.exec_driver_sql(_READ_ONLY_STATEMENT_BY_DIALECT[engine.dialect.name])
        # With no_parameters, the driver does not treat % and :name as placeholders.
        options = {"stream_results": True, "no_parameters": True}
        with connection.exec_driver_sql(query, execution_options=options) as result:
            if not result.returns_rows:
                raise SpecError("`query` returns no result set. Use a SELECT statement.")
            return write_snapshot(
                list(result.keys()),
                result.partitions(BATCH_ROWS),
                table_name,
                output_directory,
                keep_order=has_order_by(query),
            )


def has_order_by(query: str) -> bool:
    """Return whether `query` has an ORDER BY outside its subqueries and window functions."""
    code = _COMMENT_OR_QUOTED_PATTERN.sub(" ", query).lower()
    words_by_depth = defaultdict(list)
    depth = 0
    for token in re.findall(r"[()]|\w+", code):
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        else:
            words_by_depth[depth].append(token)
    if not words_by_depth:
        return False
    outermost_words = words_by_depth[min(words_by_depth)]
    return ("order", "by") in pairwise(outermost_words)


def create_engine(raw_url: str) -> sqlalchemy.Engine:
    """Return an unpooled engine for `raw_url`, with PostgreSQL's default driver and timeout."""
    url = sqlalchemy.make_url(raw_url)
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    if url.drivername.startswith("postgresql+psycopg") and "connect_timeout" not in url.query:
        url = url.update_query_dict({"connect_timeout": str(CONNECT_TIMEOUT_SECONDS)})
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)


def get_sqlite_file(url: sqlalchemy.URL) -> Path | None:
    """Return the file of `url`, or None unless it names a SQLite database by a plain path."""
    database = url.database or ":memory:"
    if url.get_backend_name() != "sqlite" or database == ":memory:" or "uri" in url.query:
        return None
    return Path(database)
