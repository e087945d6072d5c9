"""Add the cutoff and the model version to a table of predictions."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from foldloom.readers.column_names import match_column
from foldloom.spec.schema import RowSettings
from foldloom.tables.main_table import MainTable
from foldloom.tables.times import TimeArray, TimeKind


@dataclass(frozen=True)
class ScoreTable:
    """Hold the rows to write, and what identifies the earlier rows that they replace."""

    table: pa.Table
    key: tuple[str, ...]
    version_column: str
    cutoff_column: str | None  # None if the model has no cutoff
    cutoff_values: pa.Array | None  # distinct; a batch without rows can have one too


def build_score_table(
    predictions: pa.Table,
    main: MainTable,
    settings: RowSettings,
    batch_cutoff: TimeArray | None,
    version: int,
) -> ScoreTable:
    """Return `predictions` of the rows `main`, followed by their cutoffs and the model `version`.

    The cutoff column has the name of the column in `settings.cutoff`, or else the name "cutoff".
    It is added only if it is not a key column. `batch_cutoff` stands in if `main` is empty.
    """
    table = predictions
    cutoff_column = cutoff_values = None
    if main.cutoffs is not None and settings.cutoff is not None:
        cutoffs = replace(main.cutoffs, zone=settings.timezone)
        cutoff_column = match_column(settings.cutoff, main.key)
        if cutoff_column is None:
            name = match_column(settings.cutoff, main.table.column_names) or "cutoff"
            cutoff_column = _make_unique_name(name, table.column_names)
            table = table.append_column(cutoff_column, cutoffs.to_arrow(_get_type(cutoffs.kind)))
        distinct = cutoffs.with_values(np.unique(cutoffs.values))
        if batch_cutoff is not None and not len(main):
            distinct = replace(batch_cutoff, zone=settings.timezone)
        cutoff_values = distinct.to_arrow(table[cutoff_column].type)
    version_column = _make_unique_name("model_version", table.column_names)
    table = table.append_column(version_column, [np.full(len(table), version, np.int64)])
    return ScoreTable(table, main.key, version_column, cutoff_column, cutoff_values)


def _get_type(kind: TimeKind) -> pa.DataType:
    """Return one type for all cutoffs of `kind`, so that the batches' files have one schema."""
    if kind == TimeKind.NUMERIC:
        return pa.float64()
    return pa.timestamp("us", "UTC" if kind == TimeKind.AWARE else None)


def _make_unique_name(name: str, existing_names: Collection[str]) -> str:
    while match_column(name, existing_names):
        name = f"foldloom_{name}"
    return name
