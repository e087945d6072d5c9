"""Test batch scoring of a population: its rows, default cutoff, destinations and history."""

import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
import yaml
from support import Workspace

from foldloom import load_model
from foldloom.draft.demo.events import generate_shop_events
from foldloom.engine.executor import StepExecutor
from foldloom.engine.scheduler import run_steps_locally
from foldloom.errors import DataError, SpecError, UsageError
from foldloom.versions.batch_history import BatchHistory
from foldloom.versions.registration import register_model
from foldloom.versions.registry import ModelRegistry
from foldloom.versions.scoring import score_batch
from foldloom.versions.staleness import StaleDataError

pytestmark = pytest.mark.integration

SPEC = """
name: shop
population: {table: orders, every: 1 month, start: 2024-02-01, active_within: 60 days}
key: [customer_id, as_of]
cutoff: as_of
horizon: 1 month
target: buys
label: {table: orders}
metric: roc_auc
tables:
  orders: {path: orders.csv, link: customer_id, time: ordered_at}
  visits: {path: visits.csv, link: customer_id, time: visited_at}
features:
  spending: {kind: aggregate, table: orders, windows: [30 days]}
  browsing: {kind: aggregate, table: visits, windows: [30 days]}
models: {lightgbm: {rounds: 10, num_leaves: 4}}
folds: {count: 2}
"""


def generate_tables(until):
    events = generate_shop_events(until, customer_count=100)
    return {name: events[name].to_pandas() for name in ("orders", "visits")}


def find_active_customers(orders, cutoff):
    age = pd.Timestamp(cutoff) - orders.ordered_at
    is_recent = (age > pd.Timedelta(0)) & (age <= pd.Timedelta(days=60))
    return sorted(set(orders.customer_id[is_recent]))


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("population")
    workspace = Workspace(directory, yaml.safe_load(SPEC), generate_tables("2024-06-01"))
    run = workspace.prepare_training_run()
    executor = StepExecutor(run.project.store, "shop", directory, in_process=True)
    results = run_steps_locally(run.graph.values(), executor)
    run.publish(results)
    register_model(run, results)
    return directory


@pytest.fixture
def workspace(trained_directory, tmp_path):
    """Return a workspace with a current version, and one more month of events."""
    shutil.copytree(trained_directory / "versions", tmp_path / "versions")
    return Workspace(tmp_path, yaml.safe_load(SPEC), generate_tables("2024-07-01"))


@pytest.fixture
def history(tmp_path):
    return BatchHistory(ModelRegistry(tmp_path, "shop"))


def test_active_entities_are_scored_at_the_end_of_the_data(workspace, history):
    spec = workspace.write()
    batch = score_batch(spec)
    scores = pd.read_parquet(batch.path)
    expected = find_active_customers(workspace.tables["orders"], "2024-07-01")
    assert scores.customer_id.tolist() == expected
    assert set(expected) - set(generate_tables("2024-06-01")["orders"].customer_id)
    assert (batch.path.name, batch.is_unchanged) == ("shop-2024-07-01.parquet", False)
    assert (set(scores.as_of.astype(str)), set(scores.model_version)) == ({"2024-07-01"}, {1})
    pd.testing.assert_frame_equal(batch.predictions, scores)
    assert score_batch(spec).is_unchanged

    backfill = score_batch(spec, cutoff="2024-06-10 12:30")
    assert set(backfill.predictions.as_of) == {pd.Timestamp("2024-06-10 12:30")}
    assert backfill.predictions.customer_id.tolist() == find_active_customers(
        workspace.tables["orders"], "2024-06-10 12:30"
    )
    assert sorted(batch.path.parent.iterdir()) == [backfill.path, batch.path]
    records = history.read_records()
    assert [record.cutoff for record in records] == ["2024-06-10T12:30:00", "2024-07-01"]
    assert history.read_rows(records[1]).predictions["proba_1"].to_pylist() == list(scores.proba_1)


