"""Test monitoring against independent pandas calculations, on synthetic events."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import typer
from sklearn.metrics import log_loss, mean_absolute_error, roc_auc_score
from typer.testing import CliRunner

from foldloom import Mistake
from foldloom.cli.monitoring import monitor_model
from foldloom.draft.demo.events import generate_shop_events
from foldloom.engine.executor import StepExecutor
from foldloom.engine.scheduler import run_steps_locally
from foldloom.versions.monitoring import monitor_batches
from foldloom.versions.registration import register_model
from foldloom.versions.scoring import score_batch
from tests.support import Workspace

pytestmark = pytest.mark.integration

HORIZON = pd.Timedelta(days=30)
COUNTS = {"kind": "aggregate", "table": "orders", "rows": ["count", "recency", "history"]}
SPEC = {
    "name": "buys",
    "population": {
        "table": "orders",
        "every": "1 month",
        "start": "2024-03-01",
        "active_within": "90 days",
    },
    "key": ["customer_id", "as_of"],
    "cutoff": "as_of",
    "horizon": "30 days",
    "target": "buys",
    "label": {"table": "orders"},
    "metric": "roc_auc",
    "tables": {"orders": {"path": "orders.csv", "link": "customer_id", "time": "ordered_at"}},
    "features": {"orders": COUNTS | {"columns": "amount", "windows": ["30 days", "all"]}},
    "models": {"lightgbm": {"rounds": 20, "num_leaves": 4, "learning_rate": 0.15}},
}


@pytest.fixture(scope="module")
def orders():
    return generate_shop_events("2024-12-01")["orders"].to_pandas()


@pytest.fixture(scope="module")
def scored_directory(tmp_path_factory, orders):
    """Return a directory with version 1 of 2024-08-01, and its batches of then and 2024-09-01."""
    workspace = Workspace(tmp_path_factory.mktemp("monitoring"), SPEC, {})
    write_orders(workspace, orders, "2024-08-01")
    train_version(workspace)
    score_batch(workspace.spec_yaml_path)
    score_batch(write_orders(workspace, orders, "2024-09-01"))
    return workspace.workspace_directory


@pytest.fixture
def workspace(scored_directory, tmp_path):
    shutil.copytree(scored_directory, tmp_path / "project")
    return Workspace(tmp_path / "project", dict(SPEC), {})


def write_orders(workspace, orders, until):
    workspace.tables["orders"] = orders[orders.ordered_at < until]
    return workspace.write()


def train_version(workspace):
    run = workspace.prepare_training_run()
    project = run.project
    executor = StepExecutor(
        project.store, project.spec.name, project.spec_directory, in_process=True
    )
    register_model(run, run_steps_locally(run.graph.values(), executor), in_process=True)


def read_scores(workspace, cutoff):
    [path] = (workspace.workspace_directory / "scores").rglob(f"*{cutoff}*.parquet")
    return pd.read_parquet(path)


def select_horizon(orders, cutoff):
    start = pd.Timestamp(cutoff)
    return orders[(orders.ordered_at >= start) & (orders.ordered_at < start + HORIZON)]


def invoke_monitor(*arguments):
    app = typer.Typer()
    app.command()(monitor_model)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_spec_without_batches_has_an_empty_list(tmp_path):
    spec = Workspace(tmp_path, SPEC, {}).write()
    assert json.loads(invoke_monitor(spec, "--json").stdout)["batches"] == []
    assert invoke_monitor(spec).stdout == 'No batch of "buys" has been scored yet.\n'


def test_score_is_null_until_complete_and_then_equals_pandas(workspace, orders):
    spec = write_orders(workspace, orders, "2024-09-29")
    august, september = json.loads(invoke_monitor(spec, "--json").stdout)["batches"]

    scores = read_scores(workspace, "2024-08-01")
    labels = scores.customer_id.isin(select_horizon(orders, "2024-08-01").customer_id)
    version = json.loads((spec.parent / "versions/buys/1/version.json").read_text())
    expected = {
        "cutoff": "2024-08-01",
        "model_version": 1,
        "row_count": len(scores),
        "score": pytest.approx(roc_auc_score(labels, scores.proba_1)),
        "status": "healthy",
        "expected_score": version["validation"]["score"],
        "prior_score": 0.5,
        "label_mean": pytest.approx(labels.mean()),
        "prediction_mean": pytest.approx(scores.proba_1.mean()),
        "drift": [],
    }
    assert {key: august[key] for key in expected} == expected
    assert august["score_low"] < august["score"] < august["score_high"]
    assert (september["score"], september["status"], september["drift"]) == (None, "pending", [])
    assert september["pending_row_count"] == september["row_count"]
    assert "The batch of 2024-08-01 is healthy" in invoke_monitor(spec).stdout


def test_degradation_lasts_until_a_later_batch_is_healthy(workspace, orders):
    august_rows = select_horizon(orders, "2024-08-01").index
    customers = orders.customer_id[august_rows].unique()
    scored = read_scores(workspace, "2024-08-01").customer_id
    replacements = dict(zip(customers, scored.sample(frac=1, random_state=0), strict=False))
    changed = orders.copy()
    changed.loc[august_rows, "customer_id"] = (
        orders.customer_id[august_rows].map(lambda key: replacements.get(key, key)).astype("int32")
    )

    result = monitor_batches(write_orders(workspace, changed, "2024-09-15"))
    assert result.degraded_batch == result.batches[0]
    assert f'<p class="warning">{result.summary}' in result.page.read_text()

    result = monitor_batches(write_orders(workspace, changed, "2024-10-05"))
    assert [batch.status for batch in result.batches] == ["degraded", "healthy"]
    assert result.degraded_batch is None

    workspace.spec["monitor"] = {"tolerance": 0.5}
    assert monitor_batches(workspace.write()).batches[0].status == "healthy"


def test_batch_of_a_trained_cutoff_is_in_sample(workspace):
    for cutoff in ("2024-07-01", "2024-07-15"):
        score_batch(workspace.spec_yaml_path, cutoff=cutoff)
    batches = monitor_batches(workspace.spec_yaml_path).batches
    assert [batch.status for batch in batches] == ["in_sample", "in_sample", "healthy", "pending"]
    assert "was trained on the outcomes" in batches[0].notes[0]


def test_batch_of_one_class_has_no_auc(workspace, orders):
    newcomers = orders.customer_id.where(orders.ordered_at < "2024-08-01", 10**6)
    spec = write_orders(workspace, orders.assign(customer_id=newcomers), "2024-09-05")
    batch = monitor_batches(spec).batches[0]
    assert (batch.score, batch.label_mean, batch.status) == (None, 0, "inconclusive")
    assert batch.notes == ["roc_auc is undefined for one class."]


def test_each_version_keeps_its_label_rule_and_metric(workspace, orders):
    before = monitor_batches(workspace.spec_yaml_path).batches[0]
    rule = {"table": "orders", "stat": "mean", "value": "amount"}
    workspace.spec |= {"label": rule, "metric": "mae", "target": "spend"}
    write_orders(workspace, orders, "2024-10-01")
    train_version(workspace)
    scores = score_batch(workspace.spec_yaml_path, version=2).predictions
    first, _, last = monitor_batches(write_orders(workspace, orders, "2024-11-05")).batches

    assert first == before
    means = select_horizon(orders, "2024-10-01").groupby("customer_id").amount.mean()
    joined = scores.join(means, on="customer_id", how="inner")
    assert last.score == pytest.approx(mean_absolute_error(joined.amount, joined.prediction))
    assert (last.metric, last.labelled_row_count) == ("mae", len(joined))
    assert last.notes == [
        f"{len(scores) - len(joined)} rows have no defined label and are left out."
    ]

    shutil.rmtree(workspace.workspace_directory / "versions/buys/1")
    first = monitor_batches(workspace.spec_yaml_path).batches[0]
    assert (first.score, first.notes) == (None, ["Version 1 was deleted."])


def test_batch_of_a_deleted_version_has_a_score_but_no_expectation(workspace):
    before = monitor_batches(workspace.spec_yaml_path).batches[0]
    versions = workspace.workspace_directory / "versions/buys"
    (versions / "1").rename(versions / "2")
    batch = monitor_batches(workspace.spec_yaml_path).batches[0]
    assert (batch.score, batch.expected_score, batch.status) == (before.score, None, "inconclusive")


@pytest.mark.parametrize("removed", ["old events", "churned customers", "file"])
def test_complete_result_outlasts_its_events(workspace, orders, removed):
    before = monitor_batches(write_orders(workspace, orders, "2024-10-05")).batches
    if removed == "old events":
        write_orders(workspace, orders[orders.ordered_at >= "2024-08-20"], "2024-11-20")
    elif removed == "churned customers":
        recent_customers = orders.customer_id[orders.ordered_at >= "2024-11-01"]
        write_orders(workspace, orders[orders.customer_id.isin(recent_customers)], "2024-11-20")
    else:
        (workspace.workspace_directory / "orders.csv").unlink()
    assert monitor_batches(workspace.spec_yaml_path).batches == before
    assert [batch.status for batch in before] == ["healthy", "healthy"]


def test_late_events_change_a_complete_result(workspace, orders):
    punctual = orders.drop(index=select_horizon(orders, "2024-08-01").index[::2])
    before = monitor_batches(write_orders(workspace, punctual, "2024-09-05")).batches[0]
    after = monitor_batches(write_orders(workspace, orders, "2024-09-05")).batches[0]
    scores = read_scores(workspace, "2024-08-01")
    labels = scores.customer_id.isin(select_horizon(orders, "2024-08-01").customer_id)
    assert before.label_mean < after.label_mean == pytest.approx(labels.mean())


def test_window_that_starts_before_the_records_has_no_score(workspace, orders):
    extract = orders[orders.ordered_at >= "2024-09-01"]
    august, september = monitor_batches(write_orders(workspace, extract, "2024-10-05")).batches
    assert (august.score, august.label_mean, august.status) == (None, None, "inconclusive")
    assert "precede the records" in august.notes[0]
    assert september.status == "healthy"


def test_page_cannot_overwrite_an_input(workspace):
    with pytest.raises(Mistake, match="would overwrite"):
        monitor_batches(workspace.spec_yaml_path, out=workspace.workspace_directory / "orders.csv")


def test_outcomes_come_from_the_training_file_as_it_grows(tmp_path):
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(600), "day": np.arange(600) // 5})
    rows["size"] = generator.normal(size=600)
    rows["weight"] = generator.integers(1, 4, 600)
    rows["result"] = np.where(rows["size"] + generator.normal(size=600) > 0.5, "late", "on time")
    spec = {
        "name": "<b>parcels</b>",
        "train": "train.csv",
        "key": "id",
        "cutoff": "day",
        "horizon": "5",
        "target": "result",
        "weight": "weight",
        "metric": "log_loss",
        "features": {"size": {"kind": "columns", "columns": "size"}},
        "models": SPEC["models"],
        "folds": {"count": 2},
    }
    workspace = Workspace(tmp_path, spec, {"train": rows[:400]})
    train_version(workspace)
    scored = rows[400:500]
    scores = score_batch(workspace.spec_yaml_path, rows=scored[["id", "day", "size"]]).predictions

    def evaluate_batch(labelled):
        workspace.tables["train"] = labelled.sample(frac=1, random_state=0)
        result = monitor_batches(workspace.write())
        assert "<b>" not in result.page.read_text()
        return result.batches[0]

    def compute_log_loss(count):
        labels, weights = scored.result[:count] == "late", scored.weight[:count]
        return pytest.approx(log_loss(labels, scores.proba_late[:count], sample_weight=weights))

    partial = evaluate_batch(rows[:460])
    assert (partial.score, partial.pending_row_count) == (None, 40)
    assert partial.provisional_score == compute_log_loss(60)
    assert evaluate_batch(rows.drop(index=[498, 499])).score == compute_log_loss(98)
    complete = evaluate_batch(rows[:500])
    assert (complete.score, complete.status) == (compute_log_loss(100), "healthy")
    assert evaluate_batch(rows[450:]) == complete  # a rolling extract
    shutil.rmtree(next(tmp_path.glob("versions/*/batches/outcomes")))
    assert evaluate_batch(rows[450:]).score is None


def test_each_set_of_rows_is_a_batch_of_a_model_without_a_cutoff(tmp_path):
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(500), "size": generator.normal(size=500)})
    rows["grade"] = np.array(["low", "medium", "high"])[np.digitize(rows["size"], [-0.5, 0.5])]
    spec = {
        "name": "grades",
        "train": "train.csv",
        "test": "test.csv",
        "key": "id",
        "target": "grade",
        "metric": "accuracy",
        "features": {"size": {"kind": "columns", "columns": "size"}},
        "models": SPEC["models"],
        "folds": {"count": 2},
    }
    unlabelled = rows.drop(columns="grade")
    workspace = Workspace(tmp_path, spec, {"train": rows[:300], "test": unlabelled[300:380]})
    train_version(workspace)
    first = score_batch(workspace.spec_yaml_path).predictions
    score_batch(workspace.spec_yaml_path, rows=unlabelled[490:])  # these never get labels
    workspace.tables |= {"train": rows[:450], "test": unlabelled[380:450]}
    score_batch(workspace.write())
    batches = monitor_batches(workspace.spec_yaml_path).batches

    summaries = [(batch.row_count, batch.is_ad_hoc, batch.status) for batch in batches]
    assert summaries == [(80, False, "healthy"), (10, True, "pending"), (70, False, "healthy")]
    assert batches[0].score == np.mean(first.prediction == rows.grade[300:380].to_numpy())
    workspace.tables["test"] = unlabelled[300:380][::-1]
    assert score_batch(workspace.write()).is_unchanged
    assert monitor_batches(workspace.spec_yaml_path).batches == batches


def test_growth_after_a_fixed_training_cutoff_is_not_drift(tmp_path, orders):
    regulars = pd.DataFrame({"customer_id": np.arange(400)})
    generator = np.random.default_rng(0)
    orders = orders.assign(customer_id=generator.integers(0, 400, len(orders)))
    spec = {key: value for key, value in SPEC.items() if key != "population"}
    spec |= {"train": "rows.csv", "test": "rows.csv", "key": "customer_id", "cutoff": "2024-07-01"}
    spec |= {"folds": {"count": 2}, "label": {"table": "orders", "where": "amount > 40"}}
    products = {"kind": "pivot", "table": "orders", "column": "product_id", "intermediate": True}
    spec["features"] = SPEC["features"] | {
        "products": products | {"sparse": True},
        "selected": {"kind": "screen", "reads": "products", "min_z": 0.1},
    }
    workspace = Workspace(tmp_path, spec, {"rows": regulars})
    write_orders(workspace, orders, "2024-08-01")
    train_version(workspace)

    def find_drifted_features(events):
        batch = score_batch(write_orders(workspace, events, "2024-11-01"))
        return {drift.column for drift in batch.drift} - {"prediction"}

    assert find_drifted_features(orders) == set()
    assert "orders.mean(amount)" in find_drifted_features(orders.assign(amount=orders.amount * 2))
    version = json.loads((tmp_path / "versions/buys/1/version.json").read_text())
    assert {histogram["block"] for histogram in version["profile"]} == {"", "orders"}
