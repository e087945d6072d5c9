"""Plans the splits of a run: the cross-validation folds, the inner split and all rows."""

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.dataset.splits.splitters import (
    ALL_ROWS_SPLIT,
    INNER_SPLIT,
    Split,
    assign_group_folds,
    assign_stratified_folds,
    compute_strata,
    format_fold_name,
    select_available_labels,
    separate_groups,
    split_into_periods,
)
from foldloom.errors import DataError
from foldloom.spec.schema import Folds
from foldloom.utils.arrays import Array

_INNER_FOLD_COUNT = 5  # the inner split validates on one of this many parts
_MIN_FORWARD_TRAINING_ROWS = 2


def resolve_fold_kind(folds: Folds, labels: Labels) -> str:
    """Return `folds.kind`, resolving "auto" from the cutoffs and groups of `labels`."""
    if folds.kind != "auto":
        return folds.kind
    if labels.cutoff is not None:
        return "forward"
    return "group" if folds.column or labels.group is not None else "stratified"


def count_forward_periods(labels: Labels) -> int:
    """Return the number of cutoffs of `labels` that a forward fold can validate on."""
    if labels.cutoff is None:
        return 0
    cutoffs = np.unique(labels.cutoff[labels.shift == 0])
    return int((_count_available_labels(labels, cutoffs) >= _MIN_FORWARD_TRAINING_ROWS).sum())


def plan_splits(folds: Folds, labels: Labels, groups: Array | None, seed: int) -> dict[str, Split]:
    """Return the folds, the inner split and the split of all rows, by name.

    Args:
        folds: The fold settings, with `count` resolved.
        labels: The labels of the training rows.
        groups: Each row's code in the spec's fold column, or else its detected group.
        seed: The seed of the fold assignment.
    """
    assert folds.count is not None
    kind = resolve_fold_kind(folds, labels)
    is_detected = not folds.column
    if kind == "forward":
        if labels.cutoff is None:
            raise DataError("forward folds need training rows with several different cutoffs.")
        fold_splits = _make_forward_splits(labels, folds.count, 1 / (folds.count + 1))
        [inner] = _make_forward_splits(labels, 1, 1 - 1 / _INNER_FOLD_COUNT)
    else:
        if kind == "shifted":
            is_first_shift = labels.shift == 1
            fold_splits = [Split(np.flatnonzero(~is_first_shift), np.flatnonzero(is_first_shift))]
        else:
            fold_splits = _make_k_fold_splits(kind, labels, groups, folds.count, seed, is_detected)
        inner_kind = "stratified" if kind in ("given", "shifted") else kind
        max_fold_count = len(labels)
        if inner_kind == "group" and groups is not None:
            max_fold_count = len(np.unique(groups))
        inner_count = min(_INNER_FOLD_COUNT, max_fold_count)
        inner, *_ = _make_k_fold_splits(
            inner_kind, labels, groups, inner_count, seed + 1, is_detected
        )
    splits = {format_fold_name(number): split for number, split in enumerate(fold_splits, 1)}
    splits[INNER_SPLIT] = inner
    if groups is not None and kind in ("group", "forward"):
        may_divide = is_detected and kind == "forward"
        for number, (name, split) in enumerate(splits.items()):
            splits[name] = separate_groups(split, groups, number % 2 if may_divide else None)
    if not all(len(split.train) for split in splits.values()):
        raise DataError("a fold has no training rows once its validation groups are excluded.")
    splits[ALL_ROWS_SPLIT] = Split(np.arange(len(labels)), np.arange(0))
    return splits


