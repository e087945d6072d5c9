"""Defines the default feature blocks, for a spec without `features`."""

from typing import Any

from foldloom.features.columnar.columns import CUTOFF_FEATURE_NAME
from foldloom.readers.column_names import match_column
from foldloom.spec.durations import TimeSpan
from foldloom.spec.schema import Spec
from foldloom.tables.expressions import quote_identifier

_MIN_LEVELS_FOR_TARGET_ENCODING = 8


def build_default_blocks(spec: Spec) -> dict[str, dict[str, Any]]:
    """Return the default block entries for the tables of `spec`, by block name."""
    linked_tables = [name for name, table in spec.tables.items() if table.link]
    dense_blocks: dict[str, dict[str, Any]] = {}
    wide_blocks: dict[str, dict[str, Any]] = {}
    if not spec.population:
        dense_blocks["train"] = {"kind": "auto", "ids": _get_link_targets(spec, None)}
        wide_blocks["train by word"] = dense_blocks["train"] | {"wide": True, "intermediate": True}
    elif columns := _select_population_columns(spec):
        dense_blocks["train"] = {"kind": "columns", "columns": columns}
    for name in linked_tables:
        dense_blocks[name] = {"kind": "auto", "table": name, "ids": _get_link_targets(spec, name)}
        wide_blocks[f"{name} by value"] = dense_blocks[name] | {"wide": True, "intermediate": True}
    blocks = dense_blocks | wide_blocks
    blocks["telling values"] = {"kind": "screen", "reads": list(wide_blocks)}
    blocks["labels by category"] = {
        "kind": "target",
        "reads": list(dense_blocks),
        "min_levels": _MIN_LEVELS_FOR_TARGET_ENCODING,
    }
    blocks["telling pairs"] = {"kind": "pairs", "reads": list(dense_blocks)}
    return blocks


def _select_population_columns(spec: Spec) -> list[str | dict[str, str]]:
    """Return the derived columns, and the parts of the cutoff that repeat within a week.

    The cutoff itself and its day of the year would identify the training periods, and later rows
    would have values that training never saw.
    """
    assert spec.population and spec.cutoff
    reserved = [*spec.folds.column, spec.weight or ""]
    columns: list[str | dict[str, str]] = [
        name for name in spec.derive if not match_column(name, reserved)
    ]
    cutoff = quote_identifier(spec.cutoff)
    seconds = TimeSpan.parse(spec.population.every).seconds
    for part, function, period in (("weekday", "isodow", "1 week"), ("hour", "hour", "1 day")):
        if 0 < seconds < TimeSpan.parse(period).seconds:
            columns.append({f"{part} of {CUTOFF_FEATURE_NAME}": f"{function}({cutoff})"})
    return columns


def _get_link_targets(spec: Spec, parent: str | None) -> list[str]:
    """Return the columns of `parent` (None for the main table) that its children link to."""
    children = [table for table in spec.tables.values() if table.parent == parent]
    return sorted({column for table in children for column in table.link.values()})
