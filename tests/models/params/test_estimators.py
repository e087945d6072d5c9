"""Validation and translation of a scikit-learn estimator's `params`."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from support import make_labels, predict_from_state

from foldloom import Examples, Fitting, Matrix, Model
from foldloom.dataset.labels import Labels, Target
from foldloom.errors import SpecError
from foldloom.models.training import fit_model

LOGISTIC = "sklearn.linear_model:LogisticRegression"


def make_examples(classes, codes=(0, 1)):
    x = np.random.default_rng(0).normal(size=(2, 120))
    target = Target("binary" if len(classes) == 2 else "multiclass", classes)
    values = np.array(codes)[(x[0] + x[1] > 0.5).astype(int)]
    return Examples(Matrix.of({"x": x[0]}, 120), Labels.from_values(target, values))


def train_and_predict(kind, params, train, loss="log", **settings):
    entry = {"kind": kind, "params": params, "inputs": "raw", **settings}
    model = Model.build(Model.build(entry, spec_path=("models", "m")).dump_settings())
    return predict_from_state(model, fit_model(model, train, Fitting(loss)), train)


@pytest.mark.parametrize(
    ("classes", "codes", "class_weight"),
    [
        ([0, 1], (0, 1), {0: 1, 1: 5}),
        ([1, 0], (0, 1), {0: 5, 1: 1}),
        ([2.0, 7.0], (0, 1), {7.0: 5}),
        ([False, True], (0, 1), {True: 5}),
        ([False, True], (0, 1), {1: 5}),
        (["ok", "fraud"], (0, 1), {"fraud": 5}),
        (["a", "b", "c"], (0, 2), {"b": 9, "c": 5}),  # the fold lacks "b"
    ],
)
def test_class_weight_keys_are_target_labels(classes, codes, class_weight):
    train = make_examples(classes, codes)
    inputs = train.features.dense
    reference = LogisticRegression(class_weight={codes[1]: 5}).fit(inputs, train.labels.values)
    values = train_and_predict(LOGISTIC, {"class_weight": class_weight}, train)
    np.testing.assert_allclose(values[:, codes], reference.predict_proba(inputs), atol=0.01)


def test_class_weight_rejects_an_unknown_label():
    with pytest.raises(SpecError, match='"class_weight" names "0", which is not a label'):
        train_and_predict(LOGISTIC, {"class_weight": {0: 1, 1: 5}}, make_examples(["ok", "fraud"]))


def test_priors_follow_the_sorted_labels():
    kind = "sklearn.naive_bayes:GaussianNB"
    params = {"priors": [0.999, 0.001]}
    assert train_and_predict(kind, params, make_examples(["ok", "fraud"]))[:, 1].mean() > 0.9


@pytest.mark.parametrize(
    ("kind", "params", "message"),
    [
        ("sklearn.svm:SVC", {"degree": 5}, '"degree" has no effect without "kernel": poly'),
        ("sklearn.neural_network:MLPRegressor", {"momentum": 0.5}, '"momentum" has no effect'),
        ("sklearn.ensemble:RandomForestClassifier", {"max_depth": -1}, "'max_depth' parameter"),
        ("lightgbm:LGBMClassifier", {"num_leafs": 5}, '"num_leafs" is not a parameter'),
        ("lightgbm:LGBMClassifier", {"subsample": 0.5}, '"subsample" has no effect'),
        ("xgboost:XGBClassifier", {"eta": 1, "learning_rate": 1}, "the same parameter"),
        ("xgboost:XGBClassifier", {"eval_metric": "auc"}, '"eval_metric" needs validation rows'),
    ],
)
def test_invalid_key_is_rejected_in_a_spec_but_not_in_a_saved_model(kind, params, message):
    with pytest.raises(SpecError, match=message):
        Model.build({"kind": kind, "params": params}, spec_path=("models", "m"))
    assert Model.build({"kind": kind, "params": params}).params == params


def test_an_alias_overrides_the_constructors_default():
    train = make_examples([0, 1])
    kind = "lightgbm:LGBMClassifier"
    np.testing.assert_array_equal(
        train_and_predict(kind, {"eta": 0.5, "num_trees": 3, "verbose": -1}, train),
        train_and_predict(kind, {"learning_rate": 0.5, "n_estimators": 3, "verbose": -1}, train),
    )


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("sklearn.linear_model:PoissonRegressor", {}),
        ("sklearn.ensemble:HistGradientBoostingRegressor", {"loss": "poisson", "max_iter": 9}),
    ],
)
def test_a_log_link_gets_labels_that_are_neither_centred_nor_transformed(kind, params, loss):
    x = np.random.default_rng(0).normal(size=200)
    train = Examples(Matrix.of({"x": x}, 200), make_labels(np.exp(x)))
    values = train_and_predict(kind, params, train, loss, scale_labels=True)
    assert values.mean() == pytest.approx(np.exp(x).mean(), rel=0.1)
