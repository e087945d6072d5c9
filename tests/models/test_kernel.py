"""Kernel ridge regression and its metric learning."""

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import pairwise_distances
from support import make_labels

from foldloom.dataset.matrix import Matrix
from foldloom.models.base import Examples, Fitting, Model
from foldloom.models.preprocessing.design_matrix import DesignMatrixEncoder

FITTING = Fitting("squared")


def make_single_index_examples(row_count, seed, weights=None):
    """Return examples whose label depends on the sum of 3 columns; 12 others are noise."""
    values = np.random.default_rng(seed).normal(size=(row_count, 15))
    features = Matrix.of({f"x{n}": column for n, column in enumerate(values.T)}, row_count)
    return Examples(features, make_labels(np.sin(values[:, :3].sum(axis=1)), weights=weights))


def fit_and_predict(train, test_set, **settings):
    model = Model.build({"kind": "kernel_ridge", **settings})
    return model.predict(test_set.features, model.fit(train, FITTING))[:, 0]


def test_one_round_is_weighted_kernel_ridge_regression():
    weights = np.random.default_rng(0).uniform(0.5, 2, 200)
    train = make_single_index_examples(200, 0, weights)
    test_set = make_single_index_examples(50, 1)
    encoder = DesignMatrixEncoder.fit(train.features)
    train_inputs = encoder.transform(train.features)
    test_inputs = encoder.transform(test_set.features)
    length_scale = 2 * np.sqrt(np.mean(pairwise_distances(train_inputs) ** 2))
    mean = np.average(train.labels.values, weights=weights)
    reference = KernelRidge(alpha=0.1, kernel="precomputed").fit(
        np.exp(-pairwise_distances(train_inputs) / length_scale),
        train.labels.values - mean,
        weights / weights.mean(),
    )
    expected = (
        reference.predict(np.exp(-pairwise_distances(test_inputs, train_inputs) / length_scale))
        + mean
    )
    actual = fit_and_predict(train, test_set, rounds=1, penalty=0.1, bandwidth=2)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.integration
def test_diagonal_and_full_projections_each_lower_the_error():
    train = make_single_index_examples(800, 0)
    test_set = make_single_index_examples(300, 1)
    isotropic_error, diagonal_error, full_error = (
        np.std(fit_and_predict(train, test_set, rounds=rounds) - test_set.labels.values)
        for rounds in (1, 2, 5)
    )
    assert full_error < diagonal_error / 2 < isotropic_error / 2


@pytest.mark.integration
def test_find_rounds_selects_a_full_projection_for_a_single_index_target():
    train = make_single_index_examples(800, 0)
    test_set = make_single_index_examples(300, 1)
    assert Model.build({"kind": "kernel_ridge"}).find_rounds(train, test_set, FITTING) > 2


@pytest.mark.integration
def test_duplicate_rows_and_extreme_weights_are_solved_at_the_minimum_penalty():
    rows = np.arange(2000) % 20
    weights = 10 ** np.random.default_rng(0).uniform(-4, 4, 2000)
    distinct = make_single_index_examples(20, 0)
    train = distinct.take(rows)
    train = Examples(train.features, make_labels(train.labels.values, weights=weights))
    actual = fit_and_predict(train, distinct, rounds=3, penalty=0.001, bandwidth=10)
    np.testing.assert_allclose(actual, distinct.labels.values, atol=0.05)


def test_few_rows_are_ranked_as_in_a_batch():
    random = np.random.default_rng(0)
    values = random.choice([0, 1, 2, 3.5, np.nan], (60, 3))
    features = Matrix.of({f"x{n}": column for n, column in enumerate(values.T)}, 60)
    model = Model.build({"kind": "kernel_ridge", "numbers": "ranked", "rounds": 1})
    restored = model.restore(model.fit(Examples(features, make_labels(random.random(60))), FITTING))
    few_rows = model.predict(features.take(np.arange(8)), restored)
    np.testing.assert_allclose(few_rows, model.predict(features, restored)[:8], rtol=1e-6)
