"""Test that a loaded model prepares an unchanged table once, and never uses a stale one."""

import gc
import os
import pickle
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import Workspace

from foldloom import DataError, SavedModel, Source
from foldloom.inference import batch, fingerprints

pytestmark = pytest.mark.integration

USERS = [f"u{index}" for index in range(40)]
ORDERS = pd.DataFrame(
    {
        "order_id": range(120),
        "user": USERS * 3,
        "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(range(120), "D"),
        "coupon_id": np.arange(120) % 2,
        "amount": 1.0 + np.arange(120) % 7,
    }
)
TABLES = {
    "train": pd.DataFrame({"user": USERS, "y": np.arange(40) % 7 + np.arange(40) % 2}),
    "orders": ORDERS,
    "items": pd.DataFrame({"order_id": range(120), "price": np.arange(120) % 9}),
    "coupons": pd.DataFrame({"coupon_id": [0, 1], "discount": [5, 7]}),
    "profiles": pd.DataFrame({"user": USERS, "visits": np.arange(40) % 3}),
}
SPEC = {
    "name": "cache",
    "train": "train.csv",
    "key": "user",
    "target": "y",
    "metric": "rmse",
    "cutoff": "2024-01-01",
    "folds": {"count": 2},
    "models": {"linear": {}},
    "tables": {
        "coupons": {"path": "coupons.csv"},
        "orders": {
            "path": "orders.csv",
            "link": "user",
            "time": "day",
            "lookup": {"coupons": "coupon_id"},
        },
        "items": {"path": "items.csv", "link": "order_id", "parent": "orders"},
        "profiles": {"path": "profiles.csv", "link": "user"},
    },
    "features": {
        "orders": {"kind": "aggregate", "table": "orders", "columns": ["amount", "discount"]},
        "items": {"kind": "aggregate", "table": "items", "columns": ["price"]},
        "profiles": {"kind": "join", "table": "profiles"},
    },
}
ROWS = pd.DataFrame({"user": ["u7", "unknown", "u0"]})
CHANGED_ORDERS = ORDERS.assign(amount=ORDERS["amount"] + 1)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("cache"), SPEC, TABLES)
    workspace.train()
    return workspace.run_output_directory / "model"


@pytest.fixture
def model(directory):
    return SavedModel(directory)


@pytest.fixture
def read_names(monkeypatch):
    """The names of the related tables that have been read, in order."""
    names = []
    read_table = batch.read_inference_table

    def record_read(files, options, name, *arguments):
        names.extend([name] if name != "rows" else [])
        return read_table(files, options, name, *arguments)

    monkeypatch.setattr(batch, "read_inference_table", record_read)
    return names


def assert_change_is_seen(model, tables, change):
    before = model.predict(ROWS, tables)
    change()
    after = model.predict(ROWS, tables)
    assert not after.equals(before)
    assert after.equals(SavedModel(model.directory).predict(ROWS, tables))


def test_unchanged_tables_are_read_and_logged_once(model, read_names, caplog):
    tables = {"items": pa.table(TABLES["items"]), "profiles": TABLES["profiles"]}
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: model.predict(ROWS, tables), range(3)))
    assert sorted(read_names) == ["coupons", "items", "orders", "profiles"]
    caplog.clear()
    assert model.predict(ROWS, tables).equals(results[0])
    assert (len(read_names), caplog.messages) == (4, [])


def test_selected_entities_give_the_predictions_of_whole_tables(model, monkeypatch):
    single_rows = pd.concat([model.predict(ROWS[index : index + 1]) for index in range(3)])
    selected = model.predict(ROWS)
    monkeypatch.setattr(batch, "_MAX_LOOKUP_ROWS", 0)
    assert selected.equals(model.predict(ROWS))
    assert selected.equals(single_rows.reset_index(drop=True))


@pytest.mark.parametrize("timestamp", [10**18, 10**18 + 1], ids=["coarse", "fine"])
def test_rewrite_within_the_timestamp_resolution_is_seen(model, tmp_path, monkeypatch, timestamp):
    status = SimpleNamespace(
        st_dev=1, st_ino=1, st_size=1, st_mtime_ns=timestamp, st_ctime_ns=timestamp
    )
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(fingerprints, "_read_status", lambda path: status)
    monkeypatch.setattr(fingerprints, "time", clock)
    path = tmp_path / "orders.csv"
    ORDERS.to_csv(path, index=False)

    def rewrite_and_wait():
        CHANGED_ORDERS.to_csv(path, index=False)
        clock.monotonic = lambda: 3.0

    assert_change_is_seen(model, {"orders": path}, rewrite_and_wait)
    monkeypatch.setattr(fingerprints, "hash_file", lambda path: pytest.fail(f"hashed {path}"))
    model.predict(ROWS, {"orders": path})


def test_rewrite_with_a_restored_modification_time_is_seen(model, tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "_FINE_RESOLUTION", 0)
    path = tmp_path / "orders.csv"
    ORDERS.to_csv(path, index=False)
    status = path.stat()

    def rewrite():
        CHANGED_ORDERS.to_csv(path, index=False)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert path.stat().st_size == status.st_size

    assert_change_is_seen(model, {"orders": path}, rewrite)


