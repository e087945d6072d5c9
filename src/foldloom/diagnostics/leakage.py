"""Detect data leakage: score how well each feature alone predicts the target.

Rows are sorted by the feature. If it determines the label, adjacent rows have equal labels (after
Chatterjee, 2021). That holds for thresholds, categories and missing values alike, and no row is
compared with itself.
"""

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.dataset.matrix import Matrix
from foldloom.utils.arrays import Array, compute_ranks

# A legitimate feature often explains 90% of a regression target, as weight does of a price.
LEAKAGE_THRESHOLDS = {"binary": 0.9, "multiclass": 0.9, "regression": 0.97}
_MAX_SAMPLE_ROWS = 2000
_MIN_ROWS = 40  # with fewer, some feature would reach the threshold by chance
_COLUMN_BATCH_SIZE = 500


def sample_leakage_rows(labels: Labels) -> Array:
    """Return the indices of a shuffled, class-balanced sample of the unshifted `labels`."""
    generator = np.random.default_rng(0)
    order = generator.permutation(np.flatnonzero(labels.shift == 0))
    if labels.target.task == "regression":
        return order[:_MAX_SAMPLE_ROWS]
    class_sizes = np.sort(np.bincount(labels.values[order]))
    rows_per_class = min(
        _MAX_SAMPLE_ROWS // labels.target.output_count, max(class_sizes[-2:][0], _MIN_ROWS // 2)
    )
    class_samples = [
        order[labels.values[order] == code][:rows_per_class]
        for code in range(labels.target.output_count)
    ]
    return generator.permutation(np.concatenate(class_samples))


def compute_leakage_scores(features: Matrix, labels: Labels) -> Array:
    """Return a score for each of `features`, from about 0 (independent of `labels`) to 1.

    The rows must be in random order, because ties keep their order.
    """
    scores = np.zeros(features.width)
    if len(labels) < _MIN_ROWS or np.ptp(labels.values) == 0:
        return scores
    if labels.target.task == "regression":
        outcome = compute_ranks(labels.values).astype(np.float32)
        chance_difference = 2 * outcome.var()
    else:
        outcome = labels.values.astype(np.int16)
        chance_difference = 1 - np.square(np.bincount(outcome) / len(outcome)).sum()
    candidates = np.arange(len(scores))
    if features.sparse is not None:  # a nearly empty column cannot separate the rows
        entry_counts = np.bincount(features.sparse.indices, None, len(features.sparse_columns))
        dense_count = len(features.columns)
        candidates = np.append(
            candidates[:dense_count], dense_count + np.flatnonzero(entry_counts > len(labels) / 10)
        )
    for start in range(0, len(candidates), _COLUMN_BATCH_SIZE):
        batch = candidates[start : start + _COLUMN_BATCH_SIZE]
        values = np.ascontiguousarray(features.select(batch).to_dense().dense.T)
        label_changes = np.diff(outcome[_argsort_rows(values)], axis=1)
        differences = (
            np.square(label_changes) if labels.target.task == "regression" else label_changes != 0
        )
        scores[batch] = 1 - differences.mean(axis=1) / chance_difference
    return scores


def _argsort_rows(values: Array) -> Array:
    """Return a stable argsort of each row, by sorting (value, index) packed into an int64.

    That is much faster than `np.argsort`.
    """
    bits = (np.nan_to_num(values, nan=np.inf, posinf=np.inf) + np.float32(0)).view(np.int32)
    ordered = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)
    return np.asarray(np.sort(ordered << 32 | np.arange(values.shape[1]), axis=1) & 0xFFFFFFFF)
