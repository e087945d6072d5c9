"""The base class and helpers of the blocks that encode categorical columns."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, Field

from foldloom.features.base import Block
from foldloom.features.context import Rows
from foldloom.features.pivot_matrix import check_column_count
from foldloom.spec.base import NameTuple, as_list
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import (
    ArrowColumn,
    combine_categories,
    encode_categories,
    get_categories,
    is_text,
)

# Categorical columns. A nested list denotes the combination of its columns.
ColumnGroups = Annotated[tuple[NameTuple, ...], BeforeValidator(as_list)]


class CategoryBlock(Block):
    """Encode categorical columns and their combinations."""

    columns: ColumnGroups | None = None  # default: all text columns
    min_levels: int = Field(1, ge=1)  # the minimum cardinality of a default column
    interactions: int = Field(1, ge=1, le=4)  # also combine up to this many groups

    def select_column_groups(self, rows: Rows) -> list[list[str]]:
        """Return the groups of columns of `rows` to encode, interactions included."""
        if self.columns is None:
            names = [name for name in rows.default_column_names if is_text(rows.table[name].type)]
            groups = [[name] for name in names if len(rows.table[name].unique()) >= self.min_levels]
        else:
            groups = [list(group) for group in self.columns]
        sizes = range(1, self.interactions + 1)
        check_column_count(sum(math.comb(len(groups), size) for size in sizes))
        return [
            [name for group in combination for name in group]
            for size in sizes
            for combination in combinations(groups, size)
        ]


def format_group_name(group: Sequence[str]) -> str:
    """Return the name of the column `group` as it appears in feature names."""
    return " & ".join(group)


def evaluate_column_group(rows: Rows, group: Sequence[str]) -> ArrowColumn:
    """Return the combined category of the columns in `group` for each of `rows`."""
    return combine_categories(rows.evaluate(group))


def encode_level_indices(values: ArrowColumn, levels: list[str]) -> Array:
    """Return the index of each of `values` in `levels`.

    A missing value gets `len(levels)` and an unseen one `len(levels) + 1`.
    """
    codes = encode_categories(values, levels)
    is_missing = values.is_null().to_numpy(zero_copy_only=False)
    return np.where(codes >= 0, codes, np.where(is_missing, len(levels), len(levels) + 1))


def fit_level_indices(values: ArrowColumn) -> tuple[list[str], Array]:
    """Return the levels of `values`, and `encode_level_indices` for those levels."""
    levels = get_categories(values)
    return levels, encode_level_indices(values, levels)
