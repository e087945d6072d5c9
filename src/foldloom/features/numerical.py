"""The base class and helpers of the blocks that transform numeric columns."""

from collections.abc import Collection, Mapping

import numpy as np

from foldloom.errors import SpecError
from foldloom.features.base import Block, Expressions
from foldloom.features.context import Rows
from foldloom.features.local_time import to_local_numbers
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import is_number


class NumericBlock(Block):
    """Compute features from numeric columns or SQL expressions."""

    columns: Expressions | None = None  # default: all numeric columns

    def select_columns(self, rows: Rows) -> dict[str, str]:
        """Return the expression of each input column of `rows`, by name."""
        named_expressions = self.columns
        if named_expressions is None:
            named_expressions = {
                name: name for name in rows.default_column_names if is_number(rows.table[name].type)
            }
        if not named_expressions:
            raise SpecError('there are no numeric columns. List the input columns in "columns".')
        return named_expressions


def extract_numeric_matrix(rows: Rows, named_expressions: Mapping[str, str]) -> Array:
    """Return one float column for each of `named_expressions`. An infinite value becomes NaN."""
    expressions = list(named_expressions.values())
    numbers = np.empty((len(rows), len(named_expressions)), order="F")
    for column, values, expression in zip(
        numbers.T, rows.evaluate(expressions), expressions, strict=True
    ):
        column[:] = to_local_numbers(values, expression, rows.main.dialect)
    numbers[np.isinf(numbers)] = np.nan
    return numbers


def format_column_set_name(names: Collection[str]) -> str:
    """Abbreviate `names` for the name of a feature that is computed from all those columns."""
    name_list = list(names)
    return ", ".join(name_list if len(name_list) <= 3 else [name_list[0], "...", name_list[-1]])


def compute_mean_and_std(numbers: Array) -> tuple[Array, Array]:
    """Return the mean and standard deviation of each column of `numbers`; 0 and 1 if undefined."""
    from sklearn.preprocessing import StandardScaler

    with np.errstate(all="ignore"):  # a column may be empty
        scaler = StandardScaler().fit(numbers)
    return np.nan_to_num(scaler.mean_), np.nan_to_num(scaler.scale_, nan=1)
