"""Sorts a table that is larger than memory by entity and time.

Each batch is sorted and written to a file, a run, in small blocks. Ordering the blocks of all runs
by their first rows divides the table into partitions of about one batch each, however many rows an
entity has. A partition is then sorted in memory.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.tables.entity_index import order_events
from foldloom.tables.related_table import (
    EVENT_TIME_COLUMN,
    INTERNAL_COLUMN_PREFIX,
    KNOWN_TIME_COLUMN,
    TableLayout,
)
from foldloom.tables.table_writer import MAX_SHARED_DICTIONARY_SIZE
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import decode_dictionary
from foldloom.utils.parallel import map_in_parallel
from foldloom.utils.sorting import argsort_codes, is_sorted

_ENTITY_COLUMN = f"{INTERNAL_COLUMN_PREFIX}entity"
_BLOCKS_PER_BATCH = 384
_MIN_BLOCK_ROWS = 16
_WORKING_FACTOR = 4  # sorting a partition takes this multiple of its size


@dataclass(frozen=True)
class _Run:
    path: Path
    schema: pa.Schema  # before any dictionary was decoded
    block_keys: pa.Table  # the entity and the times of each block's first row


class ExternalSorter:
    """Sorts batches of about `batch_row_count` rows, with temporary files in `directory`.

    The order is that of `index_entities`. A column that some batch lacks is dropped, except for the
    known times, which default to the event times.

    Attributes:
        nullable_columns: The columns that contain a null.
        size_bytes: The size of the rows in memory.
    """

    def __init__(self, directory: Path, batch_row_count: int) -> None:
        self._directory = directory
        self._block_rows = max(batch_row_count // _BLOCKS_PER_BATCH, _MIN_BLOCK_ROWS)
        self._partition_blocks = max(batch_row_count // self._block_rows, 1)
        self._runs: list[_Run] = []
        self._decoded_columns: set[str] = set()
        self.nullable_columns: set[str] = set()
        self.size_bytes = 0

    def add_batch(self, data: pa.Table, entities: Array, layout: TableLayout) -> None:
        """Add the next rows `data`, of `entities` (-1 for none), in a table with `layout`."""
        schema = data.schema
        self.nullable_columns.update(name for name in schema.names if data[name].null_count)
        data = data.append_column(_ENTITY_COLUMN, [entities]).combine_chunks()
        for index, values in enumerate(data.columns):
            # Every partition would have to read the large dictionaries of all runs.
            if _count_dictionary_values(values) > MAX_SHARED_DICTIONARY_SIZE:
                data = data.set_column(index, schema.names[index], decode_dictionary(values))
                self._decoded_columns.add(schema.names[index])
        order = _order_rows(data, layout)
        if order is not None:
            data = pc.take(data, order, boundscheck=False)
        path = self._directory / f"run {len(self._runs)}.arrow"
        with pa.ipc.new_file(str(path), data.schema) as writer:
            writer.write_table(data, max_chunksize=self._block_rows)
        self.size_bytes += data.nbytes
        keys = data.select([_ENTITY_COLUMN, *layout.list_sort_columns(schema.names)])
        self._runs.append(_Run(path, schema, keys.take(np.arange(0, len(data), self._block_rows))))

    def get_schema(self) -> pa.Schema:
        """Return the columns of the sorted table."""
        schemas = [run.schema for run in self._runs]
        names = {KNOWN_TIME_COLUMN}.union(set.intersection(*(set(item.names) for item in schemas)))
        template = next((item for item in schemas if KNOWN_TIME_COLUMN in item.names), schemas[0])
        return pa.schema([field for field in template if field.name in names])

    def iterate_sorted(self, layout: TableLayout) -> Iterator[pa.Table]:
        """Yield all rows in order. Text that has many values is not dictionary-encoded."""
        schema = self.get_schema()
        key_names = [_ENTITY_COLUMN, *layout.list_sort_columns(schema.names)]
        keys = pa.concat_tables(_select_columns(run.block_keys, key_names) for run in self._runs)
        if not len(keys):
            return iter([schema.empty_table()])
        order = _order_rows(keys, layout)
        block_counts = [len(run.block_keys) for run in self._runs]
        block_runs = np.repeat(np.arange(len(self._runs)), block_counts)
        if order is not None:
            block_runs = block_runs[order]
        bounds = list(pairwise([*range(0, len(keys), self._partition_blocks), len(keys)]))
        # A partition also reads one block of each run that overlaps its start.
        loaded_blocks = min(self._partition_blocks + len(self._runs), len(keys))
        return map_in_parallel(
            partial(self._sort_partition, layout, schema.names, block_runs),
            bounds,
            pa.cpu_count(),
            phase="sorting",
            item_bytes=[_WORKING_FACTOR * self.size_bytes * loaded_blocks / len(keys)]
            * len(bounds),
        )

    def _sort_partition(
        self, layout: TableLayout, names: list[str], block_runs: Array, bounds: tuple[int, int]
    ) -> pa.Table:
        """Return the rows from the start of one block up to the start of another.

        `block_runs` holds the run of each block, in the order of their first rows. `bounds` are the
        positions there of the two blocks. The second may be the end.
        """
        first_blocks, last_blocks = (
            np.bincount(block_runs[: bound + 1], minlength=len(self._runs)) - 1 for bound in bounds
        )
        first_blocks = first_blocks.clip(0)
        parts = {
            run: self._read_blocks(run, range(first_blocks[run], last_blocks[run] + 1), names)
            for run in np.flatnonzero(last_blocks >= 0).tolist()
        }
        offsets = dict(zip(parts, np.cumsum([0, *map(len, parts.values())]), strict=False))
        data = pa.concat_tables(parts.values())
        parts.clear()
        data = data.combine_chunks()
        order = _order_rows(data, layout)
        order = np.arange(len(data)) if order is None else order
        start = int((order == offsets[block_runs[bounds[0]]]).argmax())
        stop = len(data)
        if bounds[1] < len(block_runs):
            run = block_runs[bounds[1]]
            stop_row = offsets[run] + (last_blocks[run] - first_blocks[run]) * self._block_rows
            stop = int((order == stop_row).argmax())
        return pc.take(data.select(names), order[start:stop], boundscheck=False)

    def _read_blocks(self, run: int, blocks: range, names: list[str]) -> pa.Table:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        with pa.OSFile(str(self._runs[run].path)) as file:
            reader = pa.ipc.open_file(file, options=options)
            data = pa.Table.from_batches([reader.get_batch(block) for block in blocks])
        data = _select_columns(data, [*names, _ENTITY_COLUMN])
        for name in self._decoded_columns.intersection(names):
            data = data.set_column(names.index(name), name, decode_dictionary(data[name]))
        return data


def _select_columns(data: pa.Table, names: Sequence[str]) -> pa.Table:
    if KNOWN_TIME_COLUMN in names and KNOWN_TIME_COLUMN not in data.column_names:
        data = data.append_column(KNOWN_TIME_COLUMN, data[EVENT_TIME_COLUMN])
    return data.select(names)


def _count_dictionary_values(values: pa.ChunkedArray) -> int:
    if not pa.types.is_dictionary(values.type):
        return 0
    return sum(len(chunk.dictionary) for chunk in values.chunks)


def _order_rows(data: pa.Table, layout: TableLayout) -> Array | None:
    """Return the indices that stably sort `data`, or None if it is sorted."""
    entities = data[_ENTITY_COLUMN].to_numpy()
    if entities.min(initial=0) < 0:
        entities = np.where(entities < 0, entities.max() + 1, entities)
    times = [data[name].to_numpy() for name in layout.list_sort_columns(data.column_names)]
    if len(times) == 1 and not np.isnan(times[0]).any():
        # In a log, each entity's rows are already in the order of time.
        order = argsort_codes([entities])
        if is_sorted([entities[order], times[0][order]]):
            return order
    return order_events(entities, times)
