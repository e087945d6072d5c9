"""The `join` block: the columns of a table that has one row for each link value."""

from foldloom.dataset.matrix import Matrix
from foldloom.errors import DataError, SpecError
from foldloom.features.base import Expressions, TableBlock
from foldloom.features.column_encoding import apply_column_encoding, fit_column_encoding
from foldloom.features.context import Rows
from foldloom.features.notes import UnusedColumnReason, describe_unused_columns
from foldloom.readers.column_names import find_column
from foldloom.spec.base import NameTuple
from foldloom.store.state import State
from foldloom.tables.join_keys import (
    describe_row,
    find_duplicate_row,
    match_row_indices,
    take_or_null,
)
from foldloom.utils.arrow_columns import ArrowColumn


class Join(TableBlock):
    """Left-join the columns of `table` to the main rows."""

    columns: Expressions | None = None
    categories: NameTuple = ()

    def fit(self, rows: Rows) -> State:
        """Return the selected expressions, and the levels of the values joined to `rows`."""
        table = rows.tables[self.table]
        default_expressions = {name: name for name in table.columns if name not in table.layout.ids}
        expressions = default_expressions if self.columns is None else self.columns
        if self.columns is None:
            link_columns = {*table.layout.link, *table.layout.parent_link}
            unused: dict[str, UnusedColumnReason] = {
                name: "ids"
                for name in table.columns
                if name not in default_expressions and name not in link_columns
            }
            rows.notes.extend(
                describe_unused_columns('The default "columns" of a join', self.table, unused)
            )
        values = dict(
            zip(expressions, self._join_columns(rows, list(expressions.values())), strict=True)
        )
        categories = [find_column(name, expressions, self.table) for name in self.categories]
        return {
            "expressions": list(expressions.values()),
            "coding": fit_column_encoding(values, categories),
            "hide_current_day": True,  # models of formats 1 to 3 lack this key
        }

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return the joined columns of `rows`, with dates from the cutoff onward masked."""
        values = self._join_columns(rows, state["expressions"])
        # The table is a snapshot, so a date after the cutoff would leak a future event.
        return apply_column_encoding(
            state["coding"],
            values,
            len(rows),
            rows.cutoffs,
            dialect=rows.main.dialect,
            prefix=f"{self.table}.",
            mask_future_dates=True,
            hide_current_day=state.get("hide_current_day", False),
        )

    def _join_columns(self, rows: Rows, expressions: list[str]) -> list[ArrowColumn]:
        table = rows.tables[self.table]
        if table.has_time and rows.cutoffs is not None:
            raise SpecError(
                f'table "{self.table}" has a time, so a join would ignore the cutoff. Use an '
                '"aggregate" block with "stats: last".',
                token=self.table,
            )
        link = table.layout.link
        keys = table.read(link).columns
        duplicate_row = find_duplicate_row(keys)
        if duplicate_row is not None:
            raise DataError(
                f'table "{self.table}" cannot be joined as it is: several of its rows have '
                f"{describe_row(list(link.values()), keys, duplicate_row)}. "
                'Use an "aggregate" block.',
                token=self.table,
            )
        row_indices = match_row_indices(rows.evaluate(list(link.values())), keys)
        return [take_or_null(values, row_indices) for values in table.evaluate(expressions)]
