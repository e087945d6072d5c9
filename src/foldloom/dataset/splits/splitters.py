"""Divides labelled rows into training rows and validation rows."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.dataset.labels import Labels
from foldloom.store.state import read_parquet
from foldloom.utils.arrays import Array, assign_quantile_bins

ALL_ROWS_SPLIT = "all rows"  # for the final fit, which has no validation rows
INNER_SPLIT = "inner split"  # for early stopping


def format_fold_name(number: int) -> str:
    """Return the split name of the fold with the 1-based `number`."""
    return f"fold {number}"


@dataclass(frozen=True)
class Split:
    """Holds the row indices of a training set and of its validation set."""

    train: Array
    validation: Array

    @classmethod
    def open(cls, path: Path) -> "Split":
        """Read the split that `save` wrote to `path`."""
        data = read_parquet(path)
        rows = data["row"].to_numpy()
        is_validation = data["scored"].to_numpy()
        return cls(rows[~is_validation], rows[is_validation])

    def save(self, path: Path) -> None:
        """Write the split to the Parquet file `path`."""
        rows = np.concatenate([self.train, self.validation])
        is_validation = np.arange(len(rows)) >= len(self.train)
        pq.write_table(pa.table({"row": rows, "scored": is_validation}), path)


def compute_strata(labels: Labels, fold_count: int) -> Array:
    """Return the class of each of `labels`, or a quantile bin that suits `fold_count` folds."""
    if labels.target.task != "regression":
        return labels.values
    return assign_quantile_bins(labels.values, max(1, min(20, len(labels) // (2 * fold_count))))


def assign_stratified_folds(labels: Labels, fold_count: int, seed: int) -> Array:
    """Return each row's fold of `fold_count`, stratified by `labels` and shuffled by `seed`."""
    from sklearn.model_selection import StratifiedKFold

    strata = compute_strata(labels, fold_count)
    if np.bincount(strata).max() < fold_count:
        strata = np.zeros(len(labels), int)
    folds = np.empty(len(labels), int)
    with warnings.catch_warnings(action="ignore"):  # a class may have fewer rows than folds
        splitter = StratifiedKFold(fold_count, shuffle=True, random_state=seed)
        for fold, (_, validation_rows) in enumerate(splitter.split(folds, strata)):
            folds[validation_rows] = fold
    return folds


def assign_group_folds(
    groups: Array, fold_count: int, seed: int, strata: Array | None = None
) -> Array:
    """Assign each row to one of `fold_count` folds of similar size, splitting none of `groups`.

    Groups of equal size are shuffled by `seed`, and stratified by their mean of `strata` unless
    that is None.
    """
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    if strata is not None:
        means = np.bincount(codes, strata) / sizes
        shuffled = shuffled[np.argsort(means[shuffled], kind="stable")]
    largest_first = shuffled[np.argsort(-sizes[shuffled], kind="stable")]
    round_number, offset = np.divmod(np.arange(len(sizes)), fold_count)
    folds = np.empty(len(sizes), int)
    # Round-robin, reversing the direction in every second round.
    folds[largest_first] = np.where(round_number % 2, fold_count - 1 - offset, offset)
    return np.asarray(folds[codes])


def separate_groups(split: Split, groups: Array, parity: int | None = None) -> Split:
    """Return `split` without the training rows that share one of `groups` with validation.

    If the same groups recur in every period, few training rows would remain. With a `parity` of 0
    or 1, validation is then restricted to the groups whose code has that parity.
    """
    is_shared = np.isin(groups[split.train], groups[split.validation])
    if parity is not None and is_shared.mean() > 0.5:
        half = split.validation[groups[split.validation] % 2 == parity]
        if len(half):
            return separate_groups(Split(split.train, half), groups)
    return Split(split.train[~is_shared], split.validation)


def split_into_periods(cutoffs: Array, period_count: int) -> list[Array]:
    """Return the row indices of at most `period_count` consecutive periods of similar size.

    Rows with equal `cutoffs` are in the same period.
    """
    _, codes, sizes = np.unique(cutoffs, return_inverse=True, return_counts=True)
    if len(sizes) > period_count:
        codes = ((np.cumsum(sizes) - sizes // 2 - 1) * period_count // len(cutoffs))[codes]
    return [np.flatnonzero(codes == period) for period in np.unique(codes)]


def select_available_labels(labels: Labels, cutoff: float) -> Array:
    """Return the indices of the `labels` that are known at or before `cutoff`."""
    assert labels.available_at is not None
    return np.flatnonzero(labels.available_at <= cutoff)


def make_cross_fitting_splits(labels: Labels, fold_count: int, seed: int) -> list[Split]:
    """Return splits that validate every row once, without leaking its label or a later one.

    Without cutoffs in `labels`, these are `fold_count` folds grouped by entity and shuffled by
    `seed`. With cutoffs, they are up to 4 * `fold_count` expanding-window splits.
    """
    if labels.cutoff is None:
        folds = assign_group_folds(labels.entity, fold_count, seed)
        return [
            Split(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
            for fold in np.unique(folds)
        ]
    # A period cannot train on its own labels, so short periods discard fewer than long ones.
    cutoff = labels.cutoff
    return [
        Split(select_available_labels(labels, cutoff[rows].min()), rows)
        for rows in split_into_periods(cutoff, 4 * fold_count)
    ]
