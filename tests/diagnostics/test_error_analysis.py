"""Test the report's figures on predictions that are calibrated by construction."""

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix
from support import make_labels

from foldloom.diagnostics.error_analysis import ErrorDiagnostics

PROBABILITIES, UNIFORM_DRAWS = np.random.default_rng(0).random((2, 20_000))
LABELS = np.less(UNIFORM_DRAWS, PROBABILITIES).astype(int)


def make_binary_predictions(probabilities):
    return np.column_stack([1 - probabilities, probabilities])


@pytest.fixture(scope="module")
def figures():
    calibrated = make_binary_predictions(PROBABILITIES)
    underconfident = make_binary_predictions(0.25 + PROBABILITIES / 2)
    diagnostics = ErrorDiagnostics(make_labels(LABELS), "log")
    return diagnostics.build_figures(calibrated, {"model": calibrated}, {"model": underconfident})


def test_confusion_matrix_matches_scikit_learn(figures):
    expected = confusion_matrix(LABELS, PROBABILITIES > 0.5)
    np.testing.assert_array_equal(figures["confusion"].values, expected)


def test_reliability_curve_after_calibration_is_the_diagonal(figures):
    predicted, observed = figures["reliability"][1].series["after"]
    np.testing.assert_allclose(predicted, observed, atol=0.03)


def test_reliability_curve_before_calibration_shows_underconfidence(figures):
    predicted, observed = figures["reliability"][1].series["before"]
    np.testing.assert_allclose(2 * predicted - 0.5, observed, atol=0.03)


def test_roc_curve_has_the_theoretical_area(figures):
    [(false_positive_rates, true_positive_rates)] = figures["charts"][0].series.values()
    area = np.trapezoid(true_positive_rates, false_positive_rates)
    assert area == pytest.approx(5 / 6, abs=0.01)


def test_decile_losses_average_to_the_theoretical_log_loss(figures):
    assert figures["deciles"].values[0].mean() == pytest.approx(0.5, abs=0.01)
