"""Replace the scores of a batch in a database table, through SQLAlchemy, in one transaction."""

from collections.abc import Iterator
from datetime import datetime, time
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.schema import CreateColumn

from foldloom.errors import UsageError
from foldloom.inference.destinations.score_table import ScoreTable
from foldloom.readers.column_names import match_column
from foldloom.readers.remote.database import create_engine, get_sqlite_file
from foldloom.utils.arrow_columns import ArrowColumn, decode_dictionary
from foldloom.utils.hashing import hash_json

_INSERT_BATCH_ROWS = 10_000
_DELETE_BATCH_SIZE = 250  # values in one IN list, within every database's limit on parameters


def write_database_table(scores: ScoreTable, url: str, qualified_name: str) -> None:
    """Write `scores` to the table `qualified_name` (`name` or `schema.name`) at `url`.

    The table and any missing column are created. Rows at the cutoffs of `scores` are replaced; if
    the model has no cutoff, rows with the keys of `scores` are.
    """
    engine = create_engine(url)
    if sqlite_file := get_sqlite_file(engine.url):
        sqlite_file.parent.mkdir(parents=True, exist_ok=True)
    elif engine.dialect.name == "sqlite" and "uri" not in engine.url.query:
        raise UsageError("an in-memory database would discard the scores. Give a file")
    schema, _, name = qualified_name.rpartition(".")
    with engine.begin() as connection:
        _lock_table(connection, name)
        table = _prepare_table(connection, scores, name, schema or None)
        columns = dict(zip(scores.table.column_names, table.columns, strict=True))
        for condition in _iterate_replaced_conditions(scores, columns):
            connection.execute(table.delete().where(condition))
        for batch in scores.table.to_batches(_INSERT_BATCH_ROWS):
            values = map(_to_python_values, batch.columns, table.columns)
            keys = table.columns.keys()
            rows = [dict(zip(keys, row, strict=True)) for row in zip(*values, strict=True)]
            if rows:
                connection.execute(table.insert(), rows)


def _lock_table(connection: sa.Connection, name: str) -> None:
    """Serialize the writers of the table `name`, which would otherwise duplicate a cutoff."""
    if connection.dialect.name == "sqlite":  # its driver would not begin before CREATE TABLE
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    elif connection.dialect.name == "postgresql":
        lock_id = sa.literal(int(hash_json(name)[:15], 16), sa.BigInteger)
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(lock_id)))


def _prepare_table(
    connection: sa.Connection, scores: ScoreTable, name: str, schema: str | None
) -> sa.Table:
    """Create or extend the table, and return it with the columns of `scores` in their order."""
    inspector = sa.inspect(connection)
    exists = inspector.has_table(name, schema)
    existing_types = {}
    if exists:
        existing_types = {c["name"]: c["type"] for c in inspector.get_columns(name, schema)}
        _require_score_columns(scores, list(existing_types))
    columns: dict[str, sa.Column[Any]] = {}
    for index, field in enumerate(scores.table.schema):
        column_name = match_column(field.name, existing_types) or field.name
        column_type = existing_types.get(column_name)
        if column_type is None:
            column_type = _get_sql_type(field.type, field.name == scores.cutoff_column)
        # The key names the bound parameter, so that no user's text does.
        columns[field.name] = sa.Column(column_name, column_type, key=f"c{index}", quote=True)
    table = sa.Table(
        name, sa.MetaData(), *columns.values(), schema=schema, quote=True, quote_schema=True
    )
    if not exists:
        indexed = columns[scores.cutoff_column or scores.key[0]]
        # Other databases cannot index text of unlimited length.
        if scores.cutoff_column or connection.dialect.name in ("sqlite", "postgresql"):
            sa.Index(f"foldloom_{hash_json([schema, name])[:16]}", indexed)
        table.create(connection)
        return table
    quoted_table = connection.dialect.identifier_preparer.format_table(table)
    for column in table.columns:
        if column.name not in existing_types:
            definition = CreateColumn(column).compile(dialect=connection.dialect)
            connection.exec_driver_sql(f"ALTER TABLE {quoted_table} ADD {definition}")
    return table


def _require_score_columns(scores: ScoreTable, existing_names: list[str]) -> None:
    """Raise `UsageError` unless `existing_names` are the columns of a table of these scores."""
    for name in (scores.version_column, "prediction", *scores.key, scores.cutoff_column):
        if name and not match_column(name, existing_names):
            raise UsageError(
                f'the table exists and has no column "{name}", so it does not hold these scores. '
                "Name another table"
            )


def _get_sql_type(arrow_type: pa.DataType, is_cutoff: bool) -> sa.types.TypeEngine[Any]:
    """Return the type of a new column. That of a cutoff also holds later, more precise values."""
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    if pa.types.is_boolean(arrow_type):
        return sa.Boolean()
    if pa.types.is_integer(arrow_type) and not is_cutoff:
        return sa.BigInteger()
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type):
        return sa.Double()
    if pa.types.is_date(arrow_type) and not is_cutoff:
        return sa.Date()
    if pa.types.is_date(arrow_type) or pa.types.is_timestamp(arrow_type):
        return sa.DateTime(timezone=bool(getattr(arrow_type, "tz", None)))
    return sa.Text()


def _iterate_replaced_conditions(
    scores: ScoreTable, columns: dict[str, sa.Column[Any]]
) -> Iterator[sa.ColumnElement[bool]]:
    """Yield conditions that together select the stored rows that `scores` replace."""
    if scores.cutoff_column is None:
        identifiers = {name: scores.table[name] for name in scores.key}
    else:
        identifiers = {scores.cutoff_column: scores.cutoff_values}
    values = [_to_python_values(array, columns[name]) for name, array in identifiers.items()]
    compared: sa.ColumnElement[Any] = columns[next(iter(identifiers))]
    rows = values[0]
    if len(identifiers) > 1:
        compared = sa.tuple_(*(columns[name] for name in identifiers))
        rows = list(zip(*values, strict=True))
    for start in range(0, len(rows), _DELETE_BATCH_SIZE):
        yield compared.in_(rows[start : start + _DELETE_BATCH_SIZE])


def _to_python_values(values: ArrowColumn, column: sa.Column[Any]) -> list[Any]:
    """Convert `values` to the Python objects that `column` stores without loss."""
    values = decode_dictionary(values)
    is_time = pa.types.is_date(values.type) or pa.types.is_timestamp(values.type)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    elif isinstance(column.type, sa.String):
        values = values.cast(pa.string())
    elif is_time:
        values = values.cast(pa.timestamp("us", "UTC" if getattr(values.type, "tz", 0) else None))
    objects: list[Any] = values.to_pylist()
    if not (is_time and isinstance(column.type, sa.Date)):
        return objects
    timestamps: list[datetime] = objects
    if inexact := next((value for value in timestamps if value.time() != time()), None):
        raise UsageError(
            f'its column "{column.name}" holds dates, but the value is {inexact}. Change its '
            "type to a timestamp"
        )
    return [value.date() for value in timestamps]
