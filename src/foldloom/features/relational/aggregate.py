"""The `aggregate` block: windowed statistics of each main row's child rows."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from foldloom.dataset.matrix import Column, Matrix
from foldloom.errors import SpecError
from foldloom.features.base import Expressions
from foldloom.features.context import Rows
from foldloom.features.notes import UnusedColumnReason, describe_unused_columns
from foldloom.features.relational import statistics
from foldloom.features.relational.child_table import ChildTable
from foldloom.features.relational.event_block import EventBlock
from foldloom.features.relational.event_statistics import (
    EventStatistics,
    get_categorical_statistics,
)
from foldloom.features.relational.statistics import (
    ChildRowStatistic,
    SummaryStatistic,
    ValueStatistic,
    format_window_suffix,
)
from foldloom.spec.base import as_list, make_validation_error
from foldloom.spec.durations import Duration, Window
from foldloom.store.state import State
from foldloom.tables.column_roles import infer_column_role
from foldloom.tables.partition_events import PartitionEvents
from foldloom.tables.related_table import PARENT_ROW_COLUMN, RelatedTable
from foldloom.utils.arrow_columns import get_frequent_categories, is_text

Windows = Annotated[tuple[Window, ...], BeforeValidator(as_list), Field(min_length=1)]
_MAX_LEVELS = 1000


class Aggregate(EventBlock):
    """Compute `stats` of `columns`, and the row statistics in `rows`, in each of `windows`."""

    columns: Expressions | None = None
    stats: Annotated[tuple[ValueStatistic, ...], BeforeValidator(as_list)] = (
        "mean",
        "min",
        "max",
        "sum",
    )
    rows: Annotated[tuple[ChildRowStatistic, ...], BeforeValidator(as_list)] = ("count",)
    windows: Windows = ("all",)
    half_life: Duration | None = None
    roll_up: Annotated[tuple[SummaryStatistic, ...], BeforeValidator(as_list)] = ()

    @model_validator(mode="after")
    def _validate_half_life(self) -> Self:
        if "decayed_mean" in self.stats and self.half_life is None:
            raise make_validation_error(
                '"decayed_mean" needs a "half_life", such as 90 days.', "stats"
            )
        return self

    def fit(self, rows: Rows) -> State:
        """Return the columns to aggregate, and the levels of the categorical ones."""
        return self.fit_table(ChildTable(rows, self.table))

    def fit_table(self, table: ChildTable) -> State:
        """Return the result of `fit` for the main rows of `table`."""
        columns = self.columns
        if columns is None:
            columns = {name: name for name in _find_measure_columns(table)}
            if self.stats:
                table.rows.notes.extend(self._describe_unused_columns(table.table, columns))
        state = {"columns": columns, "categories": self._fit_categories(table, columns)}
        encodings = [state["categories"].get(name) for name in columns]
        if self.roll_up and any(get_categorical_statistics(self.stats, e) for e in encodings):
            raise SpecError("only numbers can be rolled up, not categories.", token="roll_up")
        return state

    def validate_table(self, table: ChildTable) -> None:
        """Raise a `SpecError` if a setting needs a time, cutoff or parent that `table` lacks."""
        table.validate_windows(self.windows)
        for stat in (*self.rows, *self.stats):
            if stat in statistics.CUTOFF_DEPENDENT_STATISTICS:
                table.require_cutoff(stat)
            if stat in statistics.TIME_DEPENDENT_STATISTICS and not table.table.has_time:
                raise SpecError(f'"{stat}" needs a "time" in table "{self.table}".', token=stat)
        if self.half_life:
            table.require_cutoff("half_life").measure_duration(self.half_life)
        if self.roll_up and PARENT_ROW_COLUMN not in table.table.schema.names:
            raise SpecError(f'"roll_up" needs a "parent" in table "{self.table}".', token="roll_up")

    def count_columns(self, state: State) -> int:
        """Return the number of features: one for each window, column and statistic."""
        term_count = len(self.rows) + len(state["columns"]) * len(self.stats)
        return term_count * len(self.windows) * max(1, len(self.roll_up))

    def count_known_columns(self) -> int:
        """Return the number of features that the settings alone imply."""
        return self.count_columns({"columns": self.columns or {}})

    def count_event_arrays(self, state: State) -> int:
        """Return one array for each expression, and two for each window's change log."""
        return len(state["columns"]) + 2 * len(self.windows)

    def transform_partition(self, events: PartitionEvents, state: State) -> Matrix:
        """Return the features of each query of `events`."""
        calculator = EventStatistics(events, self.rows, self.stats, self.half_life, state)
        windows = events.create_windows(self.windows)
        terms = [] if self.roll_up else list(calculator.compute_terms(windows))
        features = {}
        for index, window in enumerate(self.windows):
            if self.roll_up:
                terms = list(calculator.roll_up_terms(windows.select_window(index), self.roll_up))
            for term in terms:
                name = f"{self.table}.{term.name}{format_window_suffix(window, self.where)}"
                features[Column(name, term.levels)] = term.values[0 if self.roll_up else index]
        return Matrix.of(features, events.query_count)

    def _describe_unused_columns(self, table: RelatedTable, columns: dict[str, str]) -> list[str]:
        layout = table.layout
        used = {*columns, *layout.link, *layout.parent_link, *layout.time_columns}
        unused: dict[str, UnusedColumnReason] = {
            name: "text, ids or dates" for name in table.columns if name not in used
        }
        return describe_unused_columns('The default "columns" of an aggregate', self.table, unused)

    def _fit_categories(self, table: ChildTable, columns: dict[str, str]) -> State:
        """Return the levels of each of `columns` for which a statistic returns a category."""
        if not columns or statistics.ORDER_DEPENDENT_STATISTICS.isdisjoint(self.stats):
            return {}
        related = table.table
        # A text column is a category whatever its values are, so it needs no sample.
        texts = {field.name for field in related.schema if is_text(field.type)}
        sampled = {name: sql for name, sql in columns.items() if sql not in texts}
        sample = table.sample_columns(list(sampled.values()), self.where)
        is_categorical = dict.fromkeys(columns, True) | {
            name: infer_column_role(name, values, related.layout.ids) in ("category", "label")
            for name, values in zip(sampled, sample.columns, strict=True)
        }
        names = [name for name in columns if is_categorical[name] or "mode" in self.stats]
        value_counts = table.count_values([columns[name] for name in names], self.where)
        return {
            name: {
                "levels": get_frequent_categories(counts, _MAX_LEVELS),
                "category": is_categorical[name],
            }
            for name, counts in zip(names, value_counts, strict=True)
        }


def _find_measure_columns(child: ChildTable) -> list[str]:
    """Return the numeric columns of `child` that are neither ids nor times."""
    table = child.table
    names = [
        name
        for name in table.columns
        if name not in table.layout.time_columns and not is_text(table.schema.field(name).type)
    ]
    sample = child.sample_columns(names)
    return [
        name
        for name in names
        if infer_column_role(name, sample[name], table.layout.ids) == "measure"
    ]
