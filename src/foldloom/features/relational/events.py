"""`Events`: point-in-time aggregates and rows of a related table, for users' blocks."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pyarrow as pa

from foldloom.errors import SpecError
from foldloom.features.context import Rows
from foldloom.features.local_time import to_local_numbers
from foldloom.features.relational import statistics
from foldloom.features.relational.aggregate import Aggregate
from foldloom.features.relational.child_table import ChildTable
from foldloom.features.relational.event_statistics import EventStatistics
from foldloom.spec.validation import validate_settings
from foldloom.tables.join_keys import take_or_null
from foldloom.tables.partition_events import PartitionEvents
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import decode_dictionary, factorize_column, is_text
from foldloom.utils.memory import MEMORY_VARIABLE, format_bytes, get_memory_budget
from foldloom.utils.sorting import concat_ranges

if TYPE_CHECKING:
    import pandas as pd

_ROW_STATISTICS = frozenset(get_args(statistics.ChildRowStatistic))
_VALUE_STATISTICS = frozenset(get_args(statistics.ValueStatistic))
_ADDED_COLUMNS = ("row", "time", "age")
_BYTES_PER_CELL = 40  # a value, its copies while the rows are sorted, and their indices


class Events:
    """Give each of `rows` the rows of the related `table` that were known before its cutoff.

    Args:
        rows: The argument of a block's `fit` or `transform`.
        table: The name of a table that the block's `tables_used` returns.
        where: An SQL condition that the table's rows must satisfy.
    """

    def __init__(self, rows: Rows, table: str, where: str | None = None) -> None:
        rows.get_linked_table(table)
        self._child = ChildTable(rows, table)
        self._where = where

    def aggregate(
        self,
        statistic: str,
        column: str | None = None,
        *,
        window: str = "all",
        half_life: str | None = None,
    ) -> Array:
        """Return one value for each main row, as an `aggregate` block computes it.

        The values are floats, with NaN for none. The first, last or mode of text is a string or
        None.

        Args:
            statistic: One of the block's `stats` or, without `column`, one of its `rows`.
            column: A column name or an SQL expression.
            window: A duration such as "90 days", a number of rows such as "5 rows", or "all".
            half_life: The duration that "decayed_mean" needs.
        """
        if column is None and statistic in _VALUE_STATISTICS - _ROW_STATISTICS:
            raise SpecError(f'"{statistic}" needs a column: aggregate("{statistic}", "amount").')
        if column is not None and statistic in _ROW_STATISTICS - _VALUE_STATISTICS:
            raise SpecError(f'"{statistic}" takes no column, but got "{column}".')
        block = self._build_block(
            window,
            rows=[statistic] if column is None else [],
            stats=[] if column is None else [statistic],
            half_life=half_life,
        )
        parts = self._child.map_events(partial(_aggregate_events, block, column), self._where)
        row_indices, values = map(np.concatenate, zip(*parts, strict=True))
        result: Array = np.empty_like(values)
        result[row_indices] = values
        return result

    def list_rows(
        self,
        columns: str | list[str] | tuple[str, ...] | dict[str, str] = (),
        *,
        window: str = "all",
    ) -> "pd.DataFrame":
        """Return one row for each pair of a main row and a row that it sees, oldest first.

        The columns are `row`, the main row's index; `time`, if the table has one; `age`, the days
        or plain units from then to the cutoff, if there is one; and `columns`.

        Args:
            columns: Column names or SQL expressions, or a mapping from names to them.
            window: As in `aggregate`.
        """
        block = self._build_block(window, columns=columns)
        expressions = block.columns or {}
        if name := next((name for name in expressions if name in _ADDED_COLUMNS), None):
            raise SpecError(
                f'list_rows adds a column "{name}" itself. Omit yours, or rename it: '
                f'{{"event_{name}": "{expressions[name]}"}}.'
            )
        self._check_size(window, len(expressions) + len(_ADDED_COLUMNS))
        list_pairs = partial(_list_pairs, expressions, block.windows)
        pairs = pa.concat_tables(self._child.map_events(list_pairs, self._where))
        frame: pd.DataFrame = pairs.sort_by("row").to_pandas()  # a stable sort
        return frame

    def _build_block(self, window: str, **settings: Any) -> Aggregate:
        block = validate_settings(
            Aggregate, {"table": self._child.table.name, "windows": [window], **settings}
        )
        block.validate_table(self._child)
        return block

    def _check_size(self, window: str, column_count: int) -> None:
        pair_count = int(self.aggregate("count", window=window).sum())
        byte_count = pair_count * column_count * _BYTES_PER_CELL
        if byte_count > get_memory_budget():
            raise SpecError(
                f"list_rows would pair main rows with {pair_count:,} rows of "
                f'"{self._child.table.name}", which needs about {format_bytes(byte_count)}; the '
                f"budget is {format_bytes(get_memory_budget())} ({MEMORY_VARIABLE}). Use a shorter "
                'window, such as "20 rows", or `aggregate`, which builds no pairs.'
            )


def _aggregate_events(
    block: Aggregate, column: str | None, events: PartitionEvents
) -> tuple[Array, Array]:
    """Return the main rows of the partition of `events`, and the one statistic of `block`."""
    windows = events.create_windows(block.windows)
    statistic: str = block.rows[0] if column is None else block.stats[0]
    values = None if column is None else events.evaluate([column])[0]
    is_text_value = values is not None and is_text(values.type) and statistic in ("first", "last")
    if statistic == "mode" or is_text_value:  # a block would return an index into fitted levels
        codes, distinct = factorize_column(values)
        selected = statistics.compute_code_statistics(windows, [statistic], codes)[statistic][0]
        chosen = take_or_null(distinct, np.nan_to_num(selected, nan=-1).astype(int))
        results = (
            chosen.to_numpy(zero_copy_only=False)
            if is_text(chosen.type)
            else to_local_numbers(chosen, statistic, events.table.dialect)
        )
    else:
        state = {"columns": {column: column}, "categories": {}}
        calculator = EventStatistics(events, block.rows, block.stats, block.half_life, state)
        [term] = calculator.compute_terms(windows)
        results = term.values[0]
    return events.partition.row_indices, results[events.partition.row_queries]


def _list_pairs(
    expressions: Mapping[str, str], windows: Sequence[str], events: PartitionEvents
) -> pa.Table:
    """Return the result of `Events.list_rows` for the partition of `events`, in any row order."""
    partition = events.partition
    queries, positions = events.create_windows(windows).list_events()
    query_offsets = np.searchsorted(queries, np.arange(events.query_count + 1))
    lengths = np.diff(query_offsets)[partition.row_queries]
    pairs = concat_ranges(query_offsets[partition.row_queries], lengths)
    queries, positions = queries[pairs], positions[pairs]
    columns = {"row": np.repeat(partition.row_indices, lengths)}
    if events.table.has_time:
        columns["time"] = events.times.take(positions).to_arrow(pa.timestamp("us", "UTC"))
    if events.cutoffs is not None:
        columns["age"] = statistics.compute_ages(
            events.cutoffs.to_wall_clock()[queries],
            events.wall_clock[positions],
            events.cutoffs.unit,
        )
    for name, values in zip(expressions, events.evaluate([*expressions.values()]), strict=True):
        # A dictionary would keep the values of the rows that are not visible.
        columns[name] = decode_dictionary(values.take(positions))
    return pa.table(columns)
