"""Describe the type and format that training inferred for each column.

Saved models store this schema, so that inference parses values as training did. The field names
of these classes are the stored keys, and must not change.
"""

from collections.abc import Mapping
from typing import Any, Literal

from foldloom.spec.base import Settings
from foldloom.spec.read_options import ColumnType

DecimalMark = Literal[".", ","]


class NumberFormat(Settings):
    """Describe how the values of a numeric column were written."""

    decimal: DecimalMark | None = None  # None if no value determined the mark
    is_grouped: bool = False  # the opposite mark separated thousands
    is_semicolon_separated: bool = False  # the file's separator was a semicolon
    unit: str | None = None  # "%" or a currency
    dash_is_zero: bool = False  # accounting format
    max_magnitude: float | None = None  # distinguishes fractions from percentage points


class CodeFormat(Settings):
    """Describe the spellings of a text column that a conversion to numbers would lose."""

    width: int | None = None  # all numeric codes are zero-padded to this length
    codes: tuple[str, ...] = ()  # the codes that `width` does not describe
    is_incomplete: bool = False  # a number that matches none of `codes` may have lost its zeros
    has_long_codes: bool = False  # long enough for a spreadsheet to round them


class ColumnSchema(Settings):
    """Describe the type and format of one column."""

    type: ColumnType
    is_frozen: bool = True  # False if the model stored only `type`; the rest is inferred again
    is_id: bool = False  # part of a key, a link or a lookup
    is_empty: bool = False  # there was no value, so `type` is only a default
    has_total_labels: bool = False  # ordinary rows contain words such as "Total"
    numbers: NumberFormat = NumberFormat()
    codes: CodeFormat = CodeFormat()
    day_first: bool | None = None  # None if no date determined the order


TableSchema = Mapping[str, ColumnSchema]


def dump_schema(schema: TableSchema) -> dict[str, Any]:
    """Return `schema` as JSON data, sorted by column name and without default values."""
    return {
        name: schema[name].model_dump(mode="json", exclude_defaults=True) for name in sorted(schema)
    }


def parse_schema(stored_schema: Mapping[str, Any]) -> TableSchema:
    """Return the schema that `dump_schema` serialized as `stored_schema`.

    Models of formats 1 to 3 store only the name of a type for each column.
    """
    schema = {}
    for name, stored_column in stored_schema.items():
        if isinstance(stored_column, str):
            stored_column = {"type": stored_column, "is_frozen": False}
        schema[name] = ColumnSchema.model_validate(stored_column)
    return schema


def is_frozen(schema: TableSchema) -> bool:
    """Return whether `schema` records the format of every column, and not only its type."""
    return all(column.is_frozen for column in schema.values())
