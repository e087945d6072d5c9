"""Computes the terms of an `aggregate` block for one partition."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from foldloom.dataset.matrix import to_category_values
from foldloom.features.local_time import to_local_numbers
from foldloom.features.relational import statistics
from foldloom.features.relational.sql_trends import restore_sql_trends
from foldloom.store.state import State
from foldloom.tables.partition_events import PartitionEvents
from foldloom.tables.related_table import FILE_ROW_COLUMN, PARENT_ROW_COLUMN
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import (
    ArrowColumn,
    encode_categories,
    factorize_column,
    is_text,
)

if TYPE_CHECKING:
    from foldloom.tables.windows.event_windows import EventWindows


class Term(NamedTuple):
    """Hold one statistic of one column, indexed by window and query."""

    name: str
    statistic: str
    values: Array
    levels: Sequence[str] | None = None  # set if the values are categories


@dataclass(frozen=True)
class EventStatistics:
    """Compute `row_statistics` of `events`, and `value_statistics` of each column in `state`.

    `state` is that of an `aggregate` block, and `half_life` is its setting.
    """

    events: PartitionEvents
    row_statistics: Sequence[str]
    value_statistics: Sequence[str]
    half_life: str | None
    state: State

    def compute_terms(self, windows: "EventWindows") -> Iterator[Term]:
        """Yield each term in `windows`."""
        for term in self._compute_raw_terms(windows, None):
            if term.statistic in statistics.AGE_STATISTICS:
                yield term._replace(values=self._compute_ages(term.values))
            else:
                values = statistics.fill_empty_windows(term.statistic, term.values)
                yield term._replace(values=values)

    def roll_up_terms(self, window: "EventWindows", summaries: Sequence[str]) -> Iterator[Term]:
        """Yield each of `summaries` of each term that is computed per parent, in one `window`."""
        from foldloom.tables.windows.roll_up import RollUp

        parent_rows = self.events.read_internal_column(PARENT_ROW_COLUMN)
        roll_up = RollUp(window, parent_rows)
        for term in self._compute_raw_terms(roll_up.parent_windows, roll_up.positions):
            if term.statistic in statistics.AGE_STATISTICS:
                times = roll_up.aggregate(term.values, ["count", "mean", "min", "max", "std"])
                results = {
                    "sum": self._compute_ages(times["mean"]) * times["count"],
                    "mean": self._compute_ages(times["mean"]),
                    "min": self._compute_ages(times["max"]),
                    "max": self._compute_ages(times["min"]),
                    "std": times["std"] / self.events.times.unit,
                }
            else:
                results = roll_up.aggregate(term.values, summaries)
            for summary in summaries:
                values = statistics.fill_empty_windows(summary, results[summary])
                yield Term(f"{summary}({term.name} per parent)", summary, values)

    def _compute_raw_terms(self, windows: "EventWindows", order: Array | None) -> Iterator[Term]:
        """Yield the terms, with times in place of ages. `order` rearranges the events first."""
        events = self.events
        rows = slice(None) if order is None else order
        results = {"count": windows.count_events()} if "count" in self.row_statistics else {}
        if set(self.row_statistics) - {"count"}:
            results |= statistics.compute_time_statistics(
                windows, self.row_statistics, events.wall_clock[rows], events.times.unit
            )
        for statistic in self.row_statistics:
            yield Term(statistic, statistic, results[statistic])
        columns = self.state["columns"] if self.value_statistics else {}
        for name, values in zip(columns, events.evaluate(list(columns.values())), strict=True):
            yield from self._compute_column_terms(windows, rows, name, values)

    def _compute_column_terms(
        self, windows: "EventWindows", rows: Array | slice, name: str, values: ArrowColumn
    ) -> Iterator[Term]:
        encoding = self.state["categories"].get(name)
        categorical = get_categorical_statistics(self.value_statistics, encoding)
        uses_codes = {*categorical, "distinct", *(["count"] if is_text(values.type) else [])}
        results = {}
        if coded := [statistic for statistic in self.value_statistics if statistic in uses_codes]:
            codes, distinct_values = factorize_column(values)
            results = statistics.compute_code_statistics(windows, coded, codes[rows])
            if categorical:
                level_indices = encode_categories(distinct_values, encoding["levels"])
                levels_by_code = to_category_values(np.append(level_indices, np.int32(-1)))
            for statistic in categorical:
                result_codes = np.nan_to_num(results[statistic], nan=-1).astype(int)
                results[statistic] = levels_by_code[result_codes]
        if numeric := [name for name in self.value_statistics if name not in uses_codes]:
            numbers = to_local_numbers(values, name, self.events.table.dialect)
            results |= self._aggregate_numbers(windows, rows, numbers, numeric)
        for statistic in self.value_statistics:
            levels = encoding["levels"] if statistic in categorical else None
            yield Term(f"{statistic}({name})", statistic, results[statistic], levels)

    def _aggregate_numbers(
        self, windows: "EventWindows", rows: Array | slice, numbers: Array, names: list[str]
    ) -> dict[str, Array]:
        timed = [name for name in names if name in ("trend", "decayed_mean")]
        if not timed:
            return windows.aggregate(numbers[rows], names)
        unit = self.events.times.unit
        decay = 0.0
        if self.half_life and self.events.cutoffs:
            decay = math.log(2) / (self.events.cutoffs.measure_duration(self.half_life) * unit)
        numbers, times = numbers[rows], self.events.wall_clock[rows]
        results = {}
        if np.isnan(times).any():  # without a cutoff, events that have no time are visible too
            results = windows.aggregate(numbers, [name for name in names if name not in timed])
            numbers, names = np.where(np.isnan(times), np.nan, numbers), timed
        results |= windows.aggregate(numbers, names, times, decay)
        if "trend" in results:
            results["trend"] *= unit
            if self.events.table.dialect.sql_trends:
                file_rows = self.events.read_internal_column(FILE_ROW_COLUMN)[rows]
                restore_sql_trends(results["trend"], windows, numbers, times / unit, file_rows)
        return results

    def _compute_ages(self, wall_clock: Array) -> Array:
        cutoffs = self.events.cutoffs
        assert cutoffs is not None
        return statistics.compute_ages(cutoffs.to_wall_clock(), wall_clock, cutoffs.unit)


def get_categorical_statistics(names: Sequence[str], encoding: State | None) -> list[str]:
    """Return the statistics in `names` that give a category, for a column with `encoding`."""
    is_categorical = encoding is not None and encoding["category"]
    return [
        name
        for name in dict.fromkeys(names)
        if name == "mode" or (name in ("first", "last") and is_categorical)
    ]
