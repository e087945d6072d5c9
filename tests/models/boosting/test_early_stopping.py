"""Selection of the boosters' round count and learning rate."""

import numpy as np
import pytest

from foldloom import Examples, Fitting, Matrix, Model
from foldloom.dataset.labels import Labels, Target
from foldloom.models.boosting.base import find_best_round

UNCONVERGED_SETTINGS = {"learning_rate": 0.02, "max_rounds": 30}
KINDS = ["lightgbm", "xgboost", "catboost"]


def make_examples(seed, signal=1.0):
    generator = np.random.default_rng(seed)
    x, y = generator.normal(size=(2, 600))
    labels = signal * (np.sin(2 * x) + y) + generator.normal(0, 0.05, len(x))
    features = Matrix.of({"x": x, "y": y}, len(x))
    return Examples(features, Labels.from_values(Target("regression", []), labels))


def search_and_predict(settings, signal=1.0):
    """Return the selected round count, and the predictions for a test set."""
    model = Model.build(settings)
    rounds = model.find_rounds(
        make_examples(0, signal), make_examples(1, signal), Fitting("squared")
    )
    state = model.fit(make_examples(0, signal), Fitting("squared", rounds=rounds))
    return rounds, model.predict(make_examples(2).features, model.restore(state))[:, 0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.integration
def test_max_learning_rate_applies_when_max_rounds_is_reached(kind):
    capped_rounds, capped = search_and_predict({"kind": kind, **UNCONVERGED_SETTINGS})
    rounds, high_rate = search_and_predict(
        {"kind": kind, **UNCONVERGED_SETTINGS, "max_learning_rate": 0.08}
    )
    assert (capped_rounds, rounds) == (30, 120)
    _, fixed = search_and_predict(
        {"kind": kind, "learning_rate": 0.08, "rounds": 30, "max_rounds": 30}
    )
    np.testing.assert_array_equal(high_rate, fixed)
    truth = make_examples(2).labels.values
    assert np.std(high_rate - truth) < 0.7 * np.std(capped - truth)


@pytest.mark.parametrize("kind", KINDS)
def test_max_learning_rate_has_no_effect_after_convergence(kind):
    settings = {"kind": kind, "learning_rate": 0.1, "max_rounds": 200}
    baseline = search_and_predict(settings, signal=0)
    with_max_rate = search_and_predict(settings | {"max_learning_rate": 0.3}, signal=0)
    assert baseline[0] == with_max_rate[0] < 100
    np.testing.assert_array_equal(baseline[1], with_max_rate[1])


def test_max_learning_rate_has_no_effect_with_fixed_rounds():
    settings = {"kind": "lightgbm", **UNCONVERGED_SETTINGS, "rounds": 10}
    np.testing.assert_array_equal(
        search_and_predict(settings)[1],
        search_and_predict(settings | {"max_learning_rate": 0.3})[1],
    )


def test_find_best_round_ignores_a_single_outlier():
    losses = (np.arange(200) - 119.0) ** 2 / 1e4
    losses[100] = -0.01
    assert find_best_round(losses) == 120
