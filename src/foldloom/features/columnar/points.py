"""The base class of the blocks that treat rows as points in a vector space."""

import numpy as np

from foldloom.dataset.matrix import Column, Matrix
from foldloom.features.context import Rows
from foldloom.features.numerical import (
    NumericBlock,
    compute_mean_and_std,
    extract_numeric_matrix,
    format_column_set_name,
)
from foldloom.store.state import State
from foldloom.utils.arrays import Array


class PointBlock(NumericBlock):
    """Treat each row as a centred vector. A missing value is imputed with the column's mean."""

    scale: bool = True  # divide each column by its standard deviation

    def fit(self, rows: Rows) -> State:
        """Return the means and scales of `rows`, with the state from `fit_points`."""
        expressions = self.select_columns(rows)
        numbers = extract_numeric_matrix(rows, expressions)
        means, scales = compute_mean_and_std(numbers)
        if not self.scale:
            scales = np.ones_like(scales)
        state = {"columns": expressions, "centre": means, "spread": scales}
        return state | self.fit_points(_standardize(numbers, state), rows.seed)

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Standardize `rows` and return the features from `transform_points`."""
        points = _standardize(extract_numeric_matrix(rows, state["columns"]), state)
        name = format_column_set_name(state["columns"])
        return Matrix.of(self.transform_points(points, state, name), len(rows))

    def fit_points(self, points: Array, seed: int) -> State:
        """Return the state learned from the standardized training `points`."""
        return {}

    def transform_points(self, points: Array, state: State, name: str) -> dict[Column, Array]:
        """Return the features of the standardized `points`; `name` describes the input columns."""
        raise NotImplementedError


def _standardize(numbers: Array, state: State) -> Array:
    return np.ascontiguousarray(np.nan_to_num((numbers - state["centre"]) / state["spread"]))


def compute_dot_products(points: Array, vectors: Array) -> Array:
    """Return the dot product of each of `points` with each of `vectors`."""
    # BLAS would round one row differently from a batch.
    return np.asarray(np.einsum("ij,kj->ik", points, vectors))
