"""The prior: the best constant prediction for a metric, which every model should beat."""

from collections.abc import Sequence

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.dataset.splits.splitters import Split
from foldloom.ensemble.oof import OutOfFoldPredictions, compute_optional_score
from foldloom.metrics.builtin import Metric
from foldloom.metrics.losses import Loss
from foldloom.utils.arrays import Array, compute_weighted_median

_CANDIDATE_QUANTILES = np.linspace(0.05, 0.95, 19)
# A class without training rows counts as this many rows, which keeps the log loss finite.
_ABSENT_CLASS_ROW_COUNT = 0.5


def compute_optimal_constant(labels: Labels, loss: Loss) -> Array:
    """Return the constant prediction, of one row's shape, that minimises `loss` on `labels`."""
    if loss == "absolute":
        return np.array([compute_weighted_median(labels.values, labels.weights)])
    if loss == "squared_log":
        return np.array([np.expm1(np.average(np.log1p(labels.values), weights=labels.weights))])
    if not labels.target.classes:
        return labels.compute_weighted_mean()
    totals = np.bincount(labels.values, labels.weights, labels.target.output_count)
    totals[totals == 0] = _ABSENT_CLASS_ROW_COUNT * labels.weights.mean()
    return np.asarray(totals / totals.sum())


def fit_prior(labels: Labels, metric: Metric) -> Array:
    """Return the constant prediction, of one row's shape, with the best `metric` on `labels`.

    The loss of a user's metric is only an approximation of it, so its minimiser is compared with
    the quantiles of the labels, or with a preference for each class.
    """
    constant = compute_optimal_constant(labels, metric.loss)
    if ":" not in metric.name:
        return constant
    if labels.target.classes:
        alternatives = 0.75 * np.eye(len(constant)) + 0.25 * constant
    else:
        alternatives = np.quantile(
            labels.values, _CANDIDATE_QUANTILES, weights=labels.weights, method="inverted_cdf"
        )[:, None]

    def compute_signed_score(candidate: Array) -> float:
        score = _score_constant(candidate, labels, metric)
        return np.inf if score is None else metric.sign * score

    return min([constant, *alternatives], key=compute_signed_score)


def predict_prior(labels: Labels, folds: Sequence[Split], metric: Metric) -> OutOfFoldPredictions:
    """Return the prior for the validation rows of `folds`, fitted on each fold's training `labels`.

    If `metric` scores all constants alike, as a ranking metric does, all rows get the same one.
    Otherwise the pooled score would measure how the folds' constants happen to be ordered.
    """
    constants = [fit_prior(labels.take(fold.train), metric) for fold in folds]
    if metric.is_rank_based or _have_equal_scores(constants, labels, metric):
        constants = [constants[0]] * len(folds)
    return OutOfFoldPredictions.concatenate(
        [
            OutOfFoldPredictions(fold.validation, np.tile(constant, (len(fold.validation), 1)))
            for fold, constant in zip(folds, constants, strict=True)
        ]
    )


def _have_equal_scores(constants: Sequence[Array], labels: Labels, metric: Metric) -> bool:
    if ":" not in metric.name:  # a built-in metric declares `is_rank_based`
        return False
    first_score = _score_constant(constants[0], labels, metric)
    return all(_score_constant(other, labels, metric) == first_score for other in constants[1:])


def _score_constant(constant: Array, labels: Labels, metric: Metric) -> float | None:
    return compute_optional_score(metric, labels, np.tile(constant, (len(labels), 1)))
