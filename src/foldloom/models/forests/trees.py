"""Conversion of scikit-learn trees to a version-independent node table, and prediction from it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from foldloom.errors import DataError
from foldloom.utils.arrays import Array

_BLOCK_SIZE = 1 << 16  # (tree, row) pairs that descend together
_BLOCK_ROW_COUNT = 2048
_LEVELS_PER_PASS = 3  # after these, pairs that have reached a leaf may be removed from the block
_SPLIT_DTYPE = np.dtype([("child", np.int64), ("column", np.int32), ("threshold", np.float32)])


def build_node_table(trees: Sequence[Any]) -> pa.Table:
    """Return the nodes of all `trees`. Child indices are offsets from the parent, 0 in a leaf."""

    def concatenate_attribute(name: str) -> Array:
        return np.concatenate([getattr(tree, name) for tree in trees])

    node_counts = [tree.node_count for tree in trees]
    local_indices = np.concatenate([np.arange(size) for size in node_counts])
    is_leaf = concatenate_attribute("children_left") < 0
    exact_threshold = concatenate_attribute("threshold")
    threshold = exact_threshold.astype(np.float32)
    # Features are float32, so rounding a threshold down changes no decision.
    threshold = np.where(
        threshold > exact_threshold, np.nextafter(threshold, np.float32(-np.inf)), threshold
    )
    return pa.table(
        {
            "tree": np.repeat(np.arange(len(trees), dtype=np.int32), node_counts),
            "left": np.where(
                is_leaf, 0, concatenate_attribute("children_left") - local_indices
            ).astype(np.int32),
            "right": np.where(
                is_leaf, 0, concatenate_attribute("children_right") - local_indices
            ).astype(np.int32),
            "feature": np.where(is_leaf, 0, concatenate_attribute("feature")).astype(np.int32),
            "threshold": threshold,
            "missing_left": (concatenate_attribute("missing_go_to_left") > 0) & ~is_leaf,
        }
    )


class ForestPredictor:
    """Finds the leaves that rows fall into, descending many trees one level at a time.

    Nodes are reordered so that a step needs no branch: the roots come first, a left child
    directly follows its right sibling, and a leaf is its own child under a NaN threshold.
    """

    def __init__(self, nodes: pa.Table) -> None:
        tree, left, right, feature, threshold, missing_left = (
            nodes[name].to_numpy()
            for name in ("tree", "left", "right", "feature", "threshold", "missing_left")
        )
        roots = np.flatnonzero(np.diff(tree, prepend=-1))
        parents = np.flatnonzero(left)
        children = (parents[:, None] + np.column_stack([right[parents], left[parents]])).ravel()
        parent_of_child = parents.repeat(2)
        if (
            ((children <= parent_of_child) | (children >= len(tree))).any()
            or (tree[children] != tree[parent_of_child]).any()
            or feature.min() < 0
        ):
            raise DataError("a saved forest is corrupt: a child or feature index is out of range.")
        self.root_indices = roots
        self._tree_count = len(roots)
        self.feature_count = int(feature.max()) + 1
        self._table_index = np.concatenate([roots, children])
        first_child = np.zeros(len(tree), np.int64)
        first_child[parents] = len(roots) + 2 * np.arange(len(parents))
        first_child = first_child[self._table_index]
        self._splits = np.empty(len(first_child), _SPLIT_DTYPE)
        self._splits["child"] = np.where(first_child, first_child, np.arange(len(first_child)))
        self._splits["column"] = (2 * feature + missing_left)[self._table_index]
        self._splits["threshold"] = np.where(first_child, threshold[self._table_index], np.nan)

    def find_leaves(self, features: Array) -> Array:
        """Return the node index of the leaf of each row of `features`, with shape (trees, rows)."""
        leaves = np.empty((self._tree_count, len(features)), np.int32)
        for rows, trees, block in self._iterate_blocks(features):
            leaves[trees, rows] = block
        return leaves

    def sum_leaf_values(self, features: Array, values: Array) -> Array:
        """Return, for each row of `features`, the sum over the trees of its leaves' `values`."""
        total = np.zeros((len(features), values.shape[1]))
        for rows, _, block in self._iterate_blocks(features):
            block_total = total[rows]
            # Both branches add the trees in order, so the sum does not depend on the row count.
            leaf_values = values.take(block, axis=0)
            if len(block_total) == 1:
                block_total[:] = np.concatenate([block_total[None], leaf_values]).cumsum(axis=0)[-1]
                continue
            for tree_values in leaf_values:
                block_total += tree_values
        return total

    def _iterate_blocks(self, features: Array) -> Iterator[tuple[slice, slice, Array]]:
        """Yield a range of rows, a range of trees, and their leaves with shape (trees, rows)."""
        if features.shape[1] < self.feature_count:
            raise DataError(
                f"a saved forest needs {self.feature_count} features, "
                f"but the input has {features.shape[1]}."
            )
        for first_row in range(0, len(features), _BLOCK_ROW_COUNT):
            rows = slice(first_row, first_row + _BLOCK_ROW_COUNT)
            inputs = features[rows, : self.feature_count]
            # Each feature twice: NaN fails every `<=` and goes right, and -inf goes left.
            cells = np.empty((*inputs.shape, 2), np.float32)
            cells[..., 0] = inputs
            cells[..., 1] = np.fmax(inputs, -np.inf)
            row_offsets = np.arange(len(inputs)) * (2 * self.feature_count)
            trees_per_block = _BLOCK_SIZE // len(inputs)
            for first_tree in range(0, self._tree_count, trees_per_block):
                roots = np.arange(first_tree, min(first_tree + trees_per_block, self._tree_count))
                leaves = self._descend_to_leaves(
                    roots.repeat(len(inputs)), np.tile(row_offsets, len(roots)), cells.ravel()
                )
                yield (
                    rows,
                    slice(first_tree, first_tree + trees_per_block),
                    leaves.reshape(len(roots), -1),
                )

    def _descend_to_leaves(self, nodes: Array, row_offsets: Array, cells: Array) -> Array:
        """Return the leaf below each of `nodes` for the row at that offset in `cells`."""
        leaves = np.empty_like(nodes)
        pending = np.arange(len(nodes))
        while len(nodes):
            for _ in range(_LEVELS_PER_PASS):
                splits = self._splits.take(nodes)
                goes_left = cells.take(row_offsets + splits["column"]) <= splits["threshold"]
                previous = nodes
                nodes = splits["child"] + goes_left
            is_moving = nodes != previous
            if np.count_nonzero(is_moving) < 0.75 * len(nodes):
                leaves[pending] = nodes
                active = np.flatnonzero(is_moving)
                nodes = nodes[active]
                row_offsets = row_offsets[active]
                pending = pending[active]
        return self._table_index.take(leaves)
