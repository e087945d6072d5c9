"""Test the previous-period baseline: its mapping, and its use in the blend and the saved model."""

import numpy as np
import pandas as pd
import pytest
from support import Workspace, make_labels

from foldloom.ensemble.graph import EnsembleGraph
from foldloom.ensemble.oof import OutOfFoldPredictions
from foldloom.ensemble.previous_period import apply_label_mapping, fit_label_mapping
from foldloom.errors import UsageError
from foldloom.metrics.losses import compute_loss_and_gradient
from foldloom.pipeline.run_factory import create_training_run
from foldloom.pipeline.run_options import RunOptions

ENTITY_COUNT = 80
BASELINE_STEP = "baseline previous period"


def fit_and_apply(previous, labels, loss, queries):
    mapping = fit_label_mapping(np.array(previous, float), labels, loss)
    return apply_label_mapping(np.array(queries, float), mapping)


def test_classes_get_smoothed_weighted_frequencies():
    labels = make_labels([0, 0, 1, 1, 1], weights=np.array([1, 1.5, 0.5, 1, 1]))
    predictions = fit_and_apply([0, 0, 0, 1, 1], labels, "log", [0, 1, 5, np.nan])
    np.testing.assert_allclose(predictions[:, 1], [1 / 4, 2.5 / 3, 2.5 / 3, 1 / 2])


def test_many_previous_values_are_binned_by_decile():
    previous = np.arange(100)
    labels = make_labels((previous >= 50).astype(int))
    predictions = fit_and_apply(previous, labels, "log", [-5, 49, 50, 1000])
    np.testing.assert_allclose(predictions[:, 1], np.array([0.5, 0.5, 10.5, 10.5]) / 11)


def test_scale_suits_the_loss():
    # Of four entities with equal previous spend, three keep a third and one triples it.
    previous = np.repeat(np.geomspace(3, 3000, 30), 4)
    labels = make_labels(previous * np.tile([1 / 3, 1 / 3, 1 / 3, 3], 30))
    for loss, scale in (("absolute", 1 / 3), ("squared", 1), ("poisson", 1)):
        predictions = fit_and_apply(previous, labels, loss, [300, 3000])
        np.testing.assert_allclose(predictions[:, 0], [300 * scale, 3000 * scale], rtol=1e-3)


def test_zero_and_undefined_previous_labels_get_their_own_constants():
    active = np.arange(1.0, 21)
    previous = np.concatenate([active, np.zeros(20), np.full(20, np.nan)])
    labels = make_labels(np.concatenate([2 * active + 10, np.full(20, 1.0), np.full(20, 7.0)]))
    predictions = fit_and_apply(previous, labels, "squared", [50, 0, np.nan, -100])
    np.testing.assert_allclose(predictions[:, 0], [110, 1, 7, 1], rtol=1e-3)


@pytest.mark.parametrize("constant", [0, 4, np.nan])
@pytest.mark.parametrize("loss", ["absolute", "squared", "squared_log", "tweedie 1.5"])
def test_constant_previous_label_gives_the_best_constant(loss, constant):
    labels = make_labels(np.arange(9.0) ** 2)
    predictions = fit_and_apply([constant] * 9, labels, loss, [constant] * 9)
    grid_losses = [
        compute_loss_and_gradient(loss, labels, np.full((9, 1), value))[0] for value in range(1, 64)
    ]
    assert compute_loss_and_gradient(loss, labels, predictions)[0] <= min(grid_losses) + 1e-6


@pytest.fixture
def spend(tmp_path):
    """Return synthetic daily payments whose level only the label's table reveals."""
    random = np.random.default_rng(0)
    payments = pd.DataFrame(
        {"id": np.repeat(range(ENTITY_COUNT), 70), "day": np.tile(range(70), ENTITY_COUNT)}
    )
    levels = random.lognormal(3, 1, ENTITY_COUNT)[payments["id"]]
    payments["amount"] = (levels * random.uniform(0.5, 1.5, len(payments))).round()
    entities = pd.DataFrame({"id": range(ENTITY_COUNT), "flag": np.arange(ENTITY_COUNT) % 2})
    spec = {
        "name": "spend",
        "train": "train.csv",
        "test": "test.csv",
        "key": ["id", "day"],
        "cutoff": "day",
        "horizon": 10,
        "target": "spend",
        "label": {"table": "payments", "stat": "sum", "value": "amount"},
        "metric": "mae",
        "tables": {"payments": {"path": "payments.csv", "link": "id", "time": "day", "delay": 2}},
        "features": {"entity": {"kind": "columns"}},
        "models": {"lightgbm": {"rounds": 3, "num_leaves": 2}},
        "folds": {"count": 3},
    }
    tables = {
        "train": entities.merge(pd.DataFrame({"day": [10, 20, 30, 40, 50]}), how="cross"),
        "test": entities.assign(day=60),
        "payments": payments,
    }
    return Workspace(tmp_path, spec, tables)


def read_baseline_predictions(workspace):
    return OutOfFoldPredictions.open(workspace.get_step_file_path(BASELINE_STEP, "oof.parquet"))


