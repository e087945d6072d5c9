"""Training, saving and validation of scikit-learn-compatible estimators."""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from support import Workspace, make_labels, save_and_reload_state

from foldloom import load_model
from foldloom.dataset.matrix import Matrix
from foldloom.errors import SpecError
from foldloom.models.base import Examples, Fitting, Model

RIDGE = "sklearn.linear_model:Ridge"
KNN = "sklearn.neighbors:KNeighborsRegressor"
USER_ESTIMATOR_SOURCE = """
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

class Line(RegressorMixin, BaseEstimator):
    def __init__(self, degree=1):
        self.degree = degree

    def fit(self, X, y):
        self.terms_ = np.polyfit(X[:, 0], y, self.degree)
        return self

    def predict(self, X):
        return np.polyval(self.terms_, X[:, 0])
"""


def make_examples(class_count=0):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(2, 150))
    y = x[0] + generator.normal(0, 0.2, 150)
    labels = make_labels(
        np.digitize(y, [-0.5, 0.5][: class_count - 1]) if class_count else 900 + 50 * y
    )
    return Examples(Matrix.of({"a": x[0], "b": x[1]}, 150), labels)


def make_weighted_examples():
    train = make_examples()
    return replace(train, labels=replace(train.labels, weights=np.linspace(0.5, 1.5, 150)))


def fit_and_predict(settings, train, state_directory):
    model = Model.build(settings)
    model.check_labels(train.labels.target.task, 0)
    state = save_and_reload_state(model.fit(train, Fitting("squared", seed=7)), state_directory)
    return model.predict_and_validate(train.features, model.load(state), train.labels.target)


def test_params_seed_and_weights_reach_the_estimator(tmp_path):
    train = make_examples()
    weights = np.linspace(0.1, 1.9, 150)
    train = replace(train, labels=replace(train.labels, weights=weights))
    params = {"n_estimators": 3, "max_depth": 2}
    settings = {"kind": "sklearn.ensemble:ExtraTreesRegressor", "params": params, "inputs": "raw"}
    reference = ExtraTreesRegressor(**params, random_state=7)
    reference.fit(train.features.dense, train.labels.values, weights)
    actual = fit_and_predict(settings, train, tmp_path)[:, 0]
    np.testing.assert_array_equal(actual, reference.predict(train.features.dense))


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "sklearn.svm:LinearSVC"},  # it has no predict_proba
        {"kind": "sklearn.neighbors:KNeighborsClassifier"},
        {"kind": "sklearn.ensemble:HistGradientBoostingClassifier", "params": {"max_iter": 9}},
        {"kind": "lightgbm:LGBMClassifier", "params": {"n_estimators": 9, "verbose": -1}},
        {"kind": "xgboost:XGBClassifier", "params": {"n_estimators": 9}},
    ],
    ids=lambda settings: settings["kind"],
)
def test_classifiers_are_saved_and_give_probabilities(settings, tmp_path):
    train = make_examples(3)
    values = fit_and_predict(settings, train, tmp_path)
    assert values.min() > 0
    assert (values.argmax(axis=1) == train.labels.values).mean() > 0.75


def test_scale_labels_lets_svr_fit_a_large_target(tmp_path):
    train = make_examples()
    values = fit_and_predict({"kind": "sklearn.svm:SVR", "scale_labels": True}, train, tmp_path)
    assert np.abs(values[:, 0] - train.labels.values).mean() < 10


def test_weights_raise_if_the_estimator_has_no_sample_weight(tmp_path):
    with pytest.raises(SpecError, match="takes no sample_weight"):
        fit_and_predict({"kind": KNN}, make_weighted_examples(), tmp_path)


def test_ignore_weights_allows_an_estimator_without_sample_weight(tmp_path):
    fit_and_predict({"kind": KNN, "ignore_weights": True}, make_weighted_examples(), tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": RIDGE, "params": {"alpa": 1}}, 'no argument "alpa". Did you mean "alpha"?'),
        ({"kind": RIDGE, "alpha": 1}, 'put it under "params"'),
        ({"kind": RIDGE, "params": {"alpha": -1}}, "has invalid params"),
        ({"kind": "sklearn.svm:SVC"}, "needs a regressor"),
        ({"kind": "sklearn.cluster:KMeans"}, "needs a regressor"),
        ({"kind": "sklearn.preprocessing:StandardScaler"}, "must be a subclass"),
        ({"kind": "math:sqrt"}, "must be a subclass"),
    ],
)
def test_invalid_entry_raises_spec_error(settings, message):
    with pytest.raises(SpecError, match=message):
        Model.build(settings).check_labels("regression", 0)


@pytest.mark.integration
def test_user_estimator_is_trained_saved_and_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("FOLDLOOM_HOME", str(tmp_path / "store"))
    (tmp_path / "user_line.py").write_text(USER_ESTIMATOR_SOURCE)
    table = pd.DataFrame({"id": range(60), "x": np.linspace(1, 5, 60)}).eval("y = x * x")
    spec = {"name": "user", "train": "train.csv", "key": "id", "target": "y", "metric": "rmse"}
    line = {"kind": "user_line:Line", "params": {"degree": 2}, "inputs": "raw"}
    spec |= {"models": {"line": line}, "folds": {"count": 2}}
    workspace = Workspace(tmp_path, spec, {"train": table})
    workspace.train()
    scored = load_model(workspace.run_output_directory / "model").predict(table)
    np.testing.assert_allclose(scored["prediction"], table["y"], rtol=1e-4)
