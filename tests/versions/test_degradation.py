"""Test the degradation threshold on synthetic scores."""

import numpy as np
import pytest
from scipy.special import ndtr, ndtri
from sklearn.metrics import roc_auc_score

from foldloom.dataset.labels import Labels
from foldloom.metrics.builtin import METRICS
from foldloom.metrics.confidence_intervals import ConfidenceInterval
from foldloom.versions.degradation import (
    ValidationSummary,
    compute_degradation_threshold,
    estimate_score_interval,
    summarize_validation,
)
from tests.support import make_labels

AUC = METRICS["roc_auc"]
RMSE = METRICS["rmse"]


def generate_periods(aucs, row_count, seed=0):
    """Return labels and predictions with one period for each of the true `aucs`."""
    generator = np.random.default_rng(seed)
    cutoffs = np.repeat(np.arange(len(aucs)), row_count)
    values = (generator.random(len(cutoffs)) < 0.75).astype(int)
    separations = np.sqrt(2) * ndtri(np.array(aucs))[cutoffs]
    probabilities = ndtr(generator.normal(size=len(cutoffs)) + separations * values)
    labels = make_labels(values)
    labels = Labels.from_columns(labels.target, labels.to_columns() | {"cutoff": cutoffs})
    return labels, np.column_stack([1 - probabilities, probabilities])


def test_decline_from_0_838_to_0_783_is_degradation_and_normal_variation_is_not():
    validation = summarize_validation(AUC, *generate_periods([0.83, 0.845, 0.84, 0.837], 2000))
    labels, predictions = generate_periods([0.8], 2000, seed=1)
    interval = estimate_score_interval(AUC, labels, predictions)
    assert interval.value == pytest.approx(roc_auc_score(labels.values, predictions[:, 1]))
    assert 0.783 < compute_degradation_threshold(AUC, 0.838, validation, interval, 2000) < 0.81


def test_variation_between_periods_excludes_sampling_noise():
    aucs = [0.7, 0.9, 0.75, 0.85]
    varying = summarize_validation(AUC, *generate_periods(aucs, 500))
    constant = summarize_validation(AUC, *generate_periods([0.8] * 4, 500))
    assert varying.period_deviation == pytest.approx(np.std(aucs, ddof=1), rel=0.25)
    assert constant.period_deviation < 0.02


def test_expected_score_is_the_mean_over_periods_that_differ_in_calibration():
    labels, predictions = generate_periods([0.8, 0.8], 300)
    predictions[300:] /= 10
    aucs = [
        roc_auc_score(labels.values[rows], predictions[rows, 1])
        for rows in np.split(np.arange(600), 2)
    ]
    assert summarize_validation(AUC, labels, predictions).score == pytest.approx(np.mean(aucs))


def test_expected_score_omits_the_periods_that_precede_the_fit_of_the_blend():
    labels, predictions = generate_periods([0.6, 0.6, 0.6, 0.9], 300)
    validation = summarize_validation(AUC, labels, predictions, labels.cutoff == 3)
    assert validation.score == pytest.approx(
        roc_auc_score(labels.values[900:], predictions[900:, 1])
    )
    all_periods = summarize_validation(AUC, labels, predictions)
    assert validation.period_deviation < 0.03 < 0.1 < all_periods.period_deviation
    assert validation.standard_error == pytest.approx(2 * all_periods.standard_error)


def test_interval_of_many_rows_equals_the_analytic_one():
    errors = np.random.default_rng(0).normal(size=80_000)
    interval = estimate_score_interval(RMSE, make_labels(errors), np.zeros((len(errors), 1)))
    assert interval.value == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert interval.high - interval.value == pytest.approx(1.96 / np.sqrt(2 * 80_000), rel=0.4)


@pytest.mark.parametrize(
    ("period_deviation", "row_count", "tolerance", "expected"),
    [
        (1.2, 10_000, None, 10 + 2.58 * np.sqrt(0.4**2 + 0.3**2 + 1.2**2)),
        (0.0, 10_000, None, 10 + 2.58 * np.sqrt(0.4**2 + 0.3**2 + 0.1**2)),
        (1.2, 10_000, 2.0, 10 + 2.58 * 0.5 + 2),
        (0.0, 100, 0.0, 10 + 2.58 * np.sqrt(3**2 + 0.3**2)),
        (0.0, 29, None, None),
    ],
)
def test_threshold_equals_the_worked_example(period_deviation, row_count, tolerance, expected):
    validation = ValidationSummary(
        row_count=10_000, standard_error=0.3, period_deviation=period_deviation, prior=[0]
    )
    interval = ConfidenceInterval(11, 11 - 1.96 * 0.4, 11 + 1.96 * 0.4)
    threshold = compute_degradation_threshold(RMSE, 10, validation, interval, row_count, tolerance)
    assert threshold == pytest.approx(expected)


def test_version_without_a_validation_summary_has_a_threshold():
    interval = ConfidenceInterval(0.7, 0.7 - 1.96 * 0.006, 0.7 + 1.96 * 0.006)
    threshold = compute_degradation_threshold(AUC, 0.8, None, interval, 2000)
    assert threshold == pytest.approx(0.8 - 2.58 * 0.01)
