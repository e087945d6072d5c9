"""The `pivot` block: one group of columns for each frequent value of a child column."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from foldloom.dataset.matrix import Column, Matrix
from foldloom.features.base import Expressions
from foldloom.features.context import Rows
from foldloom.features.local_time import to_local_numbers
from foldloom.features.pivot_matrix import PivotEntries, build_pivot_columns
from foldloom.features.relational import statistics
from foldloom.features.relational.aggregate import Windows
from foldloom.features.relational.child_table import ChildTable
from foldloom.features.relational.event_block import EventBlock
from foldloom.features.relational.statistics import SummaryStatistic, format_window_suffix
from foldloom.spec.base import as_list
from foldloom.store.state import State
from foldloom.tables.partition_events import PartitionEvents
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import encode_categories, get_frequent_categories

PivotStatistic = Literal["count", "share", "any", "recency"]


class Pivot(EventBlock):
    """Aggregate child rows separately for each of the `top` most frequent values of `column`."""

    column: str
    top: int = Field(50, ge=1)
    min_rows: int = Field(1, ge=1)
    rows: Annotated[tuple[PivotStatistic, ...], BeforeValidator(as_list)] = ("count",)
    values: Expressions = {}
    stats: Annotated[tuple[SummaryStatistic, ...], BeforeValidator(as_list)] = ("sum",)
    windows: Windows = ("all",)
    sparse: bool = False

    def fit(self, rows: Rows) -> State:
        """Return the most frequent levels of `column` that are visible to `rows`."""
        return self.fit_table(ChildTable(rows, self.table))

    def fit_table(self, table: ChildTable) -> State:
        """Return the result of `fit` for the main rows of `table`."""
        [counts] = table.count_values([self.column], self.where)
        return {"levels": get_frequent_categories(counts, self.top, self.min_rows)}

    def validate_table(self, table: ChildTable) -> None:
        """Raise a `SpecError` if a setting needs a cutoff that `table` lacks."""
        table.validate_windows(self.windows)
        if "recency" in self.rows:
            table.require_cutoff("recency")

    def count_columns(self, state: State) -> int:
        """Return the number of features: one for each window, level and statistic."""
        return len(self.windows) * len(state["levels"]) * len(self._terms)

    def is_sparse(self) -> bool:
        """Return the setting `sparse`."""
        return self.sparse

    def estimate_entries(self, state: State, event_counts: Array) -> Array | int:
        """Return an upper bound of the stored values of a row that has `event_counts` events."""
        if not self.sparse:
            return self.count_columns(state)
        level_counts = np.minimum(event_counts, len(state["levels"]))
        return np.asarray(level_counts * len(self.windows) * len(self._terms))

    def count_event_arrays(self, state: State) -> int:
        """Return one array for each expression, and two for each window's change log."""
        return len(self.values) + 2 * len(self.windows)

    def transform_partition(self, events: PartitionEvents, state: State) -> Matrix:
        """Return the features of each query of `events`."""
        category, *measures = events.evaluate([self.column, *self.values.values()])
        windows = events.create_windows(self.windows)
        split = windows.split_by_codes(encode_categories(category, state["levels"]))
        counts = split.windows.count_events()
        row_values = {"count": counts, "any": np.broadcast_to(1.0, counts.shape)}
        if "share" in self.rows:
            row_values["share"] = counts / np.maximum(windows.count_events(), 1)[:, split.queries]
        if "recency" in self.rows:
            assert events.cutoffs is not None
            latest = split.windows.aggregate(events.wall_clock[split.positions], ["max"])["max"]
            cutoffs = events.cutoffs.to_wall_clock()[split.queries]
            row_values["recency"] = statistics.compute_ages(cutoffs, latest, events.cutoffs.unit)
        term_values = [row_values[stat] for stat in self.rows]
        for name, values in zip(self.values, measures, strict=True):
            numbers = to_local_numbers(values, name, events.table.dialect)
            results = split.windows.aggregate(numbers[split.positions], self.stats)
            term_values += [results[stat] for stat in self.stats]
        parts = []
        for index, window in enumerate(self.windows):
            codes = np.where(counts[index] > 0, split.codes, -1)
            entries = PivotEntries(split.queries, codes, [values[index] for values in term_values])
            columns = self._build_columns(state["levels"], window)
            parts.append(entries.to_matrix(events.query_count, columns, sparse=self.sparse))
        return Matrix.concat_columns(parts)

    @property
    def _terms(self) -> list[tuple[str, str]]:
        """Return the name and the statistic of each feature of a level and a window."""
        terms: list[tuple[str, str]] = [(stat, stat) for stat in self.rows]
        return terms + [(f"{stat}({name})", stat) for name in self.values for stat in self.stats]

    def _build_columns(self, levels: list[str], window: str) -> Sequence[Column]:
        suffix = (f" and  {self.where}" if self.where else "") + format_window_suffix(window)
        terms = [(f"{self.table}.{name}", stat) for name, stat in self._terms]
        return build_pivot_columns(
            tuple(name for name, _ in terms),
            tuple(f" where {self.column} = {level}{suffix}" for level in levels),
            frozenset(
                name for name, stat in terms if stat in statistics.ZERO_WHEN_EMPTY_STATISTICS
            ),
        )
