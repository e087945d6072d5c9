"""The k-nearest-neighbours model."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsRegressor
from support import make_labels

from foldloom.dataset.matrix import Column, Matrix
from foldloom.models.base import Examples, Fitting
from foldloom.models.knn import Neighbours


def make_prediction_matrix(values):
    columns = {Column(str(n), is_prediction=True): column for n, column in enumerate(values.T)}
    return Matrix.of(columns, len(values))


def fit_and_predict(model, train, labels, test_inputs, loss):
    state = model.fit(Examples(make_prediction_matrix(train), labels), Fitting(loss))
    return model.predict(make_prediction_matrix(test_inputs), model.restore(state))


@pytest.mark.parametrize("weighting", ["distance", "uniform"])
def test_prediction_columns_keep_their_common_scale(weighting):
    generator = np.random.default_rng(0)
    train, test_inputs = (
        generator.normal(size=(count, 6)) * [1, 2, 3, 4, 5, 6] for count in (300, 50)
    )
    labels = make_labels(generator.normal(size=300))
    actual = fit_and_predict(
        Neighbours(neighbours=9, weighting=weighting), train, labels, test_inputs, "squared"
    )
    reference = KNeighborsRegressor(9, weights=weighting).fit(train, labels.values)
    np.testing.assert_allclose(actual, reference.predict(test_inputs), atol=1e-5)


def test_the_absolute_loss_takes_the_median():
    inputs = np.arange(5.0)[:, None]
    labels = make_labels([1.0, 2.0, 3.0, 4.0, 1000.0])
    assert fit_and_predict(
        Neighbours(weighting="uniform"), inputs, labels, inputs[:1], "absolute"
    ) == [3]


@pytest.fixture
def duplicate_row_probabilities():
    """The prediction for a copy of the only training row of class 0. Class 2 has no rows."""
    inputs = np.arange(6.0)[:, None]
    labels = make_labels([0, 1, 1, 1, 1, 3])
    return fit_and_predict(Neighbours(neighbours=4), inputs, labels, inputs[:1], "log")[0]


def test_every_class_has_a_positive_probability(duplicate_row_probabilities):
    assert duplicate_row_probabilities.min() > 0


def test_duplicate_row_does_not_get_all_the_weight(duplicate_row_probabilities):
    assert duplicate_row_probabilities[0] > duplicate_row_probabilities[1] > 0.2
