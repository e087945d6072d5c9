"""Store the complete outcomes of each batch, so that they outlast the records that gave them.

versions/<name>/batches/outcomes/<batch name>-<digest of the problem>.parquet
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.errors import Mistake
from foldloom.store.state import read_parquet
from foldloom.tables.join_keys import match_row_indices
from foldloom.tables.main_table import MainTable
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import ArrowColumn
from foldloom.utils.files import write_atomically
from foldloom.utils.hashing import hash_json
from foldloom.versions.batch_history import BatchHistory, BatchRecord, translate_read_errors
from foldloom.versions.outcomes import Outcomes


class OutcomeHistory:
    """Manage the stored outcomes of the batches in `history`."""

    def __init__(self, history: BatchHistory) -> None:
        self._history = history

    def update_outcomes(
        self,
        record: BatchRecord,
        rows: MainTable,
        problem: Mapping[str, Any],
        read_current: Callable[[], Outcomes],
    ) -> Outcomes:
        """Return and store the outcomes of a batch: the current ones, or else the stored ones.

        Args:
            record: The batch's record.
            rows: The batch's rows.
            problem: The settings that define the label and its class codes, as JSON.
            read_current: Returns the outcomes of `rows` from the tables as they are now.
        """
        digest = hash_json(sorted(problem.items()))[:8]
        path = self._history.directory / "outcomes" / f"{record.name}-{digest}.parquet"
        stored_table = stored = None
        if path.exists():
            with translate_read_errors(path):
                stored_table = read_parquet(path)
                stored = _parse_table(stored_table, rows)
        try:
            outcomes = read_current()
        except Mistake:  # a table or a column of the label may no longer exist
            if stored is None or stored.is_pending.any():
                raise
            return stored
        if stored is not None:
            outcomes = _merge_outcomes(outcomes, stored)
        table = _build_table(rows, outcomes)
        is_stored = stored_table is not None and table.equals(stored_table)
        if len(table) and not is_stored and self._is_writable:
            with write_atomically(path) as temporary_path:
                pq.write_table(table, temporary_path)
        return outcomes

    @cached_property
    def _is_writable(self) -> bool:
        return self._history.check_writable("The outcomes are not stored for later runs.")


def _merge_outcomes(current: Outcomes, stored: Outcomes) -> Outcomes:
    """Return `current`, with the `stored` outcome of each row whose records were removed."""
    is_removed = ~current.is_complete | (stored.has_records & ~current.has_records)
    is_restored = stored.is_complete & is_removed
    weights = current.weights
    if weights is not None and stored.weights is not None:
        weights = np.where(is_restored, stored.weights, weights)
    return Outcomes(
        values=np.where(is_restored, stored.values, current.values),
        is_pending=current.is_pending & ~is_restored,
        is_unavailable=current.is_unavailable & ~is_restored,
        has_records=np.where(is_restored, stored.has_records, current.has_records),
        weights=weights,
    )


def _build_table(rows: MainTable, outcomes: Outcomes) -> pa.Table:
    """Return the complete `outcomes` with the keys of their `rows`. The names are stored keys."""
    columns = _get_row_identifiers(rows)
    columns["value"] = pa.array(outcomes.values, pa.float64(), from_pandas=True)
    columns["has_records"] = pa.array(outcomes.has_records)
    if outcomes.weights is not None:
        columns["weight"] = pa.array(outcomes.weights, pa.float64(), from_pandas=True)
    return pa.table(columns).filter(outcomes.is_complete)


def _parse_table(table: pa.Table, rows: MainTable) -> Outcomes:
    """Return the outcomes of `rows` in the result of `_build_table`. The others are pending."""
    identifiers = _get_row_identifiers(rows)
    indices = match_row_indices(list(identifiers.values()), table.select(list(identifiers)).columns)

    def take_column(name: str, default: float) -> Array:
        return np.asarray(np.append(table[name].to_numpy(), default)[indices])

    return Outcomes(
        values=take_column("value", np.nan),
        is_pending=indices < 0,
        is_unavailable=np.zeros(len(rows), bool),
        has_records=take_column("has_records", False),
        weights=take_column("weight", np.nan) if "weight" in table.column_names else None,
    )


def _get_row_identifiers(rows: MainTable) -> dict[str, ArrowColumn]:
    columns = {f"key {index}": column for index, column in enumerate(rows.keys.columns)}
    return columns | ({"cutoff": pa.array(rows.cutoffs.values)} if rows.cutoffs else {})
