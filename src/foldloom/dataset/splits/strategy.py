"""Represents the choice of default folds, and applies it to the training rows."""

from dataclasses import replace

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.spec.base import NameTuple, Settings
from foldloom.tables.join_keys import factorize_rows
from foldloom.tables.main_table import MainTable
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import (
    ArrowColumn,
    as_numbers,
    as_text,
    encode_categories,
    get_categories,
    is_text,
)


class Grouping(Settings):
    """Keeps rows with equal values in `columns` in one fold.

    With `partial`, that holds for every second value only, because about half of the test rows
    have a value that training has too.
    """

    columns: NameTuple
    partial: bool = False

    def select_values(self, main: MainTable) -> list[ArrowColumn]:
        """Return the values of `columns` in `main`. With several columns, nulls compare equal."""
        columns = main.evaluate(self.columns)
        if len(columns) == 1:
            return columns
        return [as_text(column).fill_null("") for column in columns]


class FoldStrategy(Settings):
    """Describes the default folds. It has no counts, so that new test rows rarely change it.

    Attributes:
        time_column: Folds go forward along this column, although it is not a cutoff.
        groupings: Rows that any of these connects form one group.
        ignores_time: Folds are grouped although the rows have several cutoffs.
        needs_refit: Every fold lacks so many rows that the saved model is fitted on all of them.
        reason: The note that tells the user which folds were chosen, and why.
    """

    time_column: str | None = None
    groupings: tuple[Grouping, ...] = ()
    ignores_time: bool = False
    needs_refit: bool = False
    reason: str | None = None


def apply_fold_strategy(strategy: FoldStrategy, main: MainTable, labels: Labels) -> Labels:
    """Return `labels` with the times and groups that `strategy` selects from `main`."""
    if strategy.time_column:
        times = to_sortable_times(main.evaluate([strategy.time_column])[0])
        times = np.nan_to_num(times, nan=np.nanmin(times))
        labels = replace(labels, cutoff=times, available_at=np.nextafter(times, np.inf))
    if not strategy.groupings:
        return labels
    groups = labels.entity  # connects a shifted row to the row that it was made from
    for grouping in strategy.groupings:
        codes = factorize_rows(grouping.select_values(main))
        groups = merge_groups(groups, np.where(labels.shift == 0, codes, -1), grouping.partial)
    return labels.with_groups(groups)


def merge_groups(groups: Array, codes: Array, partial: bool = False) -> Array:
    """Return group numbers under which rows with equal `groups` or equal `codes` are together.

    A code of -1 connects nothing. `partial` is as in `Grouping`.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    is_connected = codes >= 0
    if partial:
        is_connected &= codes % 2 == 0
    offset = int(groups.max()) + 1
    node_count = offset + int(codes.max()) + 1
    edges = (groups[is_connected], codes[is_connected] + offset)
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(node_count, node_count))
    components = connected_components(graph, directed=False)[1]
    return np.asarray(np.unique(components[groups], return_inverse=True)[1])


def to_sortable_times(values: ArrowColumn) -> Array:
    """Return floats in the order of `values`: dates, numbers, or text such as "2024-Q1"."""
    if not is_text(values.type):
        return as_numbers(values, "")
    codes = encode_categories(values, get_categories(values))
    return np.where(codes < 0, np.nan, codes)
