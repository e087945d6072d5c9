"""The `group_stats` block: group-by statistics of numeric columns of the main table."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from foldloom.dataset.matrix import Matrix
from foldloom.features.as_of import EarlierRows
from foldloom.features.categorical import (
    ColumnGroups,
    encode_level_indices,
    evaluate_column_group,
    fit_level_indices,
    format_group_name,
)
from foldloom.features.context import Rows
from foldloom.features.numerical import NumericBlock, extract_numeric_matrix
from foldloom.features.pooling import (
    POOL_CUTOFFS_KEY,
    PoolingBlock,
    RowPool,
    mask_rows_before_snapshot,
)
from foldloom.spec.base import as_list
from foldloom.store.state import State
from foldloom.utils.arrays import Array

GroupStatistic = Literal["mean", "median", "min", "max", "std", "sum", "count"]

# The statistics that `difference` subtracts from a row's value.
_LOCATION_STATISTICS = ("mean", "median", "min", "max")


class GroupStats(NumericBlock, PoolingBlock):
    """Compute `stats` within each grouping in `by`, and each row's difference from them."""

    libraries: ClassVar[tuple[str, ...]] = ("pandas",)

    by: ColumnGroups = Field(min_length=1)
    stats: Annotated[tuple[GroupStatistic, ...], BeforeValidator(as_list)] = Field(
        ("mean",), min_length=1
    )
    difference: bool = True

    def fit(self, rows: Rows) -> State:
        """Return the statistics by level, or with several cutoffs the pooled values."""
        import pandas as pd

        expressions = self.select_columns(rows)
        pool = RowPool.collect(rows)
        numbers = np.vstack(
            [extract_numeric_matrix(row_set, expressions) for row_set in pool.row_sets]
        )
        state: State = {"columns": expressions, "levels": [], **pool.state}
        if pool.has_several_cutoffs:
            state["pool values"] = numbers
        for index, group in enumerate(self.by):
            levels, pool_slots = fit_level_indices(pool.evaluate_group(group))
            state["levels"].append(levels)
            if pool.has_several_cutoffs:
                state[f"pool slots {index}"] = pool_slots
                continue
            grouped = pd.DataFrame(numbers).groupby(pool_slots)
            for stat in self.stats:
                table = grouped.agg(stat).reindex(range(len(levels) + 2))
                state[f"{stat} {index}"] = table.to_numpy(float)
        return state

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return the statistics of the groups of `rows`, and the differences from them."""
        expressions = state["columns"]
        features = {}
        numbers = extract_numeric_matrix(rows, expressions)
        for index, group in enumerate(self.by):
            group_name = format_group_name(group)
            for stat, columns in self._compute_stats(rows, state, index).items():
                for name, row_values, group_values in zip(
                    expressions, numbers.T, columns, strict=True
                ):
                    features[f"{stat}({name}) by {group_name}"] = group_values
                    if self.difference and stat in _LOCATION_STATISTICS:
                        features[f"{name} minus its {stat} by {group_name}"] = (
                            row_values - group_values
                        )
        return Matrix.of(features, len(rows))

    def _compute_stats(self, rows: Rows, state: State, index: int) -> dict[GroupStatistic, Array]:
        """Compute each statistic, by column and row, for the grouping `self.by[index]`."""
        row_slots = encode_level_indices(
            evaluate_column_group(rows, self.by[index]), state["levels"][index]
        )
        if POOL_CUTOFFS_KEY not in state:
            return {
                stat: mask_rows_before_snapshot(state[f"{stat} {index}"][row_slots].T, rows, state)
                for stat in self.stats
            }
        earlier = EarlierRows.find(
            state[f"pool slots {index}"],
            state[POOL_CUTOFFS_KEY],
            row_slots,
            rows.get_cutoff_values(),
        )
        return {stat: earlier.aggregate(state["pool values"], stat).T for stat in self.stats}
