"""The input of a block's `fit` and `transform`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from foldloom.dataset.labels import Labels
from foldloom.dataset.matrix import Matrix
from foldloom.errors import SpecError
from foldloom.features.local_time import to_local_numbers
from foldloom.tables.expressions import evaluate_expressions, get_referenced_columns
from foldloom.tables.main_table import MainTable
from foldloom.tables.related_table import RelatedTable
from foldloom.tables.times import TimeArray
from foldloom.utils.arrays import Array


@dataclass(frozen=True)
class Rows:
    """Hold main rows with the related tables, input features and labels that a block may use."""

    main: MainTable
    tables: Mapping[str, RelatedTable] = field(default_factory=dict)  # those that the block names
    inputs: Matrix | None = None  # the output of the blocks that it `reads`
    labels: Labels | None = None  # only while fitting a block that uses labels
    # All training rows and the test rows, unlabelled. Set only in `fit`, if `requires_test_rows`.
    train_and_test_rows: Sequence["Rows"] = ()
    threads: int = 1
    seed: int = 0
    # Filled by `evaluate`, so that the test file's columns can be validated before training.
    referenced_columns: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)  # messages for the run, e.g. on unused columns
    # From a saved state: the features that need float64 (None while fitting).
    float64_columns: frozenset[str] | None = None

    def __len__(self) -> int:
        return len(self.main)

    @property
    def cutoffs(self) -> TimeArray | None:
        """Return each row's cutoff, or None if the spec has no `cutoff`."""
        return self.main.cutoffs

    @property
    def is_shifted(self) -> Array:
        """Return a mask of the rows that cutoff augmentation (the spec's `shift`) generated."""
        shifts = self.main.shifts
        return np.zeros(len(self), bool) if shifts is None else shifts > 0

    def get_cutoff_values(self) -> Array:
        """Return each row's cutoff as a number, or infinity if the spec has no `cutoff`."""
        return np.full(len(self), np.inf) if self.cutoffs is None else self.cutoffs.values

    @cached_property
    def table(self) -> pa.Table:
        """Return the main table's columns and the dense columns of the blocks in `reads`."""
        return self._join_inputs(self._input_indices)

    @cached_property
    def _input_indices(self) -> dict[str, int]:
        columns = () if self.inputs is None else self.inputs.columns
        return {column.name: index for index, column in enumerate(columns)}

    @cached_property
    def _input_arrays(self) -> dict[str, pa.Array]:
        """Return the columns of `inputs` that have been converted to Arrow so far."""
        return {}

    def _join_inputs(self, names: Collection[str]) -> pa.Table:
        """Return the main table with the columns `names` of `inputs`, and convert no others."""
        if self.inputs is None or not names:
            return self.main.table
        arrays = self._input_arrays
        if indices := [self._input_indices[name] for name in names if name not in arrays]:
            is_all = len(indices) == len(self.inputs.columns)
            arrays |= (self.inputs if is_all else self.inputs.select(indices)).to_arrow_arrays()
        main_columns = dict(zip(self.main.table.column_names, self.main.table.columns, strict=True))
        return pa.table(main_columns | {name: arrays[name] for name in names})

    @cached_property
    def cache(self) -> dict[object, Any]:
        """Return a cache that `fit` and `transform` share when they get this same instance."""
        return {}

    @property
    def default_column_names(self) -> list[str]:
        """Return the columns that a block uses if its settings name none."""
        if self.inputs is not None:
            return [column.name for column in self.inputs.columns]
        return [
            name for name in self.main.table.column_names if name not in self.main.reserved_columns
        ]

    def evaluate(self, expressions: Sequence[str]) -> list[pa.ChunkedArray]:
        """Return the values of `expressions`, which are column names or SQL."""
        column_names = dict.fromkeys([*self.main.table.column_names, *self._input_indices])
        referenced = [
            name
            for expression in expressions
            for name in get_referenced_columns(expression, column_names, self.main.name)
        ]
        self.referenced_columns.update(referenced)
        table = self._join_inputs(dict.fromkeys(n for n in referenced if n in self._input_indices))
        return evaluate_expressions(table, expressions, self.main.name, self.main.dialect)

    def numbers(self, expression: str) -> Array:
        """Return the values of `expression`, a column name or SQL, as floats."""
        return to_local_numbers(self.evaluate([expression])[0], expression, self.main.dialect)

    def get_linked_table(self, name: str) -> RelatedTable:
        """Return the related table `name`, which must be in `tables` and have a link."""
        if name not in self.tables:
            names = (*self.tables, name)
            raise SpecError(
                f'the block reads the table "{name}", which its tables_used() does not return. '
                f"Add to its class: def tables_used(self): return {names}"
            )
        if not self.tables[name].layout.link:
            raise SpecError(f'table "{name}" needs a "link" to be matched with the main rows.')
        return self.tables[name]

    def take(self, indices: Array) -> "Rows":
        """Return the rows at `indices`, with their inputs and labels."""
        return replace(
            self,
            main=self.main.take(indices),
            inputs=None if self.inputs is None else self.inputs.take(indices),
            labels=None if self.labels is None else self.labels.take(indices),
        )

    def filter(self, mask: Array) -> "Rows":
        """Return the rows where `mask` is true."""
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def drop_shifted(self) -> "Rows":
        """Drop the shifted rows, also from `train_and_test_rows`.

        A shifted row leaks the existence of the later row that it was generated from.
        """
        if not self.is_shifted.any():
            return self
        row_sets = [row_set.drop_shifted() for row_set in self.train_and_test_rows]
        return replace(self.filter(~self.is_shifted), train_and_test_rows=row_sets)

    def drop_labels(self) -> "Rows":
        """Return these rows as `transform` gets them: without labels or `train_and_test_rows`."""
        if self.labels is None and not self.train_and_test_rows:
            return self
        return replace(self, labels=None, train_and_test_rows=())
