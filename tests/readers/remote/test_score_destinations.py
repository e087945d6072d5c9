"""Test writing scores to databases and URLs, and the guard of remote inputs."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from foldloom.errors import DataError, UsageError
from foldloom.inference.destinations.destination import (
    fill_cutoff_placeholder,
    parse_destination,
    write_scores,
)
from foldloom.inference.destinations.score_table import build_score_table
from foldloom.pipeline.input_guard import InputGuard
from foldloom.spec.schema import RowSettings, Source
from foldloom.tables.main_table import MainTable

pytestmark = pytest.mark.integration

KEY = 'id"; DROP :x %(y)s'
TABLE = 'Scores"; -- 100%'


def make_scores(ids, cutoff, version=1, **columns):
    settings = RowSettings(key=KEY, target="label", cutoff=cutoff)
    main = MainTable.prepare("rows", pa.table({KEY: ids}), settings)
    predictions = pa.table({KEY: ids, "prediction": [0.5] * len(ids), **columns})
    return build_score_table(predictions, main, settings, None, version)


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    database = request.getfixturevalue(request.param)
    yield database
    run_statement(database, "DROP TABLE IF EXISTS {table}")


def run_statement(database, statement):
    quoted_table = '"' + TABLE.replace('"', '""') + '"'
    with database.engine.begin() as connection:
        result = connection.exec_driver_sql(
            statement.format(table=quoted_table), execution_options={"no_parameters": True}
        )
        return pd.DataFrame(result.all(), columns=result.keys()) if result.returns_rows else None


def write_to_table(database, scores):
    write_scores(scores, parse_destination({"database": database.url, "table": TABLE}, Path()))


def read_rows(database):
    frame = run_statement(database, "SELECT * FROM {table}")
    return sorted(zip(frame.cutoff.astype(str).str[:10], frame[KEY], frame.model_version))  # noqa: B905


def test_table_keeps_one_batch_for_each_cutoff(database):
    write_to_table(database, make_scores(["a", "b'"], "2024-01-01"))
    write_to_table(database, make_scores(["a", "b"], "2024-02-01"))
    write_to_table(database, make_scores(["c"], "2024-02-01", 2, **{"proba_5% (a)": [0.25]}))
    expected = [("2024-01-01", "a", 1), ("2024-01-01", "b'", 1), ("2024-02-01", "c", 2)]
    assert read_rows(database) == expected
    assert run_statement(database, "SELECT * FROM {table}")["proba_5% (a)"].sum() == 0.25


def test_concurrent_writers_do_not_duplicate_a_cutoff(database):
    scores = make_scores(["a"], "2024-01-01")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: write_to_table(database, scores), range(4)))
    assert read_rows(database) == [("2024-01-01", "a", 1)]


def test_failed_write_leaves_the_table_unchanged(database):
    quoted_key = KEY.replace('"', '""')
    columns = f'"{quoted_key}" TEXT, prediction FLOAT, cutoff DATE, model_version INT'
    run_statement(database, f"CREATE TABLE {{table}} ({columns} CHECK (model_version < 2))")
    write_to_table(database, make_scores(["a"], "2024-01-01"))
    with pytest.raises(DataError, match=r"(?i)cannot write to the table.*check constraint"):
        write_to_table(database, make_scores(["b"], "2024-01-01", 2, extra=[1.0]))
    with pytest.raises(DataError, match="holds dates"):
        write_to_table(database, make_scores(["b"], "2024-01-01T06:00"))
    assert read_rows(database) == [("2024-01-01", "a", 1)]
    assert "extra" not in run_statement(database, "SELECT * FROM {table}")


def test_table_with_other_contents_is_rejected(database):
    run_statement(database, "CREATE TABLE {table} (cutoff DATE)")
    with pytest.raises(DataError, match='no column "model_version"'):
        write_to_table(database, make_scores(["a"], "2024-01-01"))


def test_scores_without_a_cutoff_replace_their_keys(database):
    write_to_table(database, make_scores(["a", "b"], None))
    write_to_table(database, make_scores(["b", "c"], None, 2))
    frame = run_statement(database, "SELECT * FROM {table} ORDER BY 1")
    assert frame[[KEY, "model_version"]].to_numpy().tolist() == [["a", 1], ["b", 2], ["c", 2]]


def test_errors_hold_no_credentials(postgres, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "wrong-hunter3")
    with pytest.raises(DataError, match="authentication failed") as caught:
        write_to_table(postgres, make_scores(["a"], "2024-01-01"))
    assert "hunter3" not in str(caught.value)
    assert caught.value.__context__ is None
    with pytest.raises(UsageError, match="spells out a password") as caught:
        parse_destination({"database": "postgresql://u:hunter3@127.0.0.1/d", "table": "t"}, Path())
    assert "hunter3" not in str(caught.value)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_s3_has_one_object_for_each_cutoff(s3, read_source, suffix):
    out = {"path": f"s3://shop/{suffix}/{{cutoff}}.{suffix}", "storage_options": s3.options}
    for ids, cutoff in [(["a"], "2024-01-01"), (["b", "c"], "2024-02-01"), (["d"], "2024-02-01")]:
        destination = fill_cutoff_placeholder(parse_destination(out, Path()), cutoff)
        write_scores(make_scores(ids, cutoff), destination)
    table = read_source(path=f"s3://shop/{suffix}", storage_options=s3.options)
    assert table[KEY].to_pylist() == ["a", "d"]
    with pytest.raises(DataError, match="the bucket does not exist"):
        write_scores(make_scores(ids, cutoff), destination.replace(path=f"s3://none/a.{suffix}"))


@pytest.mark.parametrize(
    ("out", "is_rejected"),
    [
        ("s3a://shop/orders.csv", True),
        ("s3://${BUCKET}/orders.csv", True),
        ("s3://shop/visits/2024/scores.parquet", True),
        ("s3://shop/logs/day-1.csv", True),
        ("s3://shop/logs/scores.csv", False),
        ("s3://shop/visits-scores/1.parquet", False),
        ("file://${DIRECTORY}/products.csv", True),
        ("${DIRECTORY}/products.csv", True),
        ({"database": "postgres://127.0.0.1/shop", "table": "public.returns"}, True),
        ({"database": "postgres://127.0.0.1/shop", "table": "Items"}, True),
        ({"database": "postgres://127.0.0.1/shop", "table": "scores"}, False),
        ({"database": "postgres://127.0.0.1/other", "table": "returns"}, False),
        ({"database": "sqlite:///products.csv", "table": "scores"}, True),
        ({"database": "sqlite:///shop.db", "table": "tickets"}, True),
        ({"database": "sqlite:///shop.db", "table": "scores"}, False),
    ],
)
def test_guard_covers_every_kind_of_destination(tmp_path, monkeypatch, sqlite, out, is_rejected):
    monkeypatch.setenv("BUCKET", "shop")
    monkeypatch.setenv("DIRECTORY", str(tmp_path))
    (tmp_path / "products.csv").write_text("id\n")
    query = 'SELECT scores FROM returns r JOIN public."items" i USING (id)'
    guard = InputGuard()
    guard.add_sources(
        {
            "orders": Source(path="s3://shop/orders.csv"),
            "visits": Source(path="s3://shop/visits/"),
            "logs": Source(path="s3://shop/logs/day-*.csv"),
            "products": Source(path=str(tmp_path / "products.csv")),
            "returns": Source(database="postgresql+psycopg://127.0.0.1/shop", query=query),
            "tickets": Source(database=sqlite.url, query="SELECT * FROM tickets"),
        }
    )
    destination = parse_destination(out, tmp_path)
    if is_rejected:
        with pytest.raises(UsageError, match="the input table"):
            guard.check_destination(destination)
    else:
        guard.check_destination(destination)
