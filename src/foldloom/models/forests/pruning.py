"""Pruning of a forest's node table by merging sibling leaves."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from foldloom.models.preprocessing.design_matrix import build_indicator_matrix
from foldloom.utils.arrays import Array


@dataclass(frozen=True)
class PrunedForest:
    """A node table and a record of which of its leaves have been merged."""

    nodes: pa.Table  # before pruning
    is_leaf: Array  # per node; False for the nodes below a merged leaf
    representative_nodes: Array  # per node, its own index or that of the leaf it was merged into

    @classmethod
    def from_nodes(cls, nodes: pa.Table) -> "PrunedForest":
        """Return the forest of the node table `nodes`, with no leaves merged."""
        return cls(nodes, nodes["left"].to_numpy() == 0, np.arange(len(nodes)))

    @property
    def leaf_count(self) -> int:
        """The number of leaves after pruning."""
        return int(self.is_leaf.sum())

    def build_leaf_matrix(self, leaf_indices: Array) -> Any:
        """One-hot encode the current leaves from the unpruned `leaf_indices` (rows, trees)."""
        column = (self.is_leaf.cumsum(dtype=np.int32) - 1)[self.representative_nodes]
        return build_indicator_matrix(column[leaf_indices], self.leaf_count)

    def scatter_to_nodes(self, leaf_values: Array) -> Array:
        """Return one row per node: `leaf_values` at the current leaves, and zero elsewhere."""
        values = np.zeros((len(self.nodes), *leaf_values.shape[1:]))
        values[self.is_leaf] = leaf_values
        return values

    def merge_sibling_leaves(
        self, fraction: float, coefficients: Array, row_counts: Array
    ) -> tuple["PrunedForest", Array]:
        """Merge the `fraction` of sibling leaf pairs with the smallest `coefficients`.

        `coefficients` and `row_counts` have one row per leaf. Return the pruned forest and its
        coefficients, where a merged leaf has the mean of its pair, weighted by row count.
        """
        left, right = self._get_child_indices()
        pairs = np.flatnonzero(self.is_leaf[left] & self.is_leaf[right] & ~self.is_leaf)
        coefficients = self.scatter_to_nodes(coefficients)
        row_counts = self.scatter_to_nodes(row_counts)[:, None] + 1e-9
        norms = np.square(coefficients).sum(axis=1)
        order = np.argsort(norms[left[pairs]] + norms[right[pairs]], kind="stable")
        parents = pairs[order[: math.ceil(fraction * len(pairs))]]
        left = left[parents]
        right = right[parents]
        coefficients[parents] = (
            coefficients[left] * row_counts[left] + coefficients[right] * row_counts[right]
        ) / (row_counts[left] + row_counts[right])
        is_leaf = self.is_leaf.copy()
        is_leaf[left] = False
        is_leaf[right] = False
        is_leaf[parents] = True
        merged_into = np.arange(len(self.nodes))
        merged_into[left] = parents
        merged_into[right] = parents
        pruned = PrunedForest(self.nodes, is_leaf, merged_into[self.representative_nodes])
        return pruned, coefficients[is_leaf]

    def to_node_table(self, leaf_values: Array) -> tuple[pa.Table, Array]:
        """Return the table of the remaining nodes, and `leaf_values` with one row per node."""
        is_retained = self.representative_nodes == np.arange(len(self.nodes))
        new_indices = is_retained.cumsum(dtype=np.int32)
        columns = {name: self.nodes[name].to_numpy() for name in self.nodes.column_names}
        for name, child in zip(("left", "right"), self._get_child_indices(), strict=True):
            columns[name] = np.where(self.is_leaf, 0, new_indices[child] - new_indices)
        nodes = pa.table({name: column[is_retained] for name, column in columns.items()})
        return nodes, self.scatter_to_nodes(leaf_values)[is_retained]

    def _get_child_indices(self) -> tuple[Array, Array]:
        indices = np.arange(len(self.nodes))
        return indices + self.nodes["left"].to_numpy(), indices + self.nodes["right"].to_numpy()