def _make_k_fold_splits(
    kind: str, labels: Labels, groups: Array | None, fold_count: int, seed: int, is_detected: bool
) -> list[Split]:
    original_rows = np.flatnonzero(labels.shift == 0)
    if kind == "stratified" or groups is None:
        _validate_fold_count(len(original_rows), "labelled rows", fold_count)
        folds = assign_stratified_folds(labels.take(original_rows), fold_count, seed)
    elif kind == "group" and is_detected:
        _validate_fold_count(len(original_rows), "labelled rows", fold_count)
        folds = assign_group_folds(
            groups[original_rows],
            fold_count,
            seed,
            compute_strata(labels.take(original_rows), fold_count),
        )
    elif kind == "group":
        _validate_fold_count(len(np.unique(groups[original_rows])), "groups", fold_count)
        folds = assign_group_folds(groups[original_rows], fold_count, seed)
    else:
        distinct, folds = np.unique(groups[original_rows], return_inverse=True)
        if len(distinct) != fold_count:
            raise DataError(
                f'the fold column has {len(distinct):,} values, but "count" is {fold_count}.'
            )
    validation_rows = _subdivide_folds(
        [original_rows[folds == fold] for fold in np.unique(folds)], fold_count
    )
    return [Split(np.setdiff1d(np.arange(len(labels)), rows), rows) for rows in validation_rows]


def _subdivide_folds(folds: list[Array], fold_count: int) -> list[Array]:
    """Halve the largest of `folds` until there are `fold_count`, for few periods or groups."""
    folds = list(folds)
    while len(folds) < fold_count:
        largest = int(np.argmax([len(rows) for rows in folds]))
        folds[largest : largest + 1] = [folds[largest][::2], folds[largest][1::2]]
    return folds


def _make_forward_splits(labels: Labels, fold_count: int, warm_up_fraction: float) -> list[Split]:
    """Return expanding-window splits that train on the labels available at each period's start.

    About `warm_up_fraction` of the rows, the earliest, are in no validation set.
    """
    assert labels.cutoff is not None and labels.available_at is not None
    original_rows = np.flatnonzero(labels.shift == 0)
    available_counts = _count_available_labels(labels, labels.cutoff[original_rows])
    if available_counts.max() < _MIN_FORWARD_TRAINING_ROWS:
        raise DataError(
            "no label is available (cutoff plus horizon) by the last cutoff of the training rows, "
            "so forward folds are impossible. Add earlier rows or shorten the horizon.",
            ("horizon",),
        )
    min_available_count = np.quantile(available_counts, warm_up_fraction, method="lower")
    # The warm-up ends early if a fold would otherwise lack a cutoff of its own.
    cutoffs = np.unique(labels.cutoff[original_rows])
    max_warm_up_count = _count_available_labels(labels, cutoffs[-fold_count:])[0]
    later_rows = original_rows[
        available_counts
        >= max(min(min_available_count, max_warm_up_count), _MIN_FORWARD_TRAINING_ROWS)
    ]
    _validate_fold_count(len(later_rows), "rows late enough to be scored", fold_count)
    periods = _split_into_fold_periods(labels.cutoff[later_rows], fold_count)
    validation_rows = _subdivide_folds([later_rows[rows] for rows in periods], fold_count)
    return [
        Split(select_available_labels(labels, labels.cutoff[rows].min()), rows)
        for rows in validation_rows
    ]


def _count_available_labels(labels: Labels, cutoffs: Array) -> Array:
    assert labels.available_at is not None
    return np.asarray(np.searchsorted(np.sort(labels.available_at), cutoffs, side="right"))


def _split_into_fold_periods(cutoffs: Array, fold_count: int) -> list[Array]:
    """Return the row indices of `fold_count` periods, or of each of fewer distinct `cutoffs`."""
    periods = split_into_periods(cutoffs, fold_count)
    while len(periods) < fold_count:  # a large cutoff took the share of several periods
        sizes = [len(rows) * (np.ptp(cutoffs[rows]) > 0) for rows in periods]
        if not any(sizes):
            break
        largest = int(np.argmax(sizes))
        rows = periods[largest]
        distinct = np.unique(cutoffs[rows])
        is_earlier = cutoffs[rows] < distinct[len(distinct) // 2]
        periods[largest : largest + 1] = [rows[is_earlier], rows[~is_earlier]]
    return periods


def _validate_fold_count(unit_count: int, unit_name: str, fold_count: int) -> None:
    if unit_count < fold_count:
        raise DataError(
            f"{fold_count} folds need at least {fold_count} {unit_name}, "
            f"but there are {unit_count}."
        )
