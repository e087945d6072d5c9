"""Splits off the holdout, which is used for neither training nor model selection."""

import numpy as np
import pyarrow.compute as pc
import xxhash

from foldloom.dataset.labels import Labels
from foldloom.dataset.splits.splitters import Split, separate_groups
from foldloom.errors import DataError, annotate_errors
from foldloom.spec.schema import Folds, Holdout
from foldloom.tables.main_table import MainTable
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import as_condition, as_text, combine_categories

_MIN_GROUPS_FOR_HASHING = 50


def split_holdout(
    holdout: Holdout, grouping: Folds, main: MainTable, labels: Labels
) -> tuple[Split, list[str]]:
    """Return the split into training rows and the holdout, and notes for the user.

    Args:
        holdout: The share or the condition that selects the holdout rows.
        grouping: The fold column whose groups must not be split.
        main: The training rows.
        labels: Their labels.
    """
    is_original = labels.shift == 0
    is_holdout = is_original & _select_holdout_rows(holdout, grouping, main, labels)
    is_train = ~is_holdout
    if not is_holdout.any() or not (is_original & is_train).any():
        raise DataError(
            f"the holdout takes {is_holdout.sum():,} of {is_original.sum():,} rows.", ("holdout",)
        )
    notes = []
    if labels.cutoff is not None and labels.available_at is not None:
        start = labels.cutoff[is_holdout].min()
        if labels.cutoff[is_original & ~is_holdout].max() < start:
            is_train &= labels.available_at <= start
        else:
            notes.append("The holdout's score is optimistic: some training rows are later than it.")
    split = Split(np.flatnonzero(is_train), np.flatnonzero(is_holdout))
    if labels.group is not None:
        may_divide = not grouping.column and holdout.where is None
        split = separate_groups(split, labels.group, 0 if may_divide else None)
    if not is_original[split.train].any():
        raise DataError(
            "every other row shares a group or a period with the holdout.", ("holdout",)
        )
    holdout_count = len(split.validation)
    notes.insert(0, f"{holdout_count:,} rows are the holdout, which the model does not learn from.")
    dropped_count = len(labels) - len(split.train) - holdout_count
    if dropped_count:
        notes.append(
            f"{dropped_count:,} rows overlap the holdout in group or time and are left out."
        )
    return split, notes


def _select_holdout_rows(
    holdout: Holdout, grouping: Folds, main: MainTable, labels: Labels
) -> Array:
    if holdout.where is not None:
        with annotate_errors(spec_path=("holdout",)):
            return as_condition(main.evaluate([holdout.where])[0], holdout.where)
    assert holdout.share is not None
    if labels.cutoff is not None:
        original_cutoffs = labels.cutoff[labels.shift == 0]
        return np.asarray(
            labels.cutoff >= np.quantile(original_cutoffs, 1 - holdout.share, method="higher")
        )
    # A hash of the key makes a row's assignment independent of the seed and of the other rows.
    keys = as_text(combine_categories(main.keys.columns))
    if grouping.column:
        group = combine_categories(main.evaluate(grouping.column))
        keys = pc.coalesce(as_text(group), keys)
    hashes = np.array([xxhash.xxh3_64_intdigest(key.encode()) for key in keys.to_pylist()], "u8")
    draws = hashes / 2.0**64
    if labels.group is not None and not grouping.column:
        _, first_rows, groups = np.unique(labels.group, return_index=True, return_inverse=True)
        draws = draws[first_rows]
        if len(draws) < _MIN_GROUPS_FOR_HASHING:  # hashing could select no group, or all
            draws = np.argsort(np.argsort(draws)) / len(draws)
        draws = draws[groups]
    return np.asarray(draws < holdout.share)
