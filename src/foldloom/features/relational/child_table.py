"""Relates the main rows to one child table, and scans the child rows that are visible to them."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import product
from typing import TypeVar

import numpy as np
import pyarrow as pa

from foldloom.errors import SpecError
from foldloom.features.context import Rows
from foldloom.spec.durations import parse_row_window
from foldloom.tables.partition_events import PartitionEvents
from foldloom.tables.partitions import (
    Partition,
    WidthFunction,
    map_partitions,
    split_into_partitions,
)
from foldloom.tables.times import TimeArray
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import (
    ArrowColumn,
    ValueCounts,
    count_values,
    merge_value_counts,
    to_single_chunk,
)
from foldloom.utils.sorting import argsort_codes

ResultT = TypeVar("ResultT")

_MAX_SAMPLE_ROWS = 2_000_000


class ChildTable:
    """Give point-in-time access to the related table `name` of the main `rows`."""

    def __init__(self, rows: Rows, name: str) -> None:
        self.rows = rows
        self.table = rows.tables[name]
        self.cutoffs = rows.cutoffs if self.table.has_time else None
        # By expression and `where`, for the blocks that are fitted on this instance.
        self._value_counts: dict[tuple[str, str | None], ValueCounts] = {}
        self._samples: dict[tuple[str, str | None], ArrowColumn] = {}
        if self.cutoffs is not None:
            self.table.validate_time_kind(self.cutoffs, "the cutoff")

    def require_cutoff(self, setting: str) -> TimeArray:
        """Return the cutoffs, or raise a `SpecError` that says that `setting` needs them."""
        if self.cutoffs is None:
            requirement = (
                '"cutoff" in the spec'
                if self.table.has_time
                else f'"time" in table "{self.table.name}"'
            )
            raise SpecError(
                f'"{setting}" is measured from the cutoff, and needs a {requirement}.',
                token=setting,
            )
        return self.cutoffs

    def validate_windows(self, windows: Sequence[str]) -> None:
        """Raise `SpecError` if any of `windows` is a duration and there is no cutoff."""
        for window in windows:
            if window != "all" and not parse_row_window(window):
                self.require_cutoff(window)

    def split(
        self, get_width: WidthFunction | None = None, array_count: int = 0
    ) -> list[Partition]:
        """Return the main rows' partitions. The arguments are as in `split_into_partitions`."""
        return split_into_partitions(
            self.table,
            self.rows.evaluate(list(self.table.layout.link.values())),
            self.cutoffs,
            thread_count=self.rows.threads,
            get_width=get_width,
            array_count=array_count,
        )

    def map_events(
        self, function: Callable[[PartitionEvents], ResultT], where: str | None = None
    ) -> Iterator[ResultT]:
        """Yield `function` of each partition's events that satisfy `where`.

        Each entity is in one partition.
        """
        apply = partial(_apply_to_events, function, where)
        return map_partitions(apply, self._whole_entity_partitions, self.rows.threads)

    def count_values(self, expressions: Sequence[str], where: str | None) -> list[ValueCounts]:
        """Count the values of each of `expressions` in the visible rows that satisfy `where`."""
        if missing := [text for text in expressions if (text, where) not in self._value_counts]:
            results = self.map_events(partial(_count_visible_values, missing), where)
            totals = next(results)
            for counts in results:
                totals = [merge_value_counts(pair) for pair in zip(totals, counts, strict=True)]
            self._value_counts.update(zip(product(missing, [where]), totals, strict=True))
        return [self._value_counts[text, where] for text in expressions]

    def sample_columns(self, expressions: Sequence[str], where: str | None = None) -> pa.Table:
        """Return `expressions` of the visible rows that satisfy `where`, or a sample of many.

        The rows are ordered by the first main row of their entity, so the result does not depend on
        the partitions, or on child rows that are not visible.
        """
        if missing := [text for text in expressions if (text, where) not in self._samples]:
            columns = self._draw_sample(missing, where)
            self._samples.update(zip(product(missing, [where]), columns, strict=True))
        return pa.table([self._samples[text, where] for text in expressions], list(expressions))

    def _draw_sample(self, expressions: Sequence[str], where: str | None) -> list[ArrowColumn]:
        stride = 1
        if self.table.row_count > _MAX_SAMPLE_ROWS:
            visible_count = sum(self.map_events(_count_visible_events, where))
            stride = max(math.ceil(visible_count / _MAX_SAMPLE_ROWS), 1)
        samples = list(self.map_events(partial(_sample_events, expressions, stride), where))
        order = argsort_codes([np.concatenate([owners for owners, _ in samples])])
        columns = zip(*(columns for _, columns in samples), strict=True)
        return [pa.chunked_array(chunks).take(order) for chunks in columns]

    @cached_property
    def _whole_entity_partitions(self) -> list[Partition]:
        return self.split()


def _apply_to_events(
    function: Callable[[PartitionEvents], ResultT], where: str | None, partition: Partition
) -> ResultT:
    return function(PartitionEvents(partition).select(where))


def _count_visible_events(events: PartitionEvents) -> int:
    return int(events.find_visible().sum())


def _count_visible_values(expressions: Sequence[str], events: PartitionEvents) -> list[ValueCounts]:
    is_visible = events.find_visible()
    return [count_values(values, is_visible) for values in events.evaluate(expressions)]


def _sample_events(
    expressions: Sequence[str], stride: int, events: PartitionEvents
) -> tuple[Array, list[ArrowColumn]]:
    """Return every `stride`-th visible event's `expressions`, and its entity's first main row."""
    events = events.filter(events.find_visible())
    partition = events.partition
    first_rows = np.full(len(events.offsets) - 1, np.iinfo(np.int64).max)
    np.minimum.at(first_rows, partition.entities[partition.row_queries], partition.row_indices)
    event_counts = np.diff(events.offsets)
    owners = np.repeat(first_rows, event_counts)
    if stride > 1:
        ranks = np.arange(len(owners)) - np.repeat(events.offsets[:-1], event_counts)
        is_sampled = (owners + ranks) % stride == 0
        events, owners = events.filter(is_sampled), owners[is_sampled]
    columns = [to_single_chunk(values) for values in events.evaluate(expressions)]
    return owners, columns
