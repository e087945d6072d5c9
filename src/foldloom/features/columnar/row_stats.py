"""The `row_stats` block: row-wise statistics across numeric columns."""

import warnings
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from foldloom.dataset.matrix import Matrix
from foldloom.features.context import Rows
from foldloom.features.numerical import NumericBlock, extract_numeric_matrix, format_column_set_name
from foldloom.spec.base import as_list
from foldloom.store.state import State
from foldloom.utils.arrays import Array

RowWiseStatistic = Literal[
    "min", "mean", "median", "max", "std", "sum", "sum_of_squares", "missing"
]

_ROW_BATCH_SIZE = 10_000  # each statistic copies its input
_STATISTIC_FUNCTIONS: dict[RowWiseStatistic, Callable[[Array], Array]] = {
    "min": lambda values: np.nanmin(values, axis=1),
    "mean": lambda values: np.nanmean(values, axis=1),
    "median": lambda values: np.nanmedian(values, axis=1),
    "max": lambda values: np.nanmax(values, axis=1),
    "std": lambda values: np.nanstd(values, axis=1, ddof=1),
    "sum": lambda values: np.nansum(values, axis=1),
    "sum_of_squares": lambda values: np.nansum(values**2, axis=1),
    "missing": lambda values: np.isnan(values).sum(axis=1),
}


class RowStats(NumericBlock):
    """Compute `stats` across the numeric columns of each row."""

    stats: Annotated[tuple[RowWiseStatistic, ...], BeforeValidator(as_list)] = Field(
        ("min", "mean", "median", "max", "std"), min_length=1
    )

    def fit(self, rows: Rows) -> State:
        """Select the columns of `rows`, and validate that they are numeric."""
        expressions = self.select_columns(rows)
        extract_numeric_matrix(rows, expressions)  # raises if a column is text
        return {"columns": expressions}

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return one feature of `rows` for each of `stats`."""
        numbers = extract_numeric_matrix(rows, state["columns"])
        results = {stat: np.empty(len(rows)) for stat in self.stats}
        with warnings.catch_warnings(action="ignore"):  # a row may be empty
            for start in range(0, len(rows), _ROW_BATCH_SIZE):
                batch = slice(start, start + _ROW_BATCH_SIZE)
                # C order makes a row's summation order independent of the batch size.
                values = np.ascontiguousarray(numbers[batch])
                for stat, result in results.items():
                    result[batch] = _STATISTIC_FUNCTIONS[stat](values)
        name = format_column_set_name(state["columns"])
        return Matrix.of({f"{stat}({name})": result for stat, result in results.items()}, len(rows))
