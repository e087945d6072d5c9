"""Test runs whose rows come from a population."""

import numpy as np
import pandas as pd
import pytest
from support import Workspace

import foldloom
from foldloom.dataset.splits.splitters import Split
from foldloom.engine.executor import StepExecutor
from foldloom.engine.scheduler import run_steps_locally
from foldloom.engine.step import select_ancestors
from foldloom.errors import Mistake
from foldloom.experiments.ablation import AblationWorkflow
from foldloom.pipeline.graphs.features import EXPORT_FEATURES, FeatureGraph
from foldloom.pipeline.graphs.training import build_training_graph
from foldloom.project.project import ResolvedProject
from foldloom.tables import loader


def make_orders(end):
    """Return the synthetic orders before `end`. New customers keep appearing."""
    random = np.random.default_rng(0)
    seconds = np.sort(random.integers(0, 240 * 86400, 3000))
    rates = random.gamma(0.5, 1, 150)
    orders = pd.DataFrame(
        {
            "buyer": random.choice(150, 3000, p=rates / rates.sum()),
            "t": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, unit="s"),
            "amount": random.gamma(2, 10, 3000).round(2),
        }
    )
    return orders[(orders.t < end) & (orders.buyer < 80 + seconds / 86400 / 3)]


def make_workspace(directory, end="2024-07-01", **settings):
    spec = {
        "name": "buys",
        "population": {"table": "orders", "every": "1 month", "active_within": "60 days"},
        "key": ["customer", "as_of"],
        "cutoff": "as_of",
        "horizon": "1 month",
        "target": "buys",
        "label": {"table": "orders"},
        "metric": "roc_auc",
        "tables": {"orders": {"path": "orders.csv", "link": {"buyer": "customer"}, "time": "t"}},
    }
    return Workspace(directory, spec | settings, {"orders": make_orders(end)})


def select_buyers(orders, start, end):
    return sorted(set(orders.buyer[(orders.t >= start) & (orders.t < end)]))


def run_in_process(project, graph, step_name):
    """Run `step_name` and its ancestors, and return a function that gives an output's path."""
    executor = StepExecutor(project.store, "buys", project.spec_directory, in_process=True)
    results = run_steps_locally(select_ancestors(graph, [step_name]).values(), executor)
    return lambda step, file: project.store.get_object_path(results[step].artifact.files[file])


def export_features(project):
    graph = FeatureGraph(project).build_export_graph(test=False)
    get_path = run_in_process(project, graph, EXPORT_FEATURES)
    return pd.read_parquet(get_path(EXPORT_FEATURES, "features.parquet"))


@pytest.mark.integration
def test_appended_month_moves_the_rows_forward_and_cached_equals_cold(tmp_path):
    settings = {
        "features": {"orders": {"kind": "auto", "table": "orders"}},
        "models": {"linear": {}},
    }
    workspace = make_workspace(tmp_path / "cached", "2024-04-01", **settings)
    assert set(workspace.train("fast").oof.as_of.astype(str)) == {"2024-03-01"}
    orders = workspace.tables["orders"] = make_orders("2024-05-01")
    result = workspace.train("fast")
    assert "orders.csv" in result.reasons["load orders"]
    assert set(result.oof.as_of.astype(str)) == {"2024-03-01", "2024-04-01"}
    assert set(result.predictions.as_of.astype(str)) == {"2024-05-01"}
    assert result.predictions.customer.tolist() == select_buyers(orders, "2024-03-02", "2024-05-01")
    cold = make_workspace(tmp_path / "cold", "2024-05-01", **settings).train("fast")
    pd.testing.assert_frame_equal(result.predictions, cold.predictions)
    pd.testing.assert_frame_equal(result.oof, cold.oof)
    rows = result.predictions[["customer", "as_of"]]
    predictions = foldloom.load_model(result.out / "model").predict(rows, {"orders": orders})
    pd.testing.assert_frame_equal(predictions, result.predictions)


def test_export_has_the_rows_and_labels_of_pandas_and_no_id_or_cutoff_feature(tmp_path):
    workspace = make_workspace(
        tmp_path,
        label={"table": "orders", "stat": "none"},
        derive={"parity": "customer % 2", "importance": "1 + month(as_of)"},
        weight="importance",
    )
    orders = workspace.tables["orders"]
    project = ResolvedProject.open(workspace.write(), {"orders": orders}, preset=None)
    features = export_features(project)
    expected = []
    for cutoff in pd.date_range("2024-02-01", "2024-06-01", freq="MS"):
        buyers = select_buyers(orders, cutoff, cutoff + pd.DateOffset(months=1))
        active = select_buyers(orders, cutoff - pd.Timedelta(days=60), cutoff)
        expected += [[customer, cutoff.date(), customer not in buyers] for customer in active]
    assert features[["customer", "as_of", "buys"]].to_numpy().tolist() == expected
    names = features.columns.drop(["customer", "as_of", "buys"])
    assert {"parity", "orders.recency"} <= set(names)
    assert not names.str.contains("customer|buyer|as_of|cutoff|importance").any()