def test_dataframes_are_scored_without_replacing_the_population(workspace, history):
    spec = workspace.write()
    batch = score_batch(spec)
    expected = batch.predictions[:2]
    rows = expected[["customer_id"]]
    extracts = {name: frame.merge(rows) for name, frame in workspace.tables.items()}
    subset = score_batch(spec, rows=rows, tables=extracts, cutoff="2024-07-01", explain=True)
    pd.testing.assert_frame_equal(subset.predictions[expected.columns], expected)
    assert "contribution_1" in subset.predictions
    assert len(pd.read_parquet(batch.path)) == batch.row_count
    assert [record.row_count for record in history.read_records()] == [batch.row_count]
    pd.testing.assert_frame_equal(score_batch(spec, rows=rows).predictions, expected)

    score_batch(spec, rows=pd.DataFrame({"customer_id": [10**6]}))
    records = [(record.row_count, record.is_ad_hoc) for record in history.read_records()]
    assert records == [(batch.row_count, False), (1, True)]

    model = load_model(history.directory.parent / "1")
    predictions = model.predict(rows, workspace.tables, cutoff="2024-07-01")
    pd.testing.assert_frame_equal(predictions, expected.drop(columns="model_version"))
    with pytest.raises(DataError, match="pass one cutoff"):
        model.predict(rows, workspace.tables)


@pytest.mark.parametrize("stalled", ["orders", "visits"])
def test_stalled_feed_fails_and_writes_nothing(workspace, history, stalled):
    workspace.tables[stalled] = generate_tables("2024-06-01")[stalled]
    with pytest.raises(StaleDataError, match=f'"{stalled}" is stale.*2024-05-31') as caught:
        score_batch(workspace.write())
    assert [stale.table for stale in caught.value.tables] == [stalled]
    assert not (workspace.workspace_directory / "scores").exists()
    assert history.read_records() == []


def test_late_cutoff_and_unchanged_data_are_stale(workspace, history):
    spec = workspace.write()
    with pytest.raises(StaleDataError, match="the cutoff is 2033-07-01"):
        score_batch(spec, cutoff="2033-07-01")
    score_batch(spec)
    [record] = history.read_records()
    for state in record.tables.values():
        state.unchanged_since -= pd.Timedelta(days=40)
    history.write_batch(record, history.read_rows(record))
    with pytest.raises(StaleDataError, match="has not advanced"):
        score_batch(spec)
    assert score_batch(spec, cutoff="2024-07-01").is_unchanged


def test_spec_names_the_destination(workspace, tmp_path):
    workspace.spec["scoring"] = {"out": {"database": "sqlite:///scores.db", "table": "scores"}}
    spec = workspace.write()
    batches = [score_batch(spec, cutoff=cutoff) for cutoff in ("2024-06-01", None, None)]
    with closing(sqlite3.connect(tmp_path / "scores.db")) as connection:
        counts = connection.execute("SELECT count(*) FROM scores GROUP BY as_of").fetchall()
    assert counts == [(batch.row_count,) for batch in batches[:2]]

    workspace.spec["scoring"] = {"out": "crm/{cutoff}.csv", "explain": True}
    score_batch(workspace.write())
    assert "feature_1" in pd.read_csv(tmp_path / "crm" / "2024-07-01.csv")
    with pytest.raises(UsageError, match="would overwrite"):
        score_batch(spec, out=f"file://{tmp_path}/orders.csv")
    workspace.spec["scoring"] = {"out": "scores.csv"}
    with pytest.raises(SpecError, match=r"needs \{cutoff\}"):
        score_batch(workspace.write())


def test_history_of_a_later_format_or_damaged_is_rejected(workspace, history):
    score_batch(workspace.write())
    [record] = history.read_records()
    history.write_batch(record.model_copy(update={"format": 99}), history.read_rows(record))
    with pytest.raises(DataError, match="Upgrade foldloom"):
        history.read_records()
    (history.directory / "2024-07-01-v1.parquet").write_bytes(b"PAR1")
    with pytest.raises(DataError, match="damaged"):
        history.read_records()
