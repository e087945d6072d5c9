"""The `bins` block: discretization of numeric columns."""

from itertools import pairwise
from typing import Literal

import numpy as np
from pydantic import Field

from foldloom.dataset.matrix import Column, Matrix
from foldloom.features.context import Rows
from foldloom.features.numerical import NumericBlock, extract_numeric_matrix
from foldloom.store.state import State
from foldloom.utils.arrays import Array


class Bins(NumericBlock):
    """Discretize each numeric column into `count` bins of equal frequency or equal width."""

    method: Literal["quantile", "width"] = "quantile"
    count: int = Field(10, ge=2, le=10_000)

    def fit(self, rows: Rows) -> State:
        """Return the bin edges of each column of `rows`."""
        expressions = self.select_columns(rows)
        edges = [
            self._compute_edges(values[~np.isnan(values)])
            for values in extract_numeric_matrix(rows, expressions).T
        ]
        return {"columns": expressions, "edges": edges}

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return the bin of each value of `rows` as a category."""
        expressions = state["columns"]
        features = {}
        for name, values, edges in zip(
            expressions, extract_numeric_matrix(rows, expressions).T, state["edges"], strict=True
        ):
            ranges = enumerate(pairwise([-np.inf, *edges, np.inf]), 1)
            levels = [f"{number}: {low:g} to {high:g}" for number, (low, high) in ranges]
            column = Column(f"{name} in {self.count} {self.method} bins", levels)
            features[column] = np.where(np.isnan(values), np.nan, np.searchsorted(edges, values))
        return Matrix.of(features, len(rows))

    def _compute_edges(self, values: Array) -> list[float]:
        """Return the inclusive upper edges of the bins. The first and last bins are unbounded."""
        if not len(values):
            return []
        fractions = np.arange(1, self.count) / self.count
        if self.method == "quantile":
            edges = np.quantile(values, fractions)
        else:
            edges = values.min() + fractions * np.ptp(values)
        return [float(edge) for edge in np.unique(edges)]