@pytest.mark.integration
def test_ablation_of_the_only_table_compares_with_the_prior(tmp_path):
    workspace = make_workspace(tmp_path, "2024-04-01")
    result = workspace.execute_without_prefect(
        AblationWorkflow(workspace.write_and_open_project(), None, ["orders"])
    )
    assert result.score + result.block_effects[0].change.value == pytest.approx(0.5)


def test_daily_population_has_the_weekday_as_a_feature(tmp_path):
    population = {"table": "orders", "every": "1 day", "start": "2024-01-29"}
    workspace = make_workspace(tmp_path, "2024-02-02", population=population, horizon="1 day")
    features = export_features(workspace.write_and_open_project())
    assert features.groupby("as_of")["weekday of the cutoff"].first().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("end", "settings", "expected_months"),
    [
        ("2024-03-01", {}, [[2]] * 5),
        ("2024-04-01", {}, [[3]]),
        ("2024-04-01", {"ensemble": {"stacks": {"stack": {}}}}, [[3], [3]]),
        ("2024-05-01", {}, [[3], [4]]),
        ("2024-06-01", {}, [[3], [4], [5]]),
        ("2024-06-01", {"holdout": 0.1}, [[3], [4]]),
        ("2024-05-01", {"horizon": "2 months"}, [[2, 3]] * 3),
        ("2024-08-01", {"horizon": "2 months", "holdout": 0.3}, [[2, 3]] * 3),
    ],
)
def test_default_folds_suit_the_number_of_cutoffs(tmp_path, end, settings, expected_months):
    workspace = make_workspace(tmp_path, end, models={"linear": {}}, **settings)
    project = ResolvedProject.open(workspace.write(), preset="fast")
    get_path = run_in_process(project, build_training_graph(project), "folds")
    rows = pd.read_parquet(get_path("label rows", "rows.parquet"))
    months = pd.to_datetime(rows.as_of).dt.month
    assert project.spec.folds.count == len(expected_months)
    for number, expected in enumerate(expected_months, 1):
        fold = Split.open(get_path("folds", f"fold {number}.parquet"))
        assert sorted(set(months[fold.validation])) == expected
        if 2 in expected:
            assert set(rows.customer[fold.train]).isdisjoint(rows.customer[fold.validation])
        else:
            assert sorted(set(months[fold.train])) == list(range(2, expected[0]))


def test_event_table_is_parsed_once(tmp_path, monkeypatch):
    parsed_tables = []
    read_table = loader.read_training_table

    def record_read(files, options, name, id_columns):
        parsed_tables.append(name)
        return read_table(files, options, name, id_columns)

    monkeypatch.setattr(loader, "read_training_table", record_read)
    project = make_workspace(tmp_path).write_and_open_project()
    run_in_process(project, build_training_graph(project), "folds")
    assert parsed_tables == ["orders"]


def test_labels_from_another_table_wait_for_that_table(tmp_path):
    workspace = make_workspace(
        tmp_path,
        label={"table": "returns", "expression": "sum(amount) > 20"},
        features={"orders": {"kind": "auto", "table": "orders"}},
    )
    workspace.spec["tables"]["returns"] = workspace.spec["tables"]["orders"] | {
        "path": "returns.csv"
    }
    returns = workspace.tables["returns"] = make_orders("2024-04-15")[::2]
    features = export_features(workspace.write_and_open_project())
    assert str(features.as_of.max()) == "2024-03-01"
    totals = returns[returns.t.dt.month == 3].groupby("buyer").amount.sum()
    last = features[features.as_of == features.as_of.max()]
    assert last.buys.tolist() == (totals.reindex(last.customer) > 20).tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train": "orders.csv"}, 'cannot have "train" too'),
        ({"test": "orders.csv"}, 'cannot have "test" too'),
        ({"shift": {"by": "1 month"}}, 'cannot have "shift" too'),
        ({"label": None}, '"population" needs "label" too'),
        ({"key": "customer"}, "[customer, as_of], but it is [customer]"),
        ({"cutoff": "2024-03-01"}, '"cutoff" names the column for the cutoffs'),
        ({"derive": {"as_of": "1"}}, "cannot be derived"),
        ({"population": {"table": "order", "every": "1 day"}}, 'Did you mean "orders"?'),
        ({"population": {"table": "orders", "every": "0 days"}}, "must be longer than 0"),
        ({"tables": {"orders": {"path": "orders.csv", "link": "buyer"}}}, 'needs a "time"'),
        ({"label": {"table": "orders", "stat": "mean"}}, '"stat: mean" and "value" go together'),
        ({"label": {"table": "orders", "stat": "none", "value": "amount"}}, 'takes no "value"'),
        ({"label": {"table": "orders", "stat": "none", "expression": "count()"}}, "give either"),
        ({"horizon": "1 year"}, "spec.yaml:2: no cutoff has complete labels yet"),
    ],
)
def test_contradictory_spec_is_rejected(tmp_path, settings, message):
    with pytest.raises(Mistake) as error:
        make_workspace(tmp_path, **settings).write_and_open_project()
    assert message in error.value.message
