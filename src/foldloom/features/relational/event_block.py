"""The base class of the blocks that summarize child rows as of each main row's cutoff."""

from collections.abc import Sequence
from functools import partial

from foldloom.dataset.matrix import Matrix, check_dense_size
from foldloom.features.base import TableBlock
from foldloom.features.context import Rows
from foldloom.features.pivot_matrix import check_column_count
from foldloom.features.relational.child_table import ChildTable
from foldloom.features.relational.partitioned_matrix import compute_partitioned_matrix
from foldloom.store.state import State
from foldloom.tables.partition_events import PartitionEvents
from foldloom.tables.partitions import Partition
from foldloom.utils.arrays import Array


class EventBlock(TableBlock):
    """Compute features from the child rows that satisfy `where`, one partition at a time."""

    where: str | None = None

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return the features of `rows`, given the `state` that `fit` returned."""
        return transform_event_blocks(rows, [(self, state)])

    def validate_table(self, table: ChildTable) -> None:
        """Raise a `SpecError` if a setting needs a time or a cutoff that `table` lacks."""

    def count_columns(self, state: State) -> int:
        """Return the number of features."""
        raise NotImplementedError

    def count_known_columns(self) -> int:
        """Return the number of dense features that the settings imply before any fit."""
        return 0

    def count_event_arrays(self, state: State) -> int:
        """Return how many float64 values for each event the settings add to a partition."""
        return 0

    def is_sparse(self) -> bool:
        """Return whether the features are sparse columns."""
        return False

    def estimate_entries(self, state: State, event_counts: Array) -> Array | int:
        """Return an upper bound of the stored values of a row that has `event_counts` events."""
        return self.count_columns(state)

    def transform_partition(self, events: PartitionEvents, state: State) -> Matrix:
        """Return the features of each query of `events`, which already satisfy `where`."""
        raise NotImplementedError


FittedBlocks = Sequence[tuple[EventBlock, State]]


def transform_event_blocks(rows: Rows, blocks: FittedBlocks) -> Matrix:
    """Return the features of `rows` from `blocks`, which share one pass over their one table."""
    table = ChildTable(rows, blocks[0][0].table)
    for block, state in blocks:
        block.validate_table(table)
        check_column_count(block.count_columns(state))
    dense_width = sum(
        block.count_columns(state) for block, state in blocks if not block.is_sparse()
    )
    check_dense_size(len(rows), dense_width)
    array_count = sum(block.count_event_arrays(state) for block, state in blocks)
    partitions = table.split(partial(_estimate_entries, blocks), array_count)
    return compute_partitioned_matrix(
        partial(_transform_partition, blocks),
        partitions,
        rows,
        dense_width,
        partial(_estimate_entries, [item for item in blocks if item[0].is_sparse()]),
    )


def _estimate_entries(blocks: FittedBlocks, event_counts: Array) -> Array | int:
    return sum(block.estimate_entries(state, event_counts) for block, state in blocks)


def _transform_partition(blocks: FittedBlocks, partition: Partition) -> Matrix:
    """Return the features of each query of `partition`."""
    events = PartitionEvents(partition)
    return Matrix.concat_columns(
        [block.transform_partition(events.select(block.where), state) for block, state in blocks]
    )
