"""Selecting among out-of-fold predictions without selection bias in the reported score."""

from collections.abc import Sequence

import numpy as np

from foldloom.dataset.splits.splitters import assign_group_folds, compute_strata
from foldloom.ensemble.oof import OutOfFoldIndex, compute_optional_score
from foldloom.metrics.builtin import Metric
from foldloom.utils.arrays import Array

_BATCH_COUNT = 40
_MIN_BATCH_ROWS = 10
_MIN_BATCH_COUNT = 3
# Stricter than usual: several options are tested, and folds that train on each other's labels
# have correlated errors, which the standard error omits.
_CONFIDENCE_LEVEL = 0.995
_MIN_RELATIVE_GAIN = 1e-9


def select_predictions(
    options: Sequence[Array],
    oof_index: OutOfFoldIndex,
    metric: Metric,
    *,
    require_significance: bool = True,
) -> tuple[int, Array]:
    """Return the index of the option to deploy, and the cross-fitted predictions of that choice.

    Each fold takes the option that is chosen on the folds that it trains on. Those folds' models
    were fitted on its labels, so taking their best option would still bias its score. The first
    option is therefore the default, and only a significantly better one replaces it. Without
    `require_significance`, any gain suffices.
    """
    if len(options) == 1:
        return 0, options[0]
    splits = oof_index.make_cross_fitting_splits()
    batches = [
        batch for split in splits for batch in _split_into_batches(oof_index, split.validation)
    ]
    scores = np.array([_score_batch(options, rows, oof_index, metric) for rows in batches])
    values = options[0].copy()
    for split in splits:
        is_training_row = np.zeros(len(values), bool)
        is_training_row[split.train] = True
        training_scores = scores[[is_training_row[rows].all() for rows in batches]]
        values[split.validation] = options[_select_index(training_scores, require_significance)][
            split.validation
        ]
    return _select_index(scores, require_significance), values


def _split_into_batches(oof_index: OutOfFoldIndex, rows: Array) -> list[Array]:
    """Divide one fold's `rows` into sets whose errors are about independent."""
    labels = oof_index.labels.take(rows)
    fold_share = len(rows) / len(oof_index.row_indices)
    count = max(1, min(round(_BATCH_COUNT * fold_share), len(rows) // _MIN_BATCH_ROWS))
    if labels.cutoff is not None:
        return np.array_split(rows[np.argsort(labels.cutoff, kind="stable")], count)
    batches = assign_group_folds(labels.entity, count, seed=0, strata=compute_strata(labels, count))
    return [rows[batches == batch] for batch in np.unique(batches)]


def _score_batch(
    options: Sequence[Array], rows: Array, oof_index: OutOfFoldIndex, metric: Metric
) -> list[float]:
    """Return each option's signed score on `rows`, or NaN where the metric has none."""
    labels = oof_index.labels.take(rows)
    scores = [compute_optional_score(metric, labels, values[rows]) for values in options]
    return [np.nan if score is None else metric.sign * score for score in scores]


def _select_index(scores: Array, require_significance: bool) -> int:
    """Return the best option among those that beat the first in a paired t-test, or else 0.

    `scores` has a row for each batch and a column for each option. Lower is better.
    """
    from scipy.special import stdtrit

    scores = scores[np.isfinite(scores).all(axis=1)]
    if len(scores) < _MIN_BATCH_COUNT:
        return 0
    gains = scores[:, :1] - scores
    mean_gains = gains.mean(axis=0)
    standard_errors = gains.std(axis=0, ddof=1) / len(gains) ** 0.5
    critical_value = stdtrit(len(gains) - 1, _CONFIDENCE_LEVEL) if require_significance else 0.0
    margins = critical_value * standard_errors
    is_significant = mean_gains > margins + _MIN_RELATIVE_GAIN * abs(scores[:, 0].mean())
    return int(np.argmax(np.where(is_significant, mean_gains, 0)))
