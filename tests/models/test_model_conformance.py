"""The conformance suite for models. A new kind needs only a line in `EXAMPLES`."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from support import make_labels, predict_from_state, resolve_iteration_count, save_and_reload_state

from foldloom.dataset.matrix import Column, Matrix
from foldloom.metrics.losses import compute_loss_and_gradient
from foldloom.models.base import Examples, Fitting, Model
from foldloom.models.boosting.base import Booster
from foldloom.models.registry import MODELS

pytestmark = pytest.mark.integration

EXAMPLES = [
    {"kind": "catboost", "learning_rate": 0.2, "max_rounds": 60},
    {"kind": "catboost", "learning_rate": 0.2, "max_rounds": 60, "categories": "native"},
    {"kind": "extra_trees", "trees": 30, "max_features": 0.7},
    {"kind": "kernel_ridge"},
    {"kind": "knn", "neighbours": 15},
    {"kind": "lightgbm", "learning_rate": 0.2, "max_rounds": 60},
    {"kind": "linear"},
    {"kind": "linear", "method": "elastic_net"},
    {"kind": "mlp", "seeds": 2, "layers": [32], "max_epochs": 15, "learning_rate": 0.02},
    {"kind": "random_forest", "trees": 30},
    {"kind": "refined_forest", "trees": 30, "max_rounds": 5},
    {"kind": "sklearn.linear_model:LogisticRegression"},
    {"kind": "tabm", "seeds": 2, "layers": [32], "max_epochs": 15, "learning_rate": 0.02},
    {"kind": "xgboost", "learning_rate": 0.2, "max_rounds": 60, "categories": "native"},
]
PROBLEMS = [
    ("binary", "log"),
    ("multiclass", "log"),
    ("regression", "squared"),
    ("regression", "absolute"),
]
TRAIN_ROWS = np.arange(400)
TEST_ROWS = np.arange(400, 600)


@pytest.fixture(params=EXAMPLES, ids=lambda settings: settings["kind"])
def model(request):
    return Model.build(request.param)


def make_examples(task):
    generator = np.random.default_rng(0)
    x = generator.normal(size=600)
    level = generator.integers(12, size=600)
    features = {
        Column("x"): x,
        Column('odd, "name" [é]'): np.where(
            generator.random(600) < 0.3, np.nan, x + generator.normal(size=600)
        ),
        Column("level", [f"level {n}" for n in range(12)]): level,
        Column("flag", ["no", "yes"]): generator.integers(2, size=600),
        Column("empty"): np.full(600, np.nan),
        Column("constant"): np.ones(600),
    }
    signal = x + (level > 5) + generator.normal(0, 0.3, 600)
    values = (
        5000 + 100 * signal
        if task == "regression"
        else np.digitize(signal, [0.5] if task == "binary" else [0, 1])
    )
    return Examples(Matrix.of(features, 600), make_labels(values, task))


def search_and_fit(model, train, loss="log", seed=0):
    rows = np.arange(len(train.labels))
    inner_train = train.take(rows[rows % 4 > 0])
    validation_set = train.take(rows[::4])
    return model.fit(
        train, resolve_iteration_count(model, inner_train, validation_set, Fitting(loss, seed))
    )


def adapt_to_task(model, task):
    """Return `model`, or a regressor in place of a scikit-learn classifier for regression."""
    if task == "regression" and model.kind.endswith("LogisticRegression"):
        return Model.build({"kind": "sklearn.linear_model:Ridge"})
    return model


@pytest.fixture(scope="module")
def fit_cache():
    return {}


@pytest.fixture
def fit_result(model, task, loss, fit_cache):
    """One fit for each model and problem, shared by the tests that only read it."""
    key = (model.model_dump_json(), task, loss)
    if key not in fit_cache:
        model = adapt_to_task(model, task)
        dataset = make_examples(task)
        train = dataset.take(TRAIN_ROWS)
        test_set = dataset.take(TEST_ROWS)
        state = search_and_fit(model, train, loss)
        fit_cache[key] = SimpleNamespace(
            model=model,
            loss=loss,
            train=train,
            test_set=test_set,
            state=state,
            predictions=predict_from_state(model, state, test_set),
        )
    return fit_cache[key]


def test_every_kind_has_an_example():
    assert {settings["kind"] for settings in EXAMPLES} >= set(MODELS)


def test_settings_round_trip_through_json(model):
    assert Model.build(model.dump_settings()) == model


@pytest.mark.parametrize(("task", "loss"), PROBLEMS)
def test_loss_is_below_that_of_a_constant_prediction(fit_result):
    labels = fit_result.test_set.labels
    constant = np.tile(fit_result.train.labels.compute_weighted_mean(), (len(labels), 1))
    model_loss, _ = compute_loss_and_gradient(fit_result.loss, labels, fit_result.predictions)
    constant_loss, _ = compute_loss_and_gradient(fit_result.loss, labels, constant)
    assert model_loss < 0.75 * constant_loss


@pytest.mark.parametrize(("task", "loss"), PROBLEMS[:2])
def test_class_predictions_are_probabilities(fit_result):
    np.testing.assert_allclose(fit_result.predictions.sum(axis=1), 1)
    assert fit_result.predictions.min() >= 0


@pytest.mark.parametrize(("task", "loss"), PROBLEMS)
def test_reloaded_state_gives_equal_predictions(fit_result, tmp_path):
    state = save_and_reload_state(fit_result.state, tmp_path)
    actual = predict_from_state(fit_result.model, state, fit_result.test_set)
    np.testing.assert_array_equal(actual, fit_result.predictions)


@pytest.mark.parametrize(("task", "loss"), PROBLEMS)
def test_single_row_prediction_equals_batch_prediction(fit_result):
    row = fit_result.test_set.take(np.array([5]))
    actual = predict_from_state(fit_result.model, fit_result.state, row)
    np.testing.assert_allclose(actual, fit_result.predictions[[5]], rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(("task", "loss"), PROBLEMS)
def test_saved_state_contains_no_pickle(fit_result, tmp_path):
    save_and_reload_state(fit_result.state, tmp_path)
    assert not any(
        path.read_bytes().startswith(b"\x80") and path.suffix != ".safetensors"
        for path in tmp_path.iterdir()
    )


@pytest.mark.parametrize(("task", "loss"), [PROBLEMS[0], PROBLEMS[2]])
def test_fit_without_rounds_runs_early_stopping(model, task, loss):
    if not model.needs_rounds():
        assert model.ensure_rounds(make_examples(task), Fitting(loss)) == Fitting(loss)
        return
    dataset = make_examples(task)
    train = dataset.take(TRAIN_ROWS)
    test_set = dataset.take(TEST_ROWS)
    searched = model.ensure_rounds(train, Fitting(loss))
    assert searched.train_size_ratio == 1.25
    values = predict_from_state(model, model.fit(train, Fitting(loss)), test_set)
    np.testing.assert_array_equal(
        values, predict_from_state(model, model.fit(train, searched), test_set)
    )
    constant = np.tile(train.labels.compute_weighted_mean(), (len(TEST_ROWS), 1))
    assert (
        compute_loss_and_gradient(loss, test_set.labels, values)[0]
        < 0.6 * compute_loss_and_gradient(loss, test_set.labels, constant)[0]
    )


def test_the_same_seed_gives_the_same_model(model):
    dataset = make_examples("binary")
    states = [search_and_fit(model, dataset.take(TRAIN_ROWS)) for _ in range(2)]
    np.testing.assert_array_equal(
        *(predict_from_state(model, state, dataset.take(TEST_ROWS)) for state in states)
    )
    files = [
        {name: state[name] for name in state if isinstance(state[name], bytes)} for state in states
    ]
    assert files[0] == files[1]


@pytest.mark.parametrize(("task", "loss"), PROBLEMS[:3])
@pytest.mark.parametrize("constant", ["features", "labels"])
def test_constant_features_or_labels_predict_the_mean_label(model, constant, task, loss):
    model = adapt_to_task(model, task)
    train = make_examples(task).take(TRAIN_ROWS)
    if constant == "features":
        train = replace(train, features=train.features.select([4, 5]))
    else:
        train = replace(train, labels=replace(train.labels, values=train.labels.values * 0 + 1))
    values = predict_from_state(model, search_and_fit(model, train, loss), train).mean(axis=0)
    np.testing.assert_allclose(values, train.labels.compute_weighted_mean(), rtol=0.01, atol=0.15)


def test_sample_weights_shift_the_predictions(model):
    dataset = make_examples("binary")
    train = dataset.take(TRAIN_ROWS)
    weighted_train = replace(
        train, labels=replace(train.labels, weights=np.where(train.labels.values == 1, 1.9, 0.1))
    )
    unweighted, weighted = (
        predict_from_state(model, search_and_fit(model, train_set), dataset.take(TEST_ROWS))[
            :, 1
        ].mean()
        for train_set in (train, weighted_train)
    )
    assert weighted > unweighted + 0.02


def test_a_class_may_be_absent_from_a_fold(model):
    dataset = make_examples("multiclass")
    train = dataset.take(np.flatnonzero(dataset.labels.values[TRAIN_ROWS] != 1))
    state = search_and_fit(model, train)
    test_set = dataset.take(TEST_ROWS)
    values = predict_from_state(model, state, test_set)
    assert values[:, 1].mean() < 0.1 < values[:, 2].mean()
    if isinstance(model, Booster):
        scores = model.compute_contributions(test_set.features, model.restore(state)).sum(axis=2)
        odds = np.log(values[:, 2] / values[:, 0])
        np.testing.assert_allclose(scores[:, 2] - scores[:, 0], odds, atol=1e-4)


def test_predict_accepts_unseen_categories_and_extreme_values(model):
    dataset = make_examples("binary")
    state = search_and_fit(model, dataset.take(TRAIN_ROWS))
    test_set = dataset.take(np.arange(3))
    extreme_values = np.array(
        [[1e30] * 2 + [np.nan] * 2 + [1e30] * 2, [-1e30] * 2 + [np.nan] * 4, [np.nan] * 6],
        np.float32,
    )
    values = predict_from_state(
        model, state, replace(test_set, features=replace(test_set.features, dense=extreme_values))
    )
    assert values[0, 1] > values[1, 1]


def test_an_absent_sparse_entry_differs_from_a_zero(model):
    generator = np.random.default_rng(0)
    entry_kinds = generator.integers(4, size=600)  # absent, or one of -1, 0 and 1
    present = np.flatnonzero(entry_kinds)
    entries = sparse.csr_matrix(
        ((entry_kinds[present] - 2).astype(np.float32), (present, np.zeros(len(present), int))),
        (600, 1),
    )
    dense = Matrix.of({Column("noise", ["a", "b", "c"]): generator.integers(3, size=600)}, 600)
    dataset = Examples(
        replace(dense, sparse=entries, sparse_columns=[Column("days")]),
        make_labels((entry_kinds == 0).astype(int)),
    )
    values = predict_from_state(
        model, search_and_fit(model, dataset.take(TRAIN_ROWS)), dataset.take(TEST_ROWS)
    )[:, 1]
    assert (
        values[entry_kinds[TEST_ROWS] == 0].min() > values[entry_kinds[TEST_ROWS] == 2].max() + 0.3
    )
