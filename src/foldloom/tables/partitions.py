"""Divides the work on a related table into partitions of entities, and processes them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa

from foldloom.tables.join_keys import factorize_join_keys
from foldloom.tables.related_table import RelatedTable
from foldloom.tables.times import TimeArray
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import ArrowColumn
from foldloom.utils.memory import get_working_memory
from foldloom.utils.parallel import count_cluster_threads, map_in_parallel
from foldloom.utils.sorting import argsort_codes, concat_ranges, mark_run_starts, rank_values

ResultT = TypeVar("ResultT")
# Returns an upper bound of a query's number of output values, given its entity's number of events.
WidthFunction = Callable[[Array], Array | int]

# The cost of a partition is its number of events, plus its output values in these units.
_VALUES_PER_EVENT = 8
_MAX_PARTITION_COST = 500_000
_MIN_PARTITION_COST = 50_000
# The peak memory of a partition: kernels' arrays and copies of the columns for each event, and
# intermediate results for each output value.
_BYTES_PER_EVENT = 160
_COLUMN_COPY_COUNT = 2
_FLOAT_BYTES = 8
_BYTES_PER_VALUE = 24


@dataclass(frozen=True)
class Partition:
    """Holds some entities' events, and their queries: distinct pairs of an entity and a cutoff.

    Attributes:
        source: The whole table.
        source_starts: The row of `source` at which each entity starts.
        offsets: The row of `table` at which each entity starts, and then the number of rows.
        entities: The index in `offsets` of each query's entity. Queries are sorted by entity and
            cutoff.
        cutoffs: The cutoff of each query, or None if all events are visible.
        window_starts: The start of each query's window, if the caller gave one for each row.
        row_indices: The main rows that the queries answer.
        row_queries: The query of each of those rows.
        peak_bytes: An estimate of the memory that processing the partition needs.
    """

    source: RelatedTable
    source_starts: Array
    offsets: Array
    entities: Array
    cutoffs: TimeArray | None
    window_starts: Array | None
    row_indices: Array
    row_queries: Array
    peak_bytes: float

    @cached_property
    def table(self) -> RelatedTable:
        """Return the events, which are not read until they are used."""
        return self.source.take_ranges(self.source_starts, np.diff(self.offsets))


def split_into_partitions(
    table: RelatedTable,
    keys: Sequence[ArrowColumn],
    cutoffs: TimeArray | None,
    *,
    thread_count: int = 1,
    get_width: WidthFunction | None = None,
    window_starts: Array | None = None,
    array_count: int = 0,
) -> list[Partition]:
    """Return at least one partition. Together they answer each main row once.

    Their size follows the memory budget, except that an entity's events are never divided.

    Args:
        table: The related table.
        keys: The main rows' values of the link.
        cutoffs: The main rows' cutoffs, or None if all events are visible.
        thread_count: The number of threads that should all get work.
        get_width: The size of the output. An entity with much output is divided by cutoff, and is
            then in several partitions. Without this function, each entity is in one.
        window_starts: A time for each main row, which also distinguishes queries.
        array_count: The number of arrays with a value for each event, such as expressions, that
            the work holds beside the columns of `table`.
    """
    table, row_entities = _match_entities(table, keys)
    times = [] if cutoffs is None else [cutoffs.values]
    times += [] if window_starts is None else [window_starts]
    sort_keys = [row_entities, *(rank_values(values)[0] for values in times)]
    row_order = argsort_codes(sort_keys)
    is_new_query = mark_run_starts([key[row_order] for key in sort_keys])
    row_offsets = np.append(np.flatnonzero(is_new_query), len(row_order))
    row_queries = is_new_query.cumsum() - 1
    query_rows = row_order[is_new_query]
    query_entities = row_entities[query_rows]
    # The entity after the last has no events, and stands for those that the table lacks.
    offsets = table.index.offsets
    query_starts = offsets[query_entities]
    event_counts = offsets[np.minimum(query_entities + 1, len(offsets) - 1)] - query_starts
    table.require_entities_fit(event_counts)
    bounds, peak_bytes = _find_bounds(
        table, query_entities, event_counts, get_width, thread_count, array_count
    )
    source = replace(table, index_source=None)  # a cluster's workers need no index
    partitions = []
    for (start, stop), byte_count in zip(pairwise(bounds), peak_bytes, strict=True):
        is_new_entity = mark_run_starts([query_entities[start:stop]])
        lengths = event_counts[start:stop][is_new_entity]
        rows = slice(row_offsets[start], row_offsets[stop])
        partitions.append(
            Partition(
                source=source,
                source_starts=query_starts[start:stop][is_new_entity],
                offsets=np.append(0, lengths.cumsum()),
                entities=is_new_entity.cumsum() - 1,
                cutoffs=None if cutoffs is None else cutoffs.take(query_rows[start:stop]),
                window_starts=None
                if window_starts is None
                else window_starts[query_rows[start:stop]],
                row_indices=row_order[rows],
                row_queries=row_queries[rows] - start,
                peak_bytes=byte_count,
            )
        )
    return partitions


def map_partitions(
    function: Callable[[Partition], ResultT],
    partitions: Sequence[Partition],
    thread_count: int,
    phase: str = "scanning",
) -> Iterator[ResultT]:
    """Yield the result of `function` for each of `partitions`, in order, within the budget.

    A cluster can share the work if `function` is picklable. `phase` names the work in progress
    reports.
    """
    return map_in_parallel(
        partial(_apply_to_copy, function),
        partitions,
        thread_count,
        phase=phase,
        item_bytes=[partition.peak_bytes for partition in partitions],
        is_portable=not isinstance(partitions[0].source.source, pa.Table),
    )


def _apply_to_copy(function: Callable[[Partition], ResultT], partition: Partition) -> ResultT:
    """Call `function` on a copy of `partition`, so that its cached `table` is freed afterwards."""
    return function(replace(partition))


def _match_entities(table: RelatedTable, keys: Sequence[ArrowColumn]) -> tuple[RelatedTable, Array]:
    """Return `table`, and each main row's entity in its index: `len(index)` if it has none."""
    entity_codes, row_codes = factorize_join_keys(table.index.keys.columns, keys)
    matched = np.flatnonzero(entity_codes >= 0)
    entities_by_code = np.full(row_codes.max(initial=-1) + 2, len(table.index))
    entities_by_code[entity_codes[matched]] = matched
    first_entities = entities_by_code[entity_codes[matched]]
    if (first_entities == matched).all():
        return table, entities_by_code[row_codes]
    # Several keys match one main row, as the texts 007 and 7 match the number in an old model.
    merged = np.arange(len(table.index))
    merged[matched] = first_entities
    link_rows = np.repeat(table.index.offsets[merged], np.diff(table.index.offsets))
    data = table.read(table.schema.names).slice(0, len(link_rows))
    for column in table.layout.link:
        index = data.schema.get_field_index(column)
        data = data.set_column(index, column, data[column].take(link_rows))
    return _match_entities(RelatedTable.from_arrow(table.name, table.layout, data), keys)


