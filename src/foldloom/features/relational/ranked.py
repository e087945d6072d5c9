"""The `ranked` block: the categories of each main row's top-ranked child rows."""

import numpy as np
from pydantic import Field

from foldloom.dataset.matrix import Column, Matrix, to_category_values
from foldloom.features.context import Rows
from foldloom.features.relational.child_table import ChildTable
from foldloom.features.relational.event_block import EventBlock
from foldloom.features.relational.statistics import format_window_suffix
from foldloom.store.state import State
from foldloom.tables.partition_events import PartitionEvents
from foldloom.utils.arrow_columns import as_numbers, encode_categories, get_categories


class Ranked(EventBlock):
    """Return `column` of the first `count` child rows, in descending order of `by` or of time."""

    column: str
    by: str | None = None  # largest first; without it, the latest first
    count: int = Field(3, ge=1, le=1000)

    def fit(self, rows: Rows) -> State:
        """Return the levels of `column` in the child rows that are visible to `rows`."""
        [counts] = ChildTable(rows, self.table).count_values([self.column], self.where)
        return {"levels": get_categories(counts.values)}

    def count_columns(self, state: State) -> int:
        """Return the number of features: one for each rank."""
        return self.count

    def count_known_columns(self) -> int:
        """Return the number of features, which the settings alone imply."""
        return self.count

    def transform_partition(self, events: PartitionEvents, state: State) -> Matrix:
        """Return the features of each query of `events`."""
        codes = encode_categories(events.evaluate([self.column])[0], state["levels"])
        order = np.arange(len(codes))[::-1]
        if self.by:
            numbers = as_numbers(events.evaluate([self.by])[0], self.by)
            order = np.argsort(np.where(np.isinf(numbers), np.nan, -numbers), kind="stable")
        [positions] = events.create_windows(["all"]).find_top_events(order, self.count)
        suffix = (f" by {self.by}" if self.by else "") + format_window_suffix("all", self.where)
        features = {
            Column(f"{self.table}.{self.column} #{rank}{suffix}", state["levels"]): values
            for rank, values in enumerate(to_category_values(np.append(codes, -1)[positions]), 1)
        }
        return Matrix.of(features, events.query_count)
