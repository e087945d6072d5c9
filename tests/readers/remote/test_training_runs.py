"""Test complete training runs on remote tables."""

import gzip
import json
import logging
import subprocess
import sys

import pandas as pd
import pytest

from foldloom import Mistake, load_model
from foldloom.project.project import ResolvedProject
from foldloom.spec.schema import Source

pytestmark = pytest.mark.integration


@pytest.fixture
def local_predictions(shop, caplog):
    caplog.set_level(logging.INFO)
    shop.spec["models"] = {"linear": {}}
    shop.spec["folds"] = {"count": 2}
    for name, frame in shop.tables.items():  # in the order of a snapshot
        shop.tables[name] = frame.sort_values(list(frame.columns))
    return shop.train().predictions


def replace_sources(shop, make_source_settings):
    shop.spec["train"] = make_source_settings("train")
    shop.spec["test"] = make_source_settings("test")
    for name, entry in shop.spec["tables"].items():
        del entry["path"]
        entry.update(make_source_settings(name))


def assert_remote_run_matches(shop, expected, caplog, capfd):
    result = shop.train()
    pd.testing.assert_frame_equal(result.predictions, expected)
    sources = ResolvedProject.open(shop.spec_yaml_path).sources
    tables = {name: sources[name] for name in shop.spec["tables"]}
    pd.testing.assert_frame_equal(result.model.predict(sources["test"], tables), expected)
    with pytest.raises(Mistake, match="connects to nothing by itself"):
        result.model.predict(sources["test"])
    assert "hunter2" not in caplog.text + "".join(capfd.readouterr())
    for path in shop.workspace_directory.rglob("*"):
        assert not path.is_file() or b"hunter2" not in path.read_bytes(), path


def assert_only_changed_table_is_reloaded(shop, write_tables):
    shop.tables["tickets"] = shop.tables["tickets"].iloc[5:]
    write_tables()
    computed = shop.train().computed
    assert "load tickets" in computed
    assert "load orders" not in computed


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_database_tables_train_and_cache_like_local_files(
    backend, request, shop, local_predictions, caplog, capfd
):
    database = request.getfixturevalue(backend)

    def write_tables(seed):
        for name, frame in shop.tables.items():
            shuffled = frame.sample(frac=1, random_state=seed)
            shuffled.to_sql(name, database.engine, index=False, if_exists="replace")

    write_tables(seed=0)
    url = "sqlite:///../shop.db" if backend == "sqlite" else database.url
    replace_sources(shop, lambda name: {"database": url, "query": f"SELECT * FROM {name}"})
    assert_remote_run_matches(shop, local_predictions, caplog, capfd)

    write_tables(seed=1)
    shop.spec["train"]["query"] += " WHERE 1 = 1"
    assert shop.train().computed == []

    assert_only_changed_table_is_reloaded(shop, lambda: write_tables(seed=1))


def test_s3_tables_train_and_cache_like_local_files(s3, shop, local_predictions, caplog, capfd):
    def upload_tables():
        for name, frame in shop.tables.items():
            s3.put(f"{name}.csv.gz", gzip.compress(frame.to_csv(index=False).encode(), mtime=0))

    upload_tables()
    replace_sources(
        shop, lambda name: {"path": f"s3://shop/{name}.*", "storage_options": s3.options}
    )
    assert_remote_run_matches(shop, local_predictions, caplog, capfd)

    upload_tables()
    assert shop.train().computed == []

    assert_only_changed_table_is_reloaded(shop, upload_tables)


def test_identical_remote_files_are_both_loaded(s3, shop):
    for name in ("a.csv", "b.csv", "_SUCCESS"):
        s3.put(f"parts/{name}", shop.tables["tickets"].to_csv(index=False).encode())
    shop.spec["tables"]["tickets"] |= {"path": "s3://shop/parts", "storage_options": s3.options}
    step = shop.prepare_training_run().graph["load tickets"]
    assert len(step.source_digests) == 2


def test_saved_model_accepts_urls_and_sources(shop, local_predictions):
    model = load_model(shop.run_output_directory / "model")
    url = (shop.workspace_directory / "test.csv").as_uri()
    pd.testing.assert_frame_equal(model.predict(url), local_predictions)
    customer_id = local_predictions["customer_id"].iloc[0]
    assert len(model.predict(Source(path=url, where=f"customer_id = '{customer_id}'"))) == 1


@pytest.mark.usefixtures("local_predictions")
def test_saved_model_does_not_fetch_locations_from_its_manifest(shop, closed_port):
    url = (shop.workspace_directory / "test.csv").as_uri()
    path = shop.run_output_directory / "model" / "model.json"
    manifest = json.loads(path.read_text())
    for location in (f"http://127.0.0.1:{closed_port}/a.csv", "/${SHOP_PASSWORD}/a.csv"):
        manifest["locations"]["orders"] = location
        path.write_text(json.dumps(manifest))
        with pytest.raises(Mistake, match="connects to nothing by itself"):
            load_model(path.parent).predict(url)


def test_local_tables_import_no_driver(shop):
    code = (
        "import sys, foldloom.flows; foldloom.flows.plan(sys.argv[1]); "
        "print({'fsspec', 'prefect', 'psycopg', 's3fs', 'sqlalchemy'} & sys.modules.keys())"
    )
    output = subprocess.check_output([sys.executable, "-c", code, shop.write()], text=True)
    assert output.strip() == "set()"
