"""Convert a pandas DataFrame to an Arrow table that depends only on its contents."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from foldloom.readers.column_names import reject_duplicate_column_names
from foldloom.readers.types import format_float, normalize_column_type

if TYPE_CHECKING:
    import pandas as pd


def convert_dataframe_to_arrow(frame: "pd.DataFrame", table_name: str) -> pa.Table:
    """Return the columns of `frame`, preceded by the named index levels that are not columns.

    Nested and binary columns are not rejected here, so that `columns` can still exclude them.
    `table_name` appears in error messages.
    """
    names = [_format_column_label(label) for label in frame.columns]
    columns = [_convert_series(series) for _, series in frame.items()]
    for level, label in reversed(list(enumerate(frame.index.names))):
        if label is None:
            continue
        name = _format_column_label(label)
        if name.casefold() not in map(str.casefold, names):
            names.insert(0, name)
            columns.insert(0, _convert_series(frame.index.get_level_values(level)))
    reject_duplicate_column_names(names, f'table "{table_name}"')
    return pa.table(columns, names=names)


def _format_column_label(label: object) -> str:
    """Return `label` as a string. The levels of a MultiIndex are joined with underscores."""
    levels = label if isinstance(label, tuple) else (label,)
    texts = [str(level).strip() for level in levels]
    return "_".join(text for text in texts if text)


def _convert_series(values: "pd.Series[Any] | pd.Index[Any]") -> pa.ChunkedArray:
    import pandas as pd

    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "iufb":
        array = pa.array(values.to_numpy(), from_pandas=True)
    elif isinstance(dtype, pd.SparseDtype):
        return _convert_series(pd.Series(np.asarray(values)))
    elif isinstance(dtype, pd.CategoricalDtype):
        codes = pd.Categorical(values).codes
        return _convert_series(dtype.categories).take(pa.array(codes, mask=codes < 0))
    elif isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype) or _has_mixed_types(values):
        array = _convert_to_strings(values)
    else:
        try:
            array_like = values if dtype == np.dtype(object) else values.array
            array = pa.array(array_like, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            array = _convert_to_strings(values)
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    column = pa.chunked_array([array])
    # The reader must see float32, which rounds ids from 2^24 on.
    return column if column.type == pa.float32() else normalize_column_type(column)


def _has_mixed_types(values: "pd.Series[Any] | pd.Index[Any]") -> bool:
    """Return whether an object column mixes types other than numeric ones.

    Arrow infers the type from the first value, and would silently drop the time of day or the
    time zone of later values.
    """
    if values.dtype != np.dtype(object):
        return False
    types_and_naivety = {
        (type(value), getattr(value, "tzinfo", None) is None) for value in values.dropna()
    }
    is_numeric = all(
        issubclass(value_type, int | float | np.number) and value_type is not bool
        for value_type, _ in types_and_naivety
    )
    return len(types_and_naivety) > 1 and not is_numeric


def _convert_to_strings(values: "pd.Series[Any] | pd.Index[Any]") -> pa.Array:
    cells = [
        None if is_missing else value
        for value, is_missing in zip(values, values.isna(), strict=True)
    ]
    texts = pa.array([_format_cell(cell) for cell in cells], pa.string())
    if any(isinstance(cell, list | tuple | set | dict | bytes | np.ndarray) for cell in cells):
        return texts.cast(pa.binary())  # the reader rejects this type unless `columns` excludes it
    return texts


def _format_cell(cell: object) -> str | None:
    if cell is None:
        return None
    return format_float(cell) if isinstance(cell, float) else str(cell)
