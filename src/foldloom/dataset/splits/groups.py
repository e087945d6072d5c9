"""Computes the groups that the spec's fold column defines."""

import numpy as np

from foldloom.errors import DataError
from foldloom.spec.schema import Folds
from foldloom.tables.main_table import MainTable
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import combine_categories, encode_categories, get_categories


def compute_fold_groups(main: MainTable, folds: Folds) -> Array | None:
    """Return the code of each row's value in `folds.column`, or None if no column is set.

    Codes follow the sort order of the values. A row of `main` with a missing value forms a separate
    group.
    """
    if not folds.column:
        return None
    values = combine_categories(main.evaluate(folds.column))
    groups = encode_categories(values, get_categories(values))
    is_missing = groups < 0
    if is_missing.any() and folds.kind == "given":
        raise DataError(
            f"{is_missing.sum():,} rows have no fold: folds.column is missing there.",
            token=folds.column[0],
        )
    return np.where(is_missing, groups.max() + is_missing.cumsum(), groups)
