"""Test the types, the row order and the read-only execution of queries."""

from datetime import UTC, date, datetime, timedelta, timezone

import pyarrow.parquet as pq
import pytest

from foldloom.errors import DataError
from foldloom.readers.remote import database, snapshot
from foldloom.readers.remote.database import has_order_by
from foldloom.readers.remote.snapshot import write_snapshot
from foldloom.readers.sources import open_table_input
from foldloom.readers.types import TYPE_NAMES
from foldloom.spec.schema import Source


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(database, "BATCH_ROWS", 2)
    monkeypatch.setattr(snapshot, "BATCH_ROWS", 2)


@pytest.mark.integration
def test_postgres_types_are_converted(postgres, read_source):
    expected_by_sql = {
        "9007199254740993": ("integer", 2**53 + 1),
        "1.10::numeric(5, 2)": ("number", 1.1),
        "12::numeric": ("integer", 12),
        "10::numeric(30) ^ 0 * 0.5": ("number", 0.5),
        "'NaN'::float": ("number", None),
        "true": ("boolean", True),
        "date '2024-02-13'": ("date", date(2024, 2, 13)),
        "timestamp '2024-02-13 10:00:00.5'": ("timestamp", datetime(2024, 2, 13, 10, 0, 0, 500000)),
        "timestamptz '2024-02-13 10:00+02'": (
            "zoned timestamp",
            datetime(2024, 2, 13, 8, tzinfo=UTC),
        ),
        "interval '1 minute'": ("number", 60.0),
        "ARRAY[1, 2]": ("text", "[1, 2]"),
        "'5% :of'": ("text", "5% :of"),
    }
    select_list = ", ".join(f"{sql} AS c{index}" for index, sql in enumerate(expected_by_sql))
    table = read_source(database=postgres.url, query=f"SELECT {select_list};")
    actual = [(TYPE_NAMES[column.type], column[0].as_py()) for column in table.columns]
    assert actual == list(expected_by_sql.values())


def test_sqlite_columns_are_typed_by_all_their_values(sqlite, read_source, caplog):
    rows = "(1, NULL, 1, '2024-01-01'), (2, '', 2, NULL), (2.5, 7, 'x', '2024-01-03')"
    query = f"WITH t(number, late, mixed, day) AS (VALUES {rows}) SELECT * FROM t"
    assert read_source(database=sqlite.url, query=query).to_pydict() == {
        "number": [1.0, 2.0, 2.5],
        "late": [None, None, 7],
        "mixed": ["1", "2", "x"],
        "day": [date(2024, 1, 1), None, date(2024, 1, 3)],
    }
    assert 'Column "mixed" of "orders" mixes integer and text' in caplog.text


def test_an_empty_result_keeps_its_columns(sqlite, read_source):
    table = read_source(database=sqlite.url, query="SELECT 1 AS a, 2 AS b WHERE 0")
    assert table.to_pydict() == {"a": [], "b": []}


def test_snapshot_does_not_depend_on_row_order(sqlite):
    def fetch_bytes(rows):
        source = Source(database=sqlite.url, query=f"VALUES {rows}")
        with open_table_input(source, "orders") as files:
            return files[0].read_bytes()

    expected = fetch_bytes("(1.5), (2), (2), (10), (NULL)")
    assert fetch_bytes("(10), (NULL), (2), (1.5), (2)") == expected


def test_order_by_is_preserved(sqlite, read_source):
    query = "SELECT * FROM (VALUES (2), (10), (1)) ORDER BY 1 DESC"
    assert read_source(database=sqlite.url, query=query)[0].to_pylist() == [10, 2, 1]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select a from t order\n by a", True),
        ("(select a from t ORDER BY a);", True),
        ("with u as (select ')' from t) select * from u order /* it's */ by 1", True),
        ("select rank() over (order by a) from t", False),
        ("select * from (select a from t order by a) u", False),
        ("select 'order by', $$ order by $$ from t -- order by a", False),
    ],
)
def test_has_order_by_detects_only_the_outer_clause(query, expected):
    assert has_order_by(query) == expected


@pytest.mark.parametrize(
    "backend", ["sqlite", pytest.param("postgres", marks=pytest.mark.integration)]
)
def test_a_query_cannot_write(backend, request, read_source):
    server = request.getfixturevalue(backend)
    with server.engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE protected AS SELECT 1 AS a")
    queries = [
        "DELETE FROM protected RETURNING a",
        "DROP TABLE protected",
        "SELECT 1; COMMIT; DROP TABLE protected",
    ]
    for query in queries:
        with pytest.raises(DataError):
            read_source(database=server.url, query=query)
    assert len(read_source(database=server.url, query="SELECT * FROM protected")) == 1


@pytest.mark.integration
def test_postgres_transaction_is_read_only(postgres, read_source):
    query = "SELECT current_setting('transaction_read_only')"
    assert read_source(database=postgres.url, query=query)[0].to_pylist() == ["on"]


def test_zoned_sentinel_is_clamped_to_the_maximum_timestamp(tmp_path):
    sentinel = datetime(9999, 12, 31, 23, tzinfo=timezone(timedelta(hours=-5)))
    path = write_snapshot(["t"], [[(sentinel,)]], "orders", tmp_path, keep_order=True)
    assert pq.read_table(path)["t"].to_pylist() == [datetime.max.replace(tzinfo=UTC)]
