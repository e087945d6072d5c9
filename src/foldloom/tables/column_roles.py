"""Infers a column's role from its name and values."""

from collections.abc import Collection
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from foldloom.readers.column_names import has_id_name, match_column
from foldloom.utils.arrow_columns import (
    ArrowColumn,
    decode_dictionary,
    is_number,
    is_temporal,
    is_text,
)

# "label" is a near-unique identifier (a row number, a name, an address), useless as a feature.
ColumnRole = Literal["measure", "category", "label", "date"]

_MIN_ROWS_FOR_INFERENCE = 50
_SAMPLE_SIZE = 200_000


def infer_column_role(
    name: str, values: ArrowColumn, declared_ids: Collection[str] = ()
) -> ColumnRole:
    """Return the role of the column `name` with `values`. `declared_ids` are known id columns."""
    if is_temporal(values.type):
        return "date"
    non_null = values.slice(0, _SAMPLE_SIZE).drop_null()
    is_id = match_column(name, declared_ids) is not None or _is_numeric_id(name, values)
    if not is_id and not is_text(values.type):
        return "measure"
    if len(non_null) < _MIN_ROWS_FOR_INFERENCE:
        return "category"
    return "label" if len(pc.unique(non_null)) > 0.8 * len(non_null) else "category"


def is_free_text(values: ArrowColumn) -> bool:
    """Return whether `values` are high-cardinality text, mostly of several words."""
    if not is_text(values.type):
        return False
    distinct = pc.unique(decode_dictionary(values.slice(0, _SAMPLE_SIZE))).drop_null()
    phrase_count = pc.match_substring_regex(distinct, r"\pL\S*\s+\S*\pL").true_count
    return len(distinct) >= _MIN_ROWS_FOR_INFERENCE * 2 and bool(phrase_count > len(distinct) / 2)


def _is_numeric_id(name: str, values: ArrowColumn) -> bool:
    non_null = values.slice(0, _SAMPLE_SIZE).drop_null()
    if not len(non_null) or not is_number(non_null.type):
        return False
    minimum, maximum = (bound.as_py() for bound in pc.min_max(values).values())
    if (
        pa.types.is_floating(non_null.type)
        and not pc.all(pc.equal(pc.floor(non_null), non_null)).as_py()
    ):
        return False
    if has_id_name(name):
        return bool(minimum >= 0)
    value_count = len(values) - values.null_count
    is_dense_range = value_count >= _MIN_ROWS_FOR_INFERENCE and maximum - minimum < 2 * value_count
    return bool(is_dense_range and len(pc.unique(non_null)) == len(non_null))