@pytest.mark.integration
def test_saved_model_applies_the_baseline_to_the_events_known_at_the_cutoff(spend):
    spend.tables["train"] = spend.tables["train"].query("day >= 30")
    spend.spec |= {"shift": {"by": 15, "constant": "flag"}, "holdout": 0.2}
    result = spend.train(seeds=2)
    scores = result.leaderboard.set_index("name")["score"]
    assert scores["previous period"] < scores["lightgbm"] / 4
    assert result.holdout.value < scores["lightgbm"] / 4

    model = result.model
    test, payments = spend.tables["test"], spend.tables["payments"]
    mapping = model.manifest.ensemble["nodes"]["previous period"]["learned"]
    assert mapping["scale"] == pytest.approx(10 / 8, rel=0.05)  # the delay hides 2 of 10 days
    known = payments[payments["day"].between(50, 57)]
    previous = known.groupby("id")["amount"].sum().to_numpy()
    expected = np.maximum(mapping["scale"] * previous + mapping["offset"], mapping["minimum"])
    weights = EnsembleGraph.from_json(model.manifest.ensemble).compute_effective_weights()
    weight = weights["previous period"] + weights["previous period, seed 1"]
    assert weight > 0.9
    # What remains is the booster's share, which depends only on the flag.
    remainder = result.predictions["prediction"] - weight * expected
    np.testing.assert_allclose(remainder.groupby(test["flag"]).std(), 0, atol=1e-9)

    altered = payments.assign(amount=payments["amount"].where(payments["day"] < 58, 1e6))
    explained = model.predict(test, {"payments": altered}, explain=True)
    pd.testing.assert_frame_equal(explained[list(result.predictions)], result.predictions)
    assert explained["explains"][0].startswith("lightgbm")
    single = model.predict(test[7:8], {"payments": known[known["id"] == 7]})
    assert single["prediction"].tolist() == [result.predictions["prediction"][7]]


@pytest.mark.integration
def test_exact_baseline_is_saved_without_any_model(spend):
    spend.tables["payments"]["amount"] = spend.tables["payments"]["id"] + 1
    spend.spec["models"] = {"linear": {}}
    result = spend.train()
    assert result.model.manifest.models == {}
    expected = 10 * (spend.tables["test"]["id"] + 1)
    np.testing.assert_allclose(result.predictions["prediction"], expected, atol=0.1)
    with pytest.raises(UsageError, match="has only a baseline"):
        result.model.predict(spend.tables["test"], explain=True)


@pytest.mark.integration
def test_fold_predictions_ignore_the_labels_of_the_fold(spend):
    spend.tables["train"] = spend.tables["train"].query("day == 50")
    spend.spec["folds"] = {"kind": "given", "column": "flag", "count": 2}
    spend.train(only=[BASELINE_STEP])
    before = read_baseline_predictions(spend).values
    payments = spend.tables["payments"]
    payments.loc[(payments["id"] % 2 == 0) & (payments["day"] >= 50), "amount"] *= 5
    spend.train(only=[BASELINE_STEP])
    after = read_baseline_predictions(spend).values
    np.testing.assert_array_equal(after[::2], before[::2])
    assert after[1::2].sum() == pytest.approx(5 * before[1::2].sum(), rel=1e-3)


@pytest.mark.integration
def test_windows_that_start_before_the_records_do_not_bias_the_scale(spend):
    spend.tables["train"] = spend.tables["train"].replace({"day": {10: 3, 20: 4}})
    spend.train(only=[BASELINE_STEP])
    graph = EnsembleGraph.open(spend.get_step_file_path(BASELINE_STEP, "ensemble.json"))
    assert graph.nodes[graph.result].learned["scale"] == pytest.approx(10 / 8, rel=0.04)


@pytest.mark.integration
def test_members_exclude_the_baseline_from_the_blend_but_not_from_the_leaderboard(spend):
    spend.spec["models"] = {"previous period": {"kind": "lightgbm", "rounds": 3}}
    spend.spec["ensemble"] = {"members": "previous period"}
    result = spend.train()
    leaderboard = result.leaderboard.set_index("name")
    assert leaderboard.index[:2].tolist() == ["blend", "previous period, baseline"]
    assert leaderboard["weight"].dropna().tolist() == [1]
    assert result.model.predictor.get_required_tables() == []


@pytest.mark.integration
def test_baseline_without_gain_leaves_the_model_alone(spend):
    spend.spec["label"] = {"table": "payments", "where": "day % 20 < 10 AND amount > 0"}
    spend.spec |= {"metric": "log_loss", "models": {"lightgbm": {"rounds": 60}}}
    train = spend.tables["train"]
    train["spend"] = train["flag"]
    result = spend.train()
    remarks = result.leaderboard.set_index("name")["remark"]
    assert remarks["previous period"].endswith("left out: no gain")
    assert remarks["blend"].endswith(" alone")
    assert result.model.predictor.get_required_tables() == []


@pytest.mark.integration
def test_time_limited_run_blends_the_baseline(spend):
    run = create_training_run(spend.write_and_open_project(), RunOptions(time_limit=0.01))
    leaderboard = spend.execute_without_prefect(run).leaderboard.set_index("name")
    assert "stand-in" in leaderboard.index
    assert leaderboard.loc["previous period", "weight"] > 0.9