def test_replaced_symlink_is_seen(model, tmp_path):
    ORDERS.to_parquet(tmp_path / "old.parquet")
    CHANGED_ORDERS.to_parquet(tmp_path / "new.parquet")
    (tmp_path / "current").symlink_to("old.parquet")
    (tmp_path / "next").symlink_to("new.parquet")
    tables = {"orders": tmp_path / "current"}
    assert_change_is_seen(model, tables, lambda: (tmp_path / "next").replace(tables["orders"]))


@pytest.mark.parametrize("pattern", ["", "*.parquet"])
def test_new_and_deleted_parts_are_seen(model, tmp_path, pattern):
    ORDERS[:60].to_parquet(tmp_path / "1.parquet")
    tables = {"orders": tmp_path / pattern}
    assert_change_is_seen(model, tables, lambda: ORDERS[60:].to_parquet(tmp_path / "2.parquet"))
    assert_change_is_seen(model, tables, (tmp_path / "1.parquet").unlink)


def test_changed_lookup_prepares_only_its_dependents_again(model, tmp_path, read_names):
    path = tmp_path / "coupons.csv"
    TABLES["coupons"].to_csv(path, index=False)

    def change():
        TABLES["coupons"].assign(discount=[9, 1]).to_csv(path, index=False)
        read_names.clear()

    assert_change_is_seen(model, {"coupons": path}, change)
    assert read_names[:4] == ["coupons", "orders", "items", "coupons"]  # then the reference's


def test_lookup_that_was_missing_is_read_once_it_exists(model, tmp_path):
    tables = {"coupons": tmp_path / "coupons.csv"}
    messages = set()
    for _ in range(2):
        with pytest.raises(DataError, match='table "coupons": there is no file') as caught:
            model.predict(ROWS, tables)
        messages.add(str(caught.value))
    assert len(messages) == 1
    TABLES["coupons"].to_csv(tables["coupons"], index=False)
    assert model.predict(ROWS, tables).equals(model.predict(ROWS))


@pytest.mark.parametrize("options", [{"where": "amount > 1"}, {"missing": ["1.0"]}])
def test_other_read_options_are_seen(model, options):
    path = model.manifest.locations["orders"]
    tables = {"orders": Source(path=path)}
    assert_change_is_seen(model, tables, lambda: tables.update(orders=Source(path=path, **options)))


@pytest.mark.parametrize(
    ("column", "dtype", "value"),
    [
        ("amount", "float64", 50),
        ("amount", "Float64", None),
        ("amount", "float64[pyarrow]", 50),
        ("day", "datetime64[us]", pd.Timestamp("2030-01-01")),
        ("user", "object", "u1"),
        ("user", "string[python]", "u1"),
        ("user", "string[pyarrow]", "u1"),
        ("user", "category", "u1"),
    ],
)
def test_modified_dataframe_is_seen(model, read_names, column, dtype, value):
    frame = ORDERS.astype({column: dtype})
    model.predict(ROWS, {"orders": frame})

    def modify():
        assert read_names.count("orders") == 1
        frame.loc[0, column] = value

    assert_change_is_seen(model, {"orders": frame}, modify)


def test_prepared_table_shares_no_memory_with_a_dataframe(model):
    visits = np.arange(40) % 3
    frame = pd.DataFrame({"user": USERS, "visits": visits}, copy=False)
    original = frame.copy()
    expected = model.predict(ROWS, {"profiles": frame})
    visits += 5
    assert model.predict(ROWS, {"profiles": original}).equals(expected)


def test_pickled_model_holds_no_tables(model):
    size = len(pickle.dumps(model))
    expected = model.predict(ROWS, cutoff="2024-01-01")
    pickled = pickle.dumps(model)
    assert len(pickled) < size + 500
    assert pickle.loads(pickled).predict(ROWS).equals(expected)


def test_tables_beyond_the_memory_budget_are_kept_on_disk(model, tmp_path, monkeypatch):
    path = model.manifest.locations["orders"]
    tables = {"orders": Source(path=path, where="amount > 1")}
    expected = model.predict(ROWS, tables)
    monkeypatch.setenv("FOLDLOOM_MEMORY_GB", "0.000001")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    streaming_model = SavedModel(model.directory)
    assert streaming_model.predict(ROWS, tables).equals(expected)
    directories = set(tmp_path.iterdir())
    assert len(directories) >= 2
    assert streaming_model.predict(ROWS, tables).equals(expected)
    assert set(tmp_path.iterdir()) == directories
    for directory in directories:
        shutil.rmtree(directory)
    assert streaming_model.predict(ROWS, tables).equals(expected)
    del streaming_model
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("budget", ["1", "0.000001"], ids=["in memory", "streamed"])
def test_unreadable_column_is_reported_on_every_call(model, tmp_path, monkeypatch, budget):
    monkeypatch.setenv("FOLDLOOM_MEMORY_GB", budget)
    path = tmp_path / "orders.csv"
    ORDERS.assign(amount=[*range(119), "many"]).to_csv(path, index=False)
    for _ in range(2):
        with pytest.raises(DataError, match=r'^[^"]*row 120: column "amount" has "many"'):
            model.predict(ROWS, {"orders": path})
