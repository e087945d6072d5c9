"""The main rows from which a label-free block computes statistics, and their cutoffs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from foldloom.features.base import Block
from foldloom.features.categorical import evaluate_column_group
from foldloom.features.context import Rows
from foldloom.store.state import State
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import ArrowColumn, as_text

POOL_CUTOFFS_KEY = "pool cutoffs"  # in the state if the training rows have several cutoffs
_SNAPSHOT_CUTOFF_KEY = "snapshot cutoff"  # in the state if they share one


@dataclass(frozen=True)
class RowPool:
    """Hold the unshifted training rows, and the test rows if the block requires them."""

    row_sets: Sequence[Rows]
    state: State  # to be included in the block's state

    @classmethod
    def collect(cls, rows: Rows) -> "RowPool":
        """Build the pool from `rows.train_and_test_rows`, or from `rows` if that is empty.

        If the training rows share one cutoff, the pool is a snapshot, and test rows with a later
        cutoff are dropped from it.
        """
        row_sets = [row_set.drop_shifted() for row_set in rows.train_and_test_rows or [rows]]
        cutoffs = [row_set.cutoffs.values for row_set in row_sets if row_set.cutoffs is not None]
        if not cutoffs or not len(cutoffs[0]):
            return cls(row_sets, {})
        if np.ptp(cutoffs[0]) > 0:
            return cls(row_sets, {POOL_CUTOFFS_KEY: np.concatenate(cutoffs)})
        snapshot_cutoff = float(cutoffs[0][0])
        later_count = sum(np.count_nonzero(values > snapshot_cutoff) for values in cutoffs)
        if later_count:
            rows.notes.append(
                f'"over: train+test" leaves out {later_count:,} test rows whose cutoff is after '
                "that of the training rows."
            )
        row_sets = [
            row_set.filter(values <= snapshot_cutoff)
            for row_set, values in zip(row_sets, cutoffs, strict=True)
        ]
        return cls(row_sets, {_SNAPSHOT_CUTOFF_KEY: snapshot_cutoff})

    @property
    def has_several_cutoffs(self) -> bool:
        """Return whether the training rows have more than one distinct cutoff."""
        return POOL_CUTOFFS_KEY in self.state

    def evaluate_group(self, group: Sequence[str]) -> ArrowColumn:
        """Return the category of each pooled row, for a column or a combination of columns."""
        if len(self.row_sets) == 1:
            return evaluate_column_group(self.row_sets[0], group)
        columns = [as_text(evaluate_column_group(rows, group)) for rows in self.row_sets]
        chunks = [chunk for column in columns for chunk in column.chunks]
        return pa.chunked_array(chunks, pa.string())


class PoolingBlock(Block):
    """Compute statistics over the training rows, or with `over: train+test` the test rows too."""

    over: Literal["train", "train+test"] = "train"

    def requires_test_rows(self) -> bool:
        """Return whether `over` includes the test rows."""
        return self.over == "train+test"


def mask_rows_before_snapshot(values: Array, rows: Rows, state: State) -> Array:
    """Replace `values`, which come from a snapshot, by NaN in rows whose cutoff precedes it."""
    if _SNAPSHOT_CUTOFF_KEY not in state:
        return values
    return np.where(rows.get_cutoff_values() < state[_SNAPSHOT_CUTOFF_KEY], np.nan, values)
