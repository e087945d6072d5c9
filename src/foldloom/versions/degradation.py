"""Decide whether a batch's score is worse than a model version's validation score predicts."""

import math
import warnings

import numpy as np
from pydantic import BaseModel

from foldloom.dataset.labels import Labels
from foldloom.dataset.splits.splitters import assign_group_folds, split_into_periods
from foldloom.ensemble.oof import compute_optional_score
from foldloom.ensemble.prior import fit_prior
from foldloom.metrics.builtin import Metric
from foldloom.metrics.confidence_intervals import ConfidenceInterval, compute_score_interval
from foldloom.utils.arrays import Array, sample_row_indices

MIN_ROW_COUNT = 30  # of a batch that can be degraded
_CRITICAL_Z = 2.58  # one-sided: 0.5% of healthy batches exceed it
_INTERVAL_Z = 1.96
_MAX_PERIOD_COUNT = 24
_MIN_PERIOD_ROW_COUNT = 100
# Few validation periods, or one, cannot show that periods differ by less than this share of the
# score. Without a minimum, any decline of a large batch would be significant.
_MIN_RELATIVE_PERIOD_DEVIATION = 0.01
# A jackknife's standard error is uncertain by 1 / sqrt(2 * groups) of itself. That of validation
# is computed once and sets the threshold of every batch, so it gets more groups.
_BATCH_GROUP_COUNT = 40
_VALIDATION_GROUP_COUNT = 100
_MAX_JACKKNIFE_ROWS = 10_000


class ValidationSummary(BaseModel):
    """Describe a validation score and its uncertainty. The field names are `version.json` keys."""

    # The mean over the periods. A pooled score is distorted if the folds differ in calibration.
    score: float | None = None
    row_count: int
    standard_error: float | None
    # The standard deviation of the score between periods, without their sampling noise.
    period_deviation: float = 0.0
    prior: list[float]  # the constant prediction, with one value for each prediction column


def summarize_validation(
    metric: Metric, labels: Labels, values: Array, is_cross_fitted: Array | None = None
) -> ValidationSummary:
    """Summarize the `metric` of the out-of-fold predictions `values` on their `labels`.

    The score is that of the rows in the mask `is_cross_fitted`, by default all. The others were
    predicted without the blend's weights, so they do not show how the saved model performs.
    """
    interval = estimate_score_interval(metric, labels, values, _VALIDATION_GROUP_COUNT)
    standard_error = _get_standard_error(interval)
    scores, row_counts = _compute_period_scores(metric, labels, values)
    all_row_counts = row_counts
    # The earliest models have the fewest training rows. Their lower level is no normal variation.
    score_groups = [scores]
    row_count = len(labels)
    if is_cross_fitted is not None and 0 < is_cross_fitted.sum() < len(labels):
        (fitted_scores, fitted_counts), (early_scores, _) = (
            _compute_period_scores(metric, labels.take(rows), values[rows])
            for rows in (np.flatnonzero(is_cross_fitted), np.flatnonzero(~is_cross_fitted))
        )
        if len(fitted_scores):
            row_count = int(is_cross_fitted.sum())
            scores, row_counts = fitted_scores, fitted_counts
            score_groups = [fitted_scores, early_scores]
    period_variance = 0.0
    if degrees_of_freedom := sum(max(len(group) - 1, 0) for group in score_groups):
        squares = sum(len(group) * group.var() for group in score_groups if len(group))
        sampling_variance = (standard_error or 0.0) ** 2 * np.mean(len(labels) / all_row_counts)
        period_variance = max(squares / degrees_of_freedom - sampling_variance, 0.0)
    # A mean of fewer rows is less certain.
    standard_error = standard_error and standard_error * math.sqrt(len(labels) / row_count)
    return ValidationSummary(
        score=np.average(scores, weights=row_counts) if len(scores) else None,
        row_count=row_count,
        standard_error=standard_error,
        period_deviation=math.sqrt(period_variance),
        prior=fit_prior(labels, metric).tolist(),
    )


def estimate_score_interval(
    metric: Metric, labels: Labels, values: Array, group_count: int = _BATCH_GROUP_COUNT
) -> ConfidenceInterval:
    """Return the `metric` of `values` on all `labels`, with a 95% interval.

    The interval is scaled from a jackknife over `group_count` groups of a sample of the rows.
    """
    score = compute_optional_score(metric, labels, values)
    if score is None:
        return ConfidenceInterval(math.nan, math.nan, math.nan)
    rows = sample_row_indices(len(labels), _MAX_JACKKNIFE_ROWS)
    groups = assign_group_folds(rows, group_count, seed=0)
    try:
        with warnings.catch_warnings(action="ignore"):
            interval = compute_score_interval(metric, labels.take(rows), values[rows], groups)
    except (ValueError, ArithmeticError):  # a user's metric may need every class in each subset
        return ConfidenceInterval(score, math.nan, math.nan)
    margin = (interval.high - interval.value) * math.sqrt(len(rows) / len(labels))
    return ConfidenceInterval(score, score - margin, score + margin)


def compute_degradation_threshold(
    metric: Metric,
    expected_score: float,
    validation: ValidationSummary | None,
    batch_interval: ConfidenceInterval,
    batch_row_count: int,
    tolerance: float | None = None,
) -> float | None:
    """Return the worst score that is normal for a batch, or None if it is too small to judge.

    Args:
        metric: The metric of both scores.
        expected_score: The version's validation score.
        validation: The uncertainty of `expected_score`. Versions of 0.3.0 have none.
        batch_interval: The batch's score and its interval.
        batch_row_count: The number of labelled rows of the batch.
        tolerance: The normal decline, which replaces the variation between periods.
    """
    batch_error = _get_standard_error(batch_interval)
    validation_error = validation.standard_error if validation else None
    if validation and validation_error is not None:
        # A small batch can underestimate its own noise, as when every prediction is wrong.
        scaled_error = validation_error * math.sqrt(validation.row_count / batch_row_count)
        batch_error = max(batch_error or 0.0, scaled_error)
    if batch_error is None or batch_row_count < MIN_ROW_COUNT:
        return None
    period_deviation = 0.0
    if tolerance is None:
        period_deviation = max(
            validation.period_deviation if validation else 0.0,
            _MIN_RELATIVE_PERIOD_DEVIATION * abs(expected_score),
        )
    margin = _CRITICAL_Z * math.hypot(batch_error, validation_error or 0.0, period_deviation)
    return expected_score + metric.sign * (margin + (tolerance or 0.0))


def _get_standard_error(interval: ConfidenceInterval) -> float | None:
    standard_error = (interval.high - interval.value) / _INTERVAL_Z
    return standard_error if math.isfinite(standard_error) else None


def _compute_period_scores(metric: Metric, labels: Labels, values: Array) -> tuple[Array, Array]:
    """Return the score of `values` and the row count of each period that has a score."""
    periods = [np.arange(len(labels))]
    if labels.cutoff is not None:
        period_count = min(max(len(labels) // _MIN_PERIOD_ROW_COUNT, 1), _MAX_PERIOD_COUNT)
        periods = split_into_periods(labels.cutoff, period_count)
    scores = np.array(
        [compute_optional_score(metric, labels.take(rows), values[rows]) for rows in periods], float
    )
    is_defined = np.isfinite(scores)
    return scores[is_defined], np.array([len(rows) for rows in periods])[is_defined]
