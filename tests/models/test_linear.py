"""Linear and logistic models and the L-BFGS solver, against scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model, svm
from support import make_labels

from foldloom.dataset.matrix import Column, Matrix
from foldloom.errors import SpecError
from foldloom.models.base import Examples, Fitting, Model
from foldloom.models.lbfgs import Coefficients, convert_scores_to_predictions, fit_linear_lbfgs
from foldloom.models.linear import LinearModel, _make_search_splits
from foldloom.models.preprocessing.design_matrix import DesignMatrixEncoder
from foldloom.models.preprocessing.target_scaler import TargetScaler


def make_examples(class_count=0, row_count=300, width=4, signal=1.0):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(row_count, width))
    y = signal * (x[:, 0] - x[:, 1]) + generator.normal(size=row_count)
    y = np.digitize(y, [-1, 1][: class_count - 1]) if class_count else 50 + 10 * y
    weights = generator.uniform(0.2, 1.8, row_count)
    features = Matrix.of({str(n): column for n, column in enumerate(x.T)}, row_count)
    return Examples(features, make_labels(y, weights=weights / weights.mean()))


def fit_and_predict(model, train, loss):
    return model.predict(train.features, model.fit(train, Fitting(loss)))


def encode_and_centre(train):
    inputs = DesignMatrixEncoder.fit(train.features).transform(train.features).astype(float)
    return inputs - inputs.mean(axis=0)


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"penalty": 30}, linear_model.Ridge(30)),
        ({"method": "ols"}, linear_model.LinearRegression()),
        ({"method": "bayesian_ridge"}, linear_model.BayesianRidge()),
        ({"method": "elastic_net", "penalty": 30}, linear_model.ElasticNet(0.1)),
        (
            {"method": "svr", "penalty": 10},
            svm.LinearSVR(C=0.1, loss="squared_epsilon_insensitive"),
        ),
    ],
)
def test_regression_matches_scikit_learn(settings, reference):
    train = make_examples()
    inputs = encode_and_centre(train)
    scaler = TargetScaler.from_labels(train.labels)
    reference.fit(inputs, scaler.transform(train.labels).values, sample_weight=train.labels.weights)
    actual = fit_and_predict(LinearModel(**settings), train, "squared")[:, 0]
    np.testing.assert_allclose(
        actual, scaler.inverse_transform(reference.predict(inputs)), atol=0.01
    )


def build_logistic_regression(penalty):
    if "alpha" in linear_model.LogisticRegression().get_params():  # from scikit-learn 1.10
        return linear_model.LogisticRegression(alpha=penalty)
    return linear_model.LogisticRegression(C=1 / penalty)


@pytest.mark.parametrize("class_count", [2, 3])
def test_classification_matches_scikit_learn(class_count):
    train = make_examples(class_count)
    inputs = encode_and_centre(train)
    labels = train.labels
    reference = build_logistic_regression(5).fit(inputs, labels.values, labels.weights)
    actual = fit_and_predict(LinearModel(penalty=5), train, "log")
    np.testing.assert_allclose(actual, reference.predict_proba(inputs), atol=0.002)


@pytest.mark.parametrize("class_count", [0, 3])
def test_lbfgs_converges_to_the_scikit_learn_solution(class_count):
    train = make_examples(class_count)
    inputs = encode_and_centre(train)
    labels = train.labels
    reference = build_logistic_regression(5) if class_count else linear_model.Ridge(5)
    reference.fit(inputs, labels.values, labels.weights)
    expected = (
        reference.predict_proba(inputs) if class_count else reference.predict(inputs)[:, None]
    )
    initial = Coefficients.create_intercept_only(4, labels)
    loss = "log" if class_count else "squared"
    coefficients = fit_linear_lbfgs(sparse.csr_matrix(inputs), labels, loss, 5, initial, 100)
    np.testing.assert_allclose(
        convert_scores_to_predictions(coefficients.compute_scores(inputs)), expected, atol=0.005
    )


def test_stack_predicts_the_median_under_the_absolute_loss():
    generator = np.random.default_rng(0)
    median = generator.lognormal(7, 0.7, 4000)
    members = {Column("good", is_prediction=True): median}
    members[Column("poor", is_prediction=True)] = median * generator.lognormal(0, 0.5, 4000)
    train = Examples(
        Matrix.of(members, 4000), make_labels(median * generator.lognormal(0, 0.8, 4000))
    )
    assert np.mean(
        fit_and_predict(LinearModel(), train, "absolute")[:, 0] / median
    ) == pytest.approx(1, abs=0.04)
    assert fit_and_predict(LinearModel(), train, "squared").mean() > 1.3 * median.mean()


def test_the_penalty_is_stronger_on_noise():
    noise, signal = (
        LinearModel().fit(make_examples(width=40, signal=signal), Fitting("squared"))["penalty"]
        for signal in (0, 20)
    )
    assert signal <= 1 < 256 <= noise


def test_penalty_search_splits_are_grouped_by_entity():
    labels = replace(make_examples().labels, entity=np.arange(300) % 40)
    splits = _make_search_splits(labels, 0)
    assert len(splits) == 4
    assert not any(
        set(labels.entity[train_rows]) & set(labels.entity[validation_rows])
        for train_rows, validation_rows in splits
    )


@pytest.mark.parametrize("model", [{"kind": "linear"}, {"kind": "knn", "neighbours": 5}])
def test_high_cardinality_category_is_fitted_as_sparse(model):
    level = np.arange(3000) % 300
    effect = np.random.default_rng(0).normal(size=300)[level]
    features = Matrix.of({Column("shop", [str(n) for n in range(300)]): level}, 3000)
    model = Model.build(model)
    state = model.fit(Examples(features, make_labels(effect)), Fitting("squared"))
    assert state["is sparse"]
    np.testing.assert_allclose(
        model.predict(features, model.restore(state)).ravel(), effect, atol=0.05
    )


@pytest.mark.parametrize("kind", ["linear", "knn", "refined_forest"])
@pytest.mark.parametrize("values", [[0, 1], [1, 1, 1], [0, 2, 2], [3.0], [1.0, 2.0, 4.0]])
@pytest.mark.parametrize("column", [Column("x"), Column("rare", ["a", "b", "c"])])
def test_fit_accepts_one_to_three_rows(kind, values, column):
    labels = make_labels(values)
    features = Matrix.of({column: np.arange(len(values))}, len(values))
    model = Model.build({"kind": kind} | ({"trees": 3} if kind == "refined_forest" else {}))
    state = model.fit(
        Examples(features, labels), Fitting("log" if labels.target.classes else "absolute")
    )
    assert model.predict_and_validate(features, model.load(state), labels.target).min() > 0


def test_svr_rejects_classification():
    with pytest.raises(SpecError, match="svr supports only regression"):
        LinearModel(method="svr").check_labels("binary", 0)


def test_ols_rejects_a_penalty():
    with pytest.raises(SpecError, match="ols takes no penalty"):
        Model.build({"kind": "linear", "method": "ols", "penalty": 1})
