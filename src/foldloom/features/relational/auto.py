"""The `auto` block: automated feature engineering from the other built-in blocks."""

import numpy as np

from foldloom.dataset.matrix import Matrix
from foldloom.dataset.precision import apply_precision, fit_precision
from foldloom.features.base import Block
from foldloom.features.context import Rows
from foldloom.features.notes import UnusedColumnReason, describe_unused_columns
from foldloom.features.relational.aggregate import Aggregate
from foldloom.features.relational.auto_selection import (
    BlockSelection,
    BlockSettingsByName,
    select_main_blocks,
    select_table_blocks,
)
from foldloom.features.relational.child_table import ChildTable
from foldloom.features.relational.event_block import EventBlock, transform_event_blocks
from foldloom.features.relational.pivot import Pivot
from foldloom.spec.base import NameTuple
from foldloom.store.state import State
from foldloom.utils.hashing import hash_bytes


class Auto(Block):
    """Select and fit blocks that suit `table`, and drop constant and duplicate features."""

    table: str | None = None  # without one, the main table
    wide: bool = False  # return the table's wide, sparse features instead, as input to `screen`
    ids: NameTuple = ()  # additional id columns, regardless of their names

    def tables_used(self) -> tuple[str, ...]:
        """Return `table`, if it is set."""
        return (self.table,) if self.table else ()

    def select_block_settings(self, rows: Rows) -> BlockSettingsByName:
        """Return the settings of the blocks that `fit` would select for `rows`, by name."""
        return self._select_blocks(rows)[0].blocks

    def fit(self, rows: Rows) -> State:
        """Return the state from `fit_transform`, which needs the features of `rows`."""
        return self.fit_transform(rows)[0]

    def fit_transform(self, rows: Rows) -> tuple[State, Matrix]:
        """Fit the selected blocks on `rows`, and keep their informative features."""
        selection, table = self._select_blocks(rows)
        blocks = [Block.build(settings) for settings in selection.blocks.values()]
        parts = [
            {"block": block.dump_settings(), "state": _fit_part(block, rows, table)}
            for block in blocks
        ]
        del table  # frees its sample
        features = _transform_parts(rows, parts)
        features = apply_precision(features, fit_precision(features))
        dropped = _find_uninformative_columns(features)
        selected_indices = np.setdiff1d(np.arange(features.width), np.array(list(dropped), int))
        if not self.wide:
            unused = selection.unused_columns | _trace_dropped_columns(
                selection, parts, features, dropped
            )
            name = self.table or rows.main.name
            rows.notes.extend(describe_unused_columns("Automatic features", name, unused))
        return {"parts": parts, "kept": selected_indices}, features.select(selected_indices)

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return the features of `rows` that were selected in training."""
        return _transform_parts(rows, state["parts"]).select(state["kept"])

    def _select_blocks(self, rows: Rows) -> tuple[BlockSelection, ChildTable | None]:
        if self.table is None:
            return select_main_blocks(rows, self.ids, wide=self.wide), None
        table = ChildTable(rows, self.table)
        return select_table_blocks(table, self.ids, wide=self.wide), table


def _fit_part(block: Block, rows: Rows, table: ChildTable | None) -> State:
    """Fit `block`, reusing the partitions and the value counts that `table` has cached."""
    if table is not None and isinstance(block, Aggregate | Pivot):
        return block.fit_table(table)
    return block.fit(rows)


def _transform_parts(rows: Rows, parts: list[State]) -> Matrix:
    blocks = [(Block.build(part["block"]), part["state"]) for part in parts]
    event_blocks = [(block, state) for block, state in blocks if isinstance(block, EventBlock)]
    if event_blocks and len(event_blocks) == len(blocks):
        return transform_event_blocks(rows, event_blocks)
    matrices = [block.transform(rows, state) for block, state in blocks]
    return Matrix.concat_columns(matrices or [Matrix.of({}, len(rows))])


def _find_uninformative_columns(features: Matrix) -> dict[int, UnusedColumnReason]:
    """Find the indexes of the constant columns and of the duplicates of earlier ones."""
    dropped: dict[int, UnusedColumnReason] = {}
    first_indices: dict[tuple[bool, str], int] = {}
    for index, column in enumerate(features.columns):
        values = features.get_values(index)
        comparable = np.nan_to_num(values, nan=-np.inf, neginf=-np.inf) + 0  # -0.0 becomes 0.0
        if (comparable == comparable[0]).all():
            dropped[index] = "constant or empty"
            continue
        fingerprint = (column.levels is None, hash_bytes(comparable.tobytes()))
        if first_indices.setdefault(fingerprint, index) != index:
            dropped[index] = "duplicates of other features"
    if features.sparse is not None:
        entry_counts = np.bincount(features.sparse.indices, minlength=len(features.sparse_columns))
        for index in np.flatnonzero(entry_counts <= 1).tolist():
            dropped[len(features.columns) + index] = "constant or empty"
    return dropped


def _trace_dropped_columns(
    selection: BlockSelection,
    parts: list[State],
    features: Matrix,
    dropped: dict[int, UnusedColumnReason],
) -> dict[str, UnusedColumnReason]:
    """Find the table's columns whose features are all among `dropped`."""
    state = parts[0]["state"]
    if "coding" in state:  # a `columns` or `join` block: one feature each
        sources = enumerate(zip(state["coding"], state["expressions"], strict=True))
        return {
            name: dropped[index]
            for index, (name, expression) in sources
            if index in dropped and name == expression
        }
    selected_names = "\n".join(
        name for index, name in enumerate(features.names) if index not in dropped
    )
    return {
        name: "duplicates of other features"
        for name in selection.aggregated_columns
        if not any(
            text in selected_names for text in (f"({name})", f"({name} ", f" where {name} = ")
        )
    }
