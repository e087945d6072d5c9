"""The `history` block: timing and counts of each entity's codes, at every level of a hierarchy."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from foldloom.dataset.matrix import Column, Matrix
from foldloom.errors import SpecError
from foldloom.features.context import Rows
from foldloom.features.local_time import to_local_days
from foldloom.features.pivot_matrix import PivotEntries, build_pivot_columns
from foldloom.features.relational.child_table import ChildTable
from foldloom.features.relational.event_block import EventBlock
from foldloom.spec.base import NameTuple, as_list
from foldloom.spec.durations import Duration
from foldloom.store.state import State
from foldloom.tables.partition_events import PartitionEvents
from foldloom.tables.times import TimeArray, TimeKind
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import encode_categories, get_frequent_categories

if TYPE_CHECKING:
    from foldloom.tables.windows.event_windows import EventWindows

_TIMING_FEATURES = (
    "first day", "last day", "duration", "median gap", "largest gap",
    "next day by median gap", "next day by largest gap",
    "days after first of all", "days before last of all",
)  # fmt: skip


class History(EventBlock):
    """Compute when and how often each code occurred before the cutoff, for each of `levels`."""

    levels: NameTuple = Field(min_length=1)  # the hierarchy's columns; a root above them is added
    bins: Annotated[tuple[Duration, ...], BeforeValidator(as_list)] = tuple(
        f"{months} months" for months in (3, 6, 12, 24, 36, 48)
    )
    codes: Literal["train", "test"] = "train"  # the rows whose codes get columns
    min_rows: int = Field(1, ge=1)
    sparse: bool = True

    def requires_test_rows(self) -> bool:
        """Return whether the codes come from the test rows."""
        return self.codes == "test"

    def fit(self, rows: Rows) -> State:
        """Return, for each level, the codes that get columns."""
        if self.codes == "test" and len(rows.train_and_test_rows) < 2:
            raise SpecError('"codes: test" needs a test table.', token="codes")
        code_rows = rows.train_and_test_rows[-1] if self.codes == "test" else rows
        value_counts = ChildTable(code_rows, self.table).count_values(self.levels, self.where)
        return {
            "codes": [
                get_frequent_categories(counts, None, self.min_rows) for counts in value_counts
            ]
        }

    def validate_table(self, table: ChildTable) -> None:
        """Raise a `SpecError` if `table` has no cutoff, or `bins` do not increase."""
        cutoffs = table.require_cutoff("history")
        lengths = [cutoffs.measure_duration(edge) for edge in self.bins]
        if lengths != sorted(set(lengths)):
            raise SpecError(
                f'"bins" must be in strictly increasing order, but is [{", ".join(self.bins)}].',
                token="bins",
            )

    def count_columns(self, state: State) -> int:
        """Return the number of features: timings and counts, for the root and each code."""
        return (1 + sum(map(len, state["codes"]))) * len(self._feature_names)

    def is_sparse(self) -> bool:
        """Return the setting `sparse`."""
        return self.sparse

    def estimate_entries(self, state: State, event_counts: Array) -> Array | int:
        """Return an upper bound of the stored values of a row that has `event_counts` events."""
        if not self.sparse:
            return self.count_columns(state)
        code_counts = sum(np.minimum(event_counts, len(codes)) for codes in state["codes"])
        return np.asarray((1 + code_counts) * len(self._feature_names))

    def transform_partition(self, events: PartitionEvents, state: State) -> Matrix:
        """Return the features of each query of `events`."""
        # The root counts only the events that have a code at any level.
        has_code = [np.asarray(values.is_valid()) for values in events.evaluate(self.levels)]
        events = events.filter(np.logical_or.reduce(has_code))
        assert events.cutoffs is not None
        days = _to_day_numbers(events.times)
        windows = events.create_windows(["all", *self.bins])
        root = _summarize_history(windows, days)
        queries = [np.arange(events.query_count)]
        codes = [np.zeros(events.query_count, np.int32)]
        summaries = [root]
        first_code = 1
        for values, levels in zip(events.evaluate(self.levels), state["codes"], strict=True):
            split = windows.split_by_codes(encode_categories(values, levels))
            queries.append(split.queries)
            codes.append(split.codes + first_code)
            summaries.append(_summarize_history(split.windows, days[split.positions]))
            first_code += len(levels)
        entry_queries = np.concatenate(queries)
        first, last, median_gap, largest_gap, *totals = np.concatenate(summaries, axis=1)
        last_from_cutoff = last - _to_day_numbers(events.cutoffs)[entry_queries]
        feature_values = [
            first,
            last_from_cutoff,
            last - first,
            median_gap,
            largest_gap,
            last_from_cutoff + median_gap,
            last_from_cutoff + largest_gap,
            first - root[0, entry_queries] + 1,
            root[1, entry_queries] - last + 1,
            *totals,
            *(longer - shorter for shorter, longer in pairwise(totals)),
        ]
        entry_codes = np.where(np.isnan(first), -1, np.concatenate(codes))
        entries = PivotEntries(entry_queries, entry_codes, feature_values)
        return entries.to_matrix(events.query_count, self._build_columns(state), sparse=self.sparse)

    @property
    def _feature_names(self) -> list[str]:
        names = [*_TIMING_FEATURES, *(f"count last {edge}" for edge in self.bins)]
        return names + [f"count {near} to {far} before" for near, far in pairwise(self.bins)]

    def _build_columns(self, state: State) -> Sequence[Column]:
        suffixes = [""]  # of the root
        for level, codes in zip(self.levels, state["codes"], strict=True):
            suffixes += [f" where {level} = {code}" for code in codes]
        prefixes = tuple(f"{self.table}.{name}" for name in self._feature_names)
        return build_pivot_columns(prefixes, tuple(suffixes))


def _to_day_numbers(times: TimeArray) -> Array:
    days = to_local_days(times)
    return days if times.kind == TimeKind.NUMERIC else np.floor(days)


def _summarize_history(windows: "EventWindows", days: Array) -> Array:
    """Return rows with each query's first and last day, its two gaps, and its count in each bin.

    The first of `windows` has all events, and the others are the bins.
    """
    extremes = windows.select_window(0).aggregate(days, ["min", "max"])
    gaps = windows.compute_gaps(days)
    return np.vstack([extremes["min"], extremes["max"], *gaps, windows.count_events()[1:]])
