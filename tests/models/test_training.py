"""Target transforms, bias correction and loss substitution in `fit_model`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import Workspace, make_labels, save_and_reload_state

from foldloom import load_model
from foldloom.dataset.matrix import Column, Matrix
from foldloom.errors import SpecError
from foldloom.metrics.losses import compute_loss_and_gradient
from foldloom.models.base import Examples, Fitting, Model
from foldloom.models.preprocessing.target_transform import (
    TargetTransformer,
    TargetTransformFunction,
    select_target_transform,
)
from foldloom.models.training import fit_model, select_iteration_count

LIGHTGBM = {"kind": "lightgbm", "learning_rate": 0.2, "max_rounds": 60, "num_leaves": 4}
XGBOOST = {"kind": "xgboost", "learning_rate": 0.2, "max_rounds": 60, "max_depth": 2}
CATBOOST = {"kind": "catboost", "learning_rate": 0.2, "max_rounds": 60, "depth": 2}
MLP = {"kind": "mlp", "seeds": 2, "layers": [16], "max_epochs": 8, "learning_rate": 0.02}


class LeastSquaresLine(Model):
    """A user-defined model that supports no deviance loss."""

    def fit(self, train, fitting):
        assert fitting.loss in ("squared", "absolute")
        return {"line": np.polyfit(train.features.dense[:, 0], train.labels.values, 1)}

    def predict(self, features, restored):
        return np.polyval(restored["line"], features.dense[:, 0])


def make_lognormal_examples(row_count, seed):
    """Given x, the median is 100 exp(x) and the mean is exp(1/2) times that."""
    x, noise, other = np.random.default_rng(seed).normal(size=(3, row_count))
    features = Matrix.of({"x": x / 2, "other": other}, row_count)
    return Examples(features, make_labels(100 * np.exp(x / 2 + noise)))


def make_count_examples(row_count, seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=row_count)
    return Examples(Matrix.of({"x": x}, row_count), make_labels(1.0 * generator.poisson(np.exp(x))))


def fit_and_predict(model, train, test_set, loss, state_directory=None):
    if isinstance(model, dict):
        model = Model.build(model)
    fitting = Fitting(loss)
    if model.needs_rounds():
        first, second = np.array_split(np.arange(len(train.labels)), 2)
        rounds = select_iteration_count(model, train.take(first), train.take(second), fitting)
        fitting = replace(fitting, rounds=rounds)
    state = fit_model(model, train, fitting)
    restored = model.load(
        save_and_reload_state(state, state_directory) if state_directory else state
    )
    return model.predict_and_validate(test_set.features, restored, test_set.labels.target)


@pytest.mark.parametrize(
    ("transform", "value", "expected"),
    [
        (TargetTransformFunction("log", 200), np.e**6 - 200, 6),
        (TargetTransformFunction("root"), 81, 3),
        (TargetTransformFunction(), -2, -2),
    ],
)
def test_transform_and_inverse_match_known_values(transform, value, expected):
    assert transform.apply(np.array([value])) == pytest.approx(expected)
    assert transform.apply_inverse(np.array([expected])) == pytest.approx(value)


def test_automatic_transform_is_a_log_for_skewed_labels():
    skewed = make_lognormal_examples(2000, 0).labels
    selected = select_target_transform(skewed, "absolute")
    assert (selected.name, selected.shift) == ("log", pytest.approx(10, rel=0.1))
    assert select_target_transform(skewed, "squared", allow_for_mean_loss=True) == selected


def test_squared_log_loss_selects_log1p():
    skewed = make_lognormal_examples(2000, 0).labels
    assert select_target_transform(skewed, "squared_log") == TargetTransformFunction("log", 1)


def test_automatic_transform_is_the_identity_otherwise():
    skewed = make_lognormal_examples(2000, 0).labels
    for values, loss in [
        (skewed.values, "squared"),
        (skewed.values, "poisson"),
        (skewed.values - 100, "absolute"),
        (np.log(skewed.values) + 10, "absolute"),
        (np.zeros(10), "absolute"),
        (1.0 * (skewed.values > 500), "absolute"),
    ]:
        assert select_target_transform(make_labels(values), loss) == TargetTransformFunction()


@pytest.mark.parametrize(
    ("target", "loss"), [("log", "squared"), ("root", "poisson"), ("unskew", "squared")]
)
@pytest.mark.integration
def test_a_transform_does_not_bias_the_mean_of_a_model_that_overfits(target, loss, tmp_path):
    # These trees memorise their training labels, so in-sample rows would show almost no bias.
    model = {"kind": "extra_trees", "trees": 30, "min_samples_leaf": 1, "target": target}
    train = make_lognormal_examples(4000, 0)
    test_set = make_lognormal_examples(4000, 1)
    mean = train.labels.values.mean()
    assert fit_and_predict(model, train, test_set, "absolute").mean() < 0.8 * mean
    assert fit_and_predict(model, train, test_set, loss, tmp_path).mean() == pytest.approx(
        mean, rel=0.06
    )


def test_bias_correction_uses_sample_weights():
    train = make_lognormal_examples(3000, 0)
    train = replace(
        train, labels=replace(train.labels, weights=1 + 3.0 * (train.labels.values > 200))
    )
    values = fit_and_predict(LeastSquaresLine(target="log"), train, train, "squared")[:, 0]
    weights = train.labels.weights
    assert weights @ values == pytest.approx(weights @ train.labels.values, rel=0.01)


@pytest.mark.parametrize(
    "model",
    [LeastSquaresLine(), MLP]
    + [
        booster | {"robust_loss": loss}
        for booster in (LIGHTGBM, XGBOOST)
        for loss in ("huber", "fair")
    ],
)
def test_absolute_loss_predicts_the_median(model):
    test_set = make_lognormal_examples(3000, 1)
    values = fit_and_predict(model, make_lognormal_examples(2000, 0), test_set, "absolute")[:, 0]
    assert np.mean(test_set.labels.values < values) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("booster", [LIGHTGBM, XGBOOST])
@pytest.mark.parametrize("robust_loss", ["huber", "fair"])
def test_robust_losses_predict_the_weighted_median_despite_outliers(booster, robust_loss):
    model = booster | {"robust_loss": robust_loss, "rounds": 60}
    generator = np.random.default_rng(0)
    x = generator.normal(size=2000)
    is_outlier = generator.random(2000) < 0.1
    train = Examples(Matrix.of({"x": x}, 2000), make_labels(x + 30 * is_outlier))
    assert np.abs(fit_and_predict(model, train, train, "absolute")[:, 0] - x).mean() < 0.6
    weighted_train = replace(
        train, labels=replace(train.labels, weights=np.where(is_outlier, 9, 0.1))
    )
    assert np.median(fit_and_predict(model, weighted_train, train, "absolute")[:, 0] - x) > 29


@pytest.mark.parametrize("loss", ["poisson", "tweedie 1.3", "tweedie 2.0", "squared_log"])
@pytest.mark.parametrize("model", [LeastSquaresLine(), LIGHTGBM, XGBOOST, CATBOOST, MLP])
@pytest.mark.integration
def test_any_model_learns_under_any_loss(model, loss, tmp_path):
    train = make_count_examples(1000, 0)
    test_set = make_count_examples(1000, 1)
    if loss == "tweedie 2.0":  # the gamma deviance needs positive labels
        train, test_set = (
            replace(part, labels=make_labels(part.labels.values + 1)) for part in (train, test_set)
        )
    values = fit_and_predict(model, train, test_set, loss, tmp_path)
    constant = np.full(values.shape, train.labels.compute_weighted_mean())
    model_loss, constant_loss = (
        compute_loss_and_gradient(loss, test_set.labels, predictions)[0]
        for predictions in (values, constant)
    )
    assert model_loss < 0.8 * constant_loss
    assert values.min() >= 0
    if loss != "squared_log":
        assert values.min() > 0
        assert values.mean() == pytest.approx(test_set.labels.values.mean(), rel=0.15)


def test_deviance_accepts_all_zero_labels():
    train = replace(make_count_examples(50, 0), labels=make_labels(np.zeros(50)))
    assert 0 < fit_and_predict(LIGHTGBM, train, train, "poisson").max() < 0.01


@pytest.mark.parametrize("name", ["log", "root"])
def test_inverse_transform_clips_extreme_predictions(name):
    transformer = TargetTransformer.from_labels(
        make_labels([1.0, 50.0]), "absolute", TargetTransformFunction(name, 5), False
    )
    assert transformer.inverse_transform(np.array([[1e30], [-1e30]]))[:, 0] == pytest.approx(
        [105, 0]
    )


def test_a_stacks_inputs_are_transformed_with_the_target():
    labels = make_lognormal_examples(200, 0).labels
    train = Examples(Matrix.of({Column("m", is_prediction=True): labels.values}, 200), labels)
    np.testing.assert_allclose(
        fit_and_predict(LeastSquaresLine(), train, train, "absolute")[:, 0],
        labels.values,
        rtol=1e-4,
    )


@pytest.mark.parametrize(
    ("settings", "task", "min_label", "message"),
    [
        ({"target": "log"}, "regression", 0, 'lowest value is 0. Give a "shift" above 0'),
        ({"target": "log", "shift": 2}, "regression", -3, '"shift" above 3'),
        ({"target": "root"}, "regression", -1, "cannot take the root"),
        ({"target": "log"}, "binary", 0, "not classes"),
        ({"shift": 200}, "regression", 1, '"shift" needs'),
    ],
)
def test_transform_is_rejected_outside_its_domain(settings, task, min_label, message):
    with pytest.raises(SpecError, match=message):
        Model.build(XGBOOST | settings).check_labels(task, min_label)


def test_root_transform_accepts_a_zero_label():
    Model.build(XGBOOST | {"target": "root"}).check_labels("regression", 0)


@pytest.mark.integration
def test_a_run_and_its_saved_model_predict_in_the_targets_units(tmp_path):
    examples = make_lognormal_examples(600, 0)
    train = pd.DataFrame(
        {"id": range(600), "x": examples.features.dense[:, 0], "y": examples.labels.values}
    )
    spec = {"name": "claims", "train": "train.csv", "key": "id", "target": "y", "metric": "mae"}
    spec |= {"folds": {"count": 2}, "ensemble": {"calibrate": "none"}}
    spec["models"] = {"lightgbm": {"rounds": 30, "target": "log", "shift": 20}}
    workspace = Workspace(tmp_path, spec, {"train": train})
    workspace.train()
    saved = load_model(workspace.run_output_directory / "model").predict(train.drop(columns="y"))
    for frame in (saved, pd.read_parquet(workspace.run_output_directory / "oof.parquet")):
        assert frame["prediction"].median() == pytest.approx(train["y"].median(), rel=0.2)
