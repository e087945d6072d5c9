"""The default encoding of columns: text as categories, dates as days, the rest as numbers."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from foldloom.dataset.matrix import Column, Matrix, to_category_values
from foldloom.features.context import Rows
from foldloom.features.local_time import has_time_zone, to_local_days, to_local_numbers
from foldloom.readers.column_names import find_column, match_column
from foldloom.spec.dialect import DEFAULT_DIALECT, Dialect
from foldloom.store.state import State
from foldloom.tables.times import TimeArray, TimeKind
from foldloom.utils.arrow_columns import (
    ArrowColumn,
    encode_categories,
    get_categories,
    is_temporal,
    is_text,
    to_microseconds,
)

ColumnEncoding = dict[str, list[str] | None]  # each column's levels; None for a number


def fit_column_encoding(
    columns: Mapping[str, ArrowColumn], categories: Collection[str]
) -> ColumnEncoding:
    """Return the levels of each of `columns` that is text or is named in `categories`."""
    return {
        name: get_categories(values)
        if is_text(values.type) or match_column(name, categories)
        else None
        for name, values in columns.items()
    }


def apply_column_encoding(
    encoding: ColumnEncoding,
    columns: Sequence[ArrowColumn],
    row_count: int,
    cutoffs: TimeArray | None,
    *,
    dialect: Dialect = DEFAULT_DIALECT,
    prefix: str = "",
    mask_future_dates: bool = False,
    hide_current_day: bool = False,
) -> Matrix:
    """Encode `columns` as `encoding` specifies, with `prefix` before each column's name.

    If `cutoffs` are calendar times, a date becomes the number of days from it to the cutoff.
    `mask_future_dates` replaces a time at or after the cutoff by NaN. With `hide_current_day`, a
    date counts as past only once its day is over.
    """
    features = {}
    for (name, levels), values in zip(encoding.items(), columns, strict=True):
        if levels is not None:
            features[Column(prefix + name, levels)] = to_category_values(
                encode_categories(values, levels)
            )
        elif is_temporal(values.type) and cutoffs is not None and cutoffs.kind != TimeKind.NUMERIC:
            days = to_local_days(cutoffs) - to_local_numbers(values, name, dialect)
            # Local times repeat when daylight saving time ends, so zoned times compare in UTC.
            is_future = (
                to_microseconds(values) >= cutoffs.values if has_time_zone(values) else days <= 0
            )
            if hide_current_day and pa.types.is_date(values.type):
                is_future = days < 1
            features[Column(f"days since {prefix}{name}")] = np.where(
                mask_future_dates & is_future, np.nan, days
            )
        else:
            features[Column(prefix + name)] = to_local_numbers(values, name, dialect)
    return Matrix.of(features, row_count)


def fit_main_columns(
    rows: Rows,
    expressions: Mapping[str, str] | None,
    exclude: Sequence[str] = (),
    categories: Sequence[str] = (),
) -> State:
    """Select columns of `rows.table` and return the state that `encode_main_columns` takes.

    Args:
        rows: The training rows.
        expressions: The SQL expression of each feature, by name. None selects the default columns.
        exclude: The names to drop from the selection.
        categories: The numeric columns to encode as categories.
    """
    if expressions is None:
        expressions = {name: name for name in rows.default_column_names}
    valid_names = [*expressions, *rows.table.column_names]
    excluded_names = {find_column(name, valid_names, rows.main.name) for name in exclude}
    category_names = [find_column(name, expressions, rows.main.name) for name in categories]
    selected = {name: sql for name, sql in expressions.items() if name not in excluded_names}
    columns = dict(zip(selected, rows.evaluate(list(selected.values())), strict=True))
    return {
        "expressions": list(selected.values()),
        "coding": fit_column_encoding(columns, category_names),
    }


def encode_main_columns(rows: Rows, state: State) -> Matrix:
    """Return the features of `rows`, given the `state` that `fit_main_columns` returned."""
    columns = rows.evaluate(state["expressions"])
    return apply_column_encoding(
        state["coding"], columns, len(rows), rows.cutoffs, dialect=rows.main.dialect
    )
