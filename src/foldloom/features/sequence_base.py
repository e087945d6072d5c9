"""The base class of the blocks that sort the main rows within groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from foldloom.errors import DataError, SpecError
from foldloom.features.base import Block
from foldloom.features.context import Rows
from foldloom.spec.base import NameTuple, make_validation_error
from foldloom.tables.join_keys import factorize_rows, match_row_indices
from foldloom.utils.arrays import Array, compute_group_ranks
from foldloom.utils.arrow_columns import as_numbers, as_text, combine_categories


@dataclass(frozen=True)
class SortedRows:
    """Hold reference rows and query rows together, sorted by group and then by order value."""

    table: pa.Table
    group_codes: Array
    order_values: Array
    ranks_in_group: Array  # within the group, from 0
    group_sizes: Array  # the size of each row's group
    query_indices: Array  # each query row's index in `table`; -1 if it has no group or order value
    neighbour_indices: Array  # the rows that count as neighbours: all but shifted ones

    @cached_property
    def preceding_neighbour_counts(self) -> Array:
        """Return, for each row, how many of `neighbour_indices` precede it."""
        return np.searchsorted(self.neighbour_indices, np.arange(len(self.order_values)))

    def count_preceding_rows(
        self,
        indices: Array,
        order_values: Array,
        candidate_indices: Array,
        candidate_order_values: Array,
        *,
        inclusive: bool = False,
    ) -> Array:
        """Count, for each row in `indices`, the candidates that precede it by group and order.

        The candidates must be sorted by group and `candidate_order_values`. With `inclusive`, a
        candidate of the same group and order value counts too.
        """
        all_order_values = np.concatenate([order_values, candidate_order_values])
        ranks = np.unique(all_order_values, return_inverse=True)[1]
        groups = np.concatenate([self.group_codes[indices], self.group_codes[candidate_indices]])
        keys = groups.astype(np.int64) * len(ranks) + ranks
        query_count = len(indices)
        return np.searchsorted(
            keys[query_count:], keys[:query_count], "right" if inclusive else "left"
        )

    def scatter_to_query_rows(self, values: Array) -> Array:
        """Expand `values` to one entry for each query row, with NaN where `query_indices` is -1."""
        column = np.full(len(self.query_indices), np.nan)
        column[self.query_indices >= 0] = values
        return column


class SequenceBlock(Block):
    """Compute features from each row's neighbours in the sequence of its `group`."""

    group: NameTuple = Field(min_length=1)
    order: str | None = None
    order_table: str | None = None  # a table whose row order defines the sequence
    look_ahead: bool = True

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.order and self.order_table:
            raise make_validation_error('give "order" or "order_table", not both.', "order")
        return self

    def tables_used(self) -> tuple[str, ...]:
        """Return `order_table`, if it is set."""
        return (self.order_table,) if self.order_table else ()

    def requires_test_rows(self) -> bool:
        """Return True: the test rows are part of the sequence."""
        return True

    def get_lookahead_error(self) -> str | None:
        """Return the remedy unless the block only looks back, in cutoff order."""
        if self.look_ahead or self.order or self.order_table:
            return 'Write "look_ahead: false" and give no order: the cutoff is the order.'
        return None

    def build_reference_table(self, rows: Rows, values: Sequence[str] = ()) -> pa.Table:
        """Return the sequence table of the training and test rows, to be stored in the state."""
        reference_table = pa.concat_tables(
            self.build_sequence_table(row_set, values)
            for row_set in rows.train_and_test_rows or [rows]
        )
        # A row that is in both train and test occurs once in the sequence.
        reference_table = reference_table.filter(
            match_row_indices([reference_table["key"]], [reference_table["key"]])
            == np.arange(len(reference_table))
        )
        has_order = ~np.isnan(self._get_order_values(reference_table, rows))
        return reference_table.filter(
            has_order & reference_table["group"].is_valid().to_numpy()
        ).combine_chunks()

    def build_sequence_table(self, rows: Rows, values: Sequence[str] = ()) -> pa.Table:
        """Return the key, group and ordering columns of `rows`, and the expressions in `values`."""
        key_columns = list(rows.main.keys.columns)
        if rows.cutoffs:
            key_columns.append(pa.array(rows.cutoffs.values))
        columns = {
            "key": as_text(combine_categories(key_columns)),
            "group": as_text(combine_categories(rows.evaluate(self.group))),
        }
        if self.order_table:
            link = rows.tables[self.order_table].layout.link
            columns |= {
                f"link {index}": as_text(column)
                for index, column in enumerate(rows.evaluate(list(link.values())))
            }
        elif self.order:
            columns["order"] = as_numbers(rows.evaluate([self.order])[0], self.order)
        elif rows.cutoffs is not None:
            columns["order"] = rows.cutoffs.values
        else:
            raise SpecError('the row order is undefined. Set "order" or "order_table".')
        return pa.table(
            columns
            | {
                f"value {index}": rows.numbers(expression)
                for index, expression in enumerate(values)
            }
        )

    def sort_with_reference_rows(
        self, rows: Rows, reference_table: pa.Table, values: Sequence[str] = ()
    ) -> SortedRows:
        """Sort `rows` with `reference_table`. A row replaces the reference row of its key."""
        query_table = self.build_sequence_table(rows, values)
        other_rows = reference_table.filter(
            match_row_indices([reference_table["key"]], [query_table["key"]]) < 0
        )
        table = pa.concat_tables([query_table, other_rows])
        order_values = self._get_order_values(table, rows)
        group_codes = factorize_rows([table["group"]])
        if np.isnan(order_values[len(query_table) :]).any():
            raise DataError(
                f'table "{self.order_table}" lacks rows that it had in training. Its row order is '
                "the sequence, so pass the complete table."
            )
        sort_keys = pa.table({"group": group_codes, "order": order_values, "key": table["key"]})
        ascending = [(name, "ascending") for name in sort_keys.column_names]
        sorted_indices = pc.sort_indices(sort_keys, ascending).to_numpy().astype(int)
        sorted_indices = sorted_indices[
            (group_codes[sorted_indices] >= 0) & ~np.isnan(order_values[sorted_indices])
        ]
        sorted_positions = np.full(len(table), -1)
        sorted_positions[sorted_indices] = np.arange(len(sorted_indices))
        is_shifted = np.append(rows.is_shifted, np.zeros(len(other_rows), bool))
        return SortedRows(
            table.take(sorted_indices),
            group_codes[sorted_indices],
            order_values[sorted_indices],
            *compute_group_ranks(group_codes[sorted_indices]),
            sorted_positions[: len(query_table)],
            np.flatnonzero(~is_shifted[sorted_indices]),
        )

    def _get_order_values(self, sequence_table: pa.Table, rows: Rows) -> Array:
        if not self.order_table:
            return as_numbers(sequence_table["order"], "order")
        table = rows.tables[self.order_table]
        link = [sequence_table[f"link {index}"] for index in range(len(table.layout.link))]
        positions = match_row_indices(link, table.read(table.layout.link).columns)
        return np.where(positions < 0, np.nan, positions)
