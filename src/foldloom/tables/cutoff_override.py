"""Prepares main rows at a cutoff that replaces the spec's."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from foldloom.readers.column_names import match_column
from foldloom.spec.schema import RowSettings
from foldloom.tables.main_table import MainTable, compute_cutoffs
from foldloom.tables.preprocessing import add_derived_columns, drop_column
from foldloom.tables.times import TimeArray, TimeKind, parse_time_literal
from foldloom.utils.arrow_columns import ArrowColumn


def prepare_at_cutoff(data: pa.Table, name: str, settings: RowSettings, cutoff: str) -> MainTable:
    """Prepare the rows `data` of table `name` as of `cutoff`: a literal, column or expression.

    The spec's cutoff column takes the new value, so derived columns and the predictions' key show
    the cutoff that is really used. `data` may lack that column.
    """
    assert settings.cutoff is not None
    source = data
    if parse_time_literal(cutoff) is None:
        source = add_derived_columns(data, settings.derive, name, settings.dialect)
    cutoffs = compute_cutoffs(source, cutoff, settings.dialect, name)
    main = prepare_with_cutoffs(data, name, settings, cutoffs)
    # Rows that differed only in their old cutoff are not duplicates.
    key = [match_column(column, data.column_names) for column in settings.key]
    original_keys = data.select(key).rename_columns(settings.key) if all(key) else main.keys
    replace(main, table=original_keys).validate_unique_key()
    return main


def prepare_with_cutoffs(
    data: pa.Table,
    name: str,
    settings: RowSettings,
    cutoffs: TimeArray,
    fixed_columns: Mapping[str, ArrowColumn] | None = None,
) -> MainTable:
    """Prepare `data` with the given `cutoffs`. `fixed_columns` replace read or derived columns."""
    assert settings.cutoff is not None
    overrides = dict(fixed_columns or {})
    columns = [*data.column_names, *settings.derive, *settings.key]
    reserved = []
    if column := match_column(settings.cutoff, columns):
        preferred_type = data[column].type if column in data.column_names else pa.date32()
        if cutoffs.kind == TimeKind.NUMERIC and column not in data.column_names:
            preferred_type = pa.int64()
        # The column is read in the spec's zone, also where the calendar is that of UTC.
        overrides[column] = replace(cutoffs, zone=settings.timezone).to_arrow(preferred_type)
        reserved.append(column)
    for column, values in overrides.items():
        data = drop_column(data, column).append_column(column, values)
    derive = {
        column: expression
        for column, expression in settings.derive.items()
        if not match_column(column, overrides)
    }
    main = MainTable.prepare(name, data, settings.replace(cutoff=None, derive=derive))
    return replace(main, cutoffs=cutoffs, reserved_columns=(*main.reserved_columns, *reserved))