def _find_bounds(
    table: RelatedTable,
    query_entities: Array,
    event_counts: Array,
    get_width: WidthFunction | None,
    thread_count: int,
    array_count: int,
) -> tuple[list[int], list[float]]:
    """Return each partition's first query and then the number of queries, and its peak memory.

    `event_counts` has the number of events of each query's entity.
    """
    first_queries = np.flatnonzero(mark_run_starts([query_entities]))
    query_counts = np.diff(first_queries, append=len(query_entities))
    event_costs = event_counts[first_queries]
    width = get_width(event_costs) if get_width else 0
    output_costs = query_counts * width / _VALUES_PER_EVENT
    total_cost = float(event_costs.sum() + output_costs.sum())
    if total_cost <= _MIN_PARTITION_COST:
        return [0, len(query_entities)], [0]
    row_bytes = table.estimate_bytes() / max(table.row_count, 1)
    event_bytes = _BYTES_PER_EVENT + _COLUMN_COPY_COUNT * row_bytes + _FLOAT_BYTES * array_count
    bytes_per_cost = max(event_bytes, _BYTES_PER_VALUE * _VALUES_PER_EVENT)
    max_cost = min(get_working_memory() / bytes_per_cost, _MAX_PARTITION_COST)
    thread_count = max(thread_count, count_cluster_threads())
    round_count = np.ceil(total_cost / (thread_count * max_cost))
    target_cost = max(total_cost / (thread_count * round_count), _MIN_PARTITION_COST)
    # Each piece of an entity repeats the work on its events, so it has at least as much output.
    piece_counts = (output_costs // np.maximum(target_cost, event_costs)).astype(np.int64)
    piece_counts = piece_counts.clip(1, query_counts)
    owners = np.repeat(np.arange(len(piece_counts)), piece_counts)
    piece_numbers = concat_ranges(np.zeros(len(piece_counts), np.int64), piece_counts)
    piece_starts = (
        first_queries[owners] + piece_numbers * query_counts[owners] // piece_counts[owners]
    )
    costs = (event_costs + output_costs / piece_counts)[owners]
    partition_numbers = (costs.cumsum() - costs / 2) // target_cost
    first_pieces = np.flatnonzero(mark_run_starts([partition_numbers]))
    peak_bytes = np.add.reduceat(costs, first_pieces) * bytes_per_cost
    return [*piece_starts[first_pieces].tolist(), len(query_entities)], peak_bytes.tolist()
