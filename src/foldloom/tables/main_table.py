"""Defines the main table, whose rows each get a prediction."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.errors import DataError, SpecError, annotate_errors
from foldloom.readers.column_names import find_column, match_column
from foldloom.spec.dialect import DEFAULT_DIALECT, Dialect
from foldloom.spec.schema import RowSettings
from foldloom.store.state import read_parquet
from foldloom.tables.expressions import evaluate_expressions, get_referenced_columns
from foldloom.tables.join_keys import describe_row, find_duplicate_row
from foldloom.tables.preprocessing import add_derived_columns
from foldloom.tables.related_table import INTERNAL_COLUMN_PREFIX, get_user_columns
from foldloom.tables.times import TimeArray, TimeKind, parse_time_literal, to_time_array
from foldloom.utils.arrays import Array

_CUTOFF_COLUMN = f"{INTERNAL_COLUMN_PREFIX}cutoff"
_SHIFT_COLUMN = f"{INTERNAL_COLUMN_PREFIX}shift"


@dataclass(frozen=True)
class MainTable:
    """Holds the main rows with their derived columns and cutoffs, and never their labels."""

    name: str
    table: pa.Table
    key: tuple[str, ...]
    cutoffs: TimeArray | None
    reserved_columns: tuple[str, ...] = ()  # not features unless a block names them
    dialect: Dialect = DEFAULT_DIALECT
    shifts: Array | None = None  # as `Labels.shift`; None where no row is shifted

    @classmethod
    def prepare(cls, name: str, data: pa.Table, settings: RowSettings) -> "MainTable":
        """Build the table `name` from `data`, deriving the columns and cutoffs of `settings`."""
        data = add_derived_columns(data, settings.derive, name, settings.dialect)
        key_renames = {_find_key_column(column, data, name): column for column in settings.key}
        data = data.rename_columns(
            [key_renames.get(column, column) for column in data.column_names]
        )
        reserved = list(settings.key)
        cutoffs = None
        if settings.cutoff is not None:
            cutoffs = compute_cutoffs(data, settings.cutoff, settings.dialect, name)
            if parse_time_literal(settings.cutoff) is None:
                reserved += get_referenced_columns(settings.cutoff, data.column_names, name)
        table = data.select(get_user_columns(data.column_names))
        return cls(name, table, settings.key, cutoffs, tuple(reserved), settings.dialect)

    @classmethod
    def open(cls, path: Path) -> "MainTable":
        """Read the table that `save` wrote to `path`."""
        data = read_parquet(path)
        metadata = json.loads(data.schema.metadata[b"foldloom"])
        dialect = Dialect.from_json(metadata["dialect"])
        cutoffs = None
        if metadata["axis"]:
            cutoffs = TimeArray(
                data[_CUTOFF_COLUMN].to_numpy(), TimeKind(metadata["axis"]), dialect.zone
            )
        table = data.select(get_user_columns(data.column_names)).replace_schema_metadata()
        shifts = data[_SHIFT_COLUMN].to_numpy() if _SHIFT_COLUMN in data.column_names else None
        key = tuple(metadata["key"])
        reserved = tuple(metadata["reserved"])
        return cls(metadata["name"], table, key, cutoffs, reserved, dialect, shifts)

    def save(self, path: Path) -> None:
        """Write the table to the Parquet file `path`."""
        data = self.table
        if self.cutoffs is not None:
            data = data.append_column(_CUTOFF_COLUMN, [self.cutoffs.values])
        if self.shifts is not None:
            data = data.append_column(_SHIFT_COLUMN, [self.shifts])
        metadata = {
            "name": self.name,
            "key": self.key,
            "axis": None if self.cutoffs is None else self.cutoffs.kind,
            "reserved": self.reserved_columns,
            "dialect": self.dialect.to_json(),
        }
        data = data.combine_chunks().replace_schema_metadata({"foldloom": json.dumps(metadata)})
        pq.write_table(data, path)

    def __len__(self) -> int:
        return int(self.table.num_rows)

    @property
    def keys(self) -> pa.Table:
        """Return the key columns."""
        return self.table.select(list(self.key))

    def evaluate(self, expressions: Sequence[str]) -> list[pa.ChunkedArray]:
        """Return the values of `expressions`, each a column name or SQL."""
        return evaluate_expressions(self.table, expressions, self.name, self.dialect)

    def take(self, row_indices: Array) -> "MainTable":
        """Return the rows at `row_indices`."""
        cutoffs = None if self.cutoffs is None else self.cutoffs.take(row_indices)
        shifts = None if self.shifts is None else self.shifts[row_indices]
        return replace(self, table=self.table.take(row_indices), cutoffs=cutoffs, shifts=shifts)

    def validate_unique_key(self) -> None:
        """Raise a `DataError` if a key value is null or a key occurs in several rows."""
        for column in self.key:
            if missing_count := self.table[column].null_count:
                raise DataError(
                    f'{missing_count:,} rows of "{self.name}" have no value in the key "{column}".',
                    ("key",),
                )
        row = find_duplicate_row(self.keys.columns)
        if row is not None:
            raise DataError(
                f'duplicate key: several rows of "{self.name}" have '
                f"{describe_row(self.key, self.keys.columns, row)}. A key must identify one row.",
                ("key",),
            )


def _find_key_column(column: str, data: pa.Table, name: str) -> str:
    with annotate_errors(spec_path=("key",), token=column):
        return find_column(column, data.column_names, name)


def compute_cutoffs(data: pa.Table, cutoff: str, dialect: Dialect, name: str) -> TimeArray:
    """Return the cutoff of each row of `data`, the table `name`, in the zone of `dialect`.

    `cutoff` is a literal, a column name or an expression.
    """
    literal = None if match_column(cutoff, data.column_names) else parse_time_literal(cutoff)
    if literal is not None:
        constant = to_time_array(pa.array([literal]), dialect, "the cutoff")
        return constant.take(np.zeros(data.num_rows, int))
    with annotate_errors(spec_path=("cutoff",)):
        if cutoff[:1].isdigit() and not get_referenced_columns(cutoff, data.column_names, name):
            raise SpecError(f'write the cutoff "{cutoff}" as a number or as year-month-day.')
        [values] = evaluate_expressions(data, [cutoff], name, dialect)
        cutoffs = to_time_array(values, dialect, f'the cutoff "{cutoff}" of "{name}"')
        if missing_count := int(np.isnan(cutoffs.values).sum()):
            raise DataError(f'{missing_count:,} rows of "{name}" have no cutoff in "{cutoff}".')
    return cutoffs
