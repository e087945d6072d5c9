"""Select the blocks for a table from its column types, its link and its time span."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.features.context import Rows
from foldloom.features.notes import UnusedColumnReason
from foldloom.features.relational.auto_histories import Histories, PivotShape, measure_histories
from foldloom.features.relational.child_table import ChildTable
from foldloom.readers.column_names import has_id_name, match_column
from foldloom.tables.column_roles import ColumnRole, infer_column_role, is_free_text
from foldloom.tables.expressions import quote_identifier
from foldloom.tables.related_table import PARENT_ROW_COLUMN
from foldloom.utils.arrow_columns import ArrowColumn, get_frequent_categories, is_temporal, is_text

BlockSettingsByName = dict[str, dict[str, Any]]

_MAX_DENSE_PIVOT_LEVELS = 12  # each level gets columns, without feature selection
_MAX_CATEGORY_LEVELS = 300  # for the last value or the mode to become a categorical feature
_MAX_SPARSE_PIVOT_LEVELS = 3000
_MIN_PIVOT_ROWS = 5
_MIN_SERIES_COLUMNS = 3
_SERIES_STATISTICS = ["mean", "min", "max", "std"]
_MIN_INDICATOR_SHARE = 0.15  # a level this frequent gets an indicator in every window
_UNUSED_REASONS: dict[ColumnRole, UnusedColumnReason] = {
    "label": "nearly unique, like ids",
    "date": "dates other than the table's time",
    "category": "constant or empty",
    "measure": "constant or empty",
}


@dataclass(frozen=True)
class BlockSelection:
    """Hold the blocks selected for one table, and which of its columns they use."""

    blocks: BlockSettingsByName
    # Columns that no block uses, not even a wide one. Wide selections leave it empty.
    unused_columns: dict[str, UnusedColumnReason] = field(default_factory=dict)
    aggregated_columns: Sequence[str] = ()  # columns that only direct aggregates and pivots use


@dataclass(frozen=True)
class _ChildTableProfile:
    """Hold the properties of a one-to-many table's visible rows that determine its blocks."""

    child: ChildTable
    row_count: int  # of the sample
    level_counts: dict[str, int]  # the cardinality of each non-constant categorical column
    measures: list[str]  # the non-constant numeric columns
    partly_missing_measures: list[str]

    @cached_property
    def histories(self) -> Histories:
        """Return the events that each main row sees. The first call scans the table's times."""
        return measure_histories(self.child)

    @property
    def wide_categories(self) -> list[str]:
        """Return the columns that get a sparse pivot."""
        return [
            name
            for name, level_count in self.level_counts.items()
            if _MAX_DENSE_PIVOT_LEVELS < level_count <= self.row_count / 2
        ]


def select_main_blocks(rows: Rows, ids: Collection[str], *, wide: bool) -> BlockSelection:
    """Select the blocks for the main table of `rows`: with `wide`, those for a `screen` block.

    `ids` names additional id columns.
    """
    columns = {name: rows.table[name] for name in rows.default_column_names}
    text_columns = [name for name, values in columns.items() if is_free_text(values)]
    if wide:
        words = {"kind": "words", "columns": text_columns}
        return BlockSelection({"words": words} if text_columns else {})
    settings = _select_column_settings(columns, ids)
    unused = _find_unique_columns(columns, [*settings["columns"], *text_columns])
    lengths = {f"length of {name}": f"length({quote_identifier(name)})" for name in text_columns}
    derived = _build_calendar_expressions(columns) | lengths
    if derived:
        settings["columns"].append(derived)
    if rows.cutoffs is not None and np.ptp(rows.cutoffs.values) > 0:
        settings["calendar"] = True
    blocks = {"columns": {"kind": "columns", **settings}} | _select_series_blocks(columns, ids)
    return BlockSelection(blocks, unused)


def select_table_blocks(child: ChildTable, ids: Collection[str], *, wide: bool) -> BlockSelection:
    """Select the blocks for the visible rows of `child`: with `wide`, those for a `screen` block.

    `ids` names additional id columns.
    """
    table = child.table
    skipped = {*table.layout.time_columns, *table.layout.parent_link}
    names = [name for name in table.columns if name not in skipped]
    ids = [*ids, *table.layout.ids]
    if wide:
        texts = {column.name for column in table.schema if is_text(column.type)}
        names = [
            name for name in names if name in texts or has_id_name(name) or match_column(name, ids)
        ]
        if table.layout.one_per_link or not names:
            return BlockSelection({})
    columns = dict(zip(names, child.sample_columns(names).columns, strict=True))
    if table.layout.one_per_link:
        join = {"kind": "join", "table": table.name, **_select_column_settings(columns, ids)}
        return BlockSelection({"columns": join}, _find_unique_columns(columns, join["columns"]))
    roles = {name: infer_column_role(name, values, ids) for name, values in columns.items()}
    profile = _profile_child_table(child, columns, roles)
    if wide:
        return BlockSelection(_select_sparse_pivots(profile))
    used = [
        *profile.level_counts,
        *(
            name
            for name in _filter_by_role(roles, "measure")
            if name in profile.measures or name in profile.partly_missing_measures
        ),
    ]
    unused = {name: _UNUSED_REASONS[role] for name, role in roles.items() if name not in used}
    aggregates = _select_aggregate_blocks(profile, _build_indicators(profile, columns))
    return BlockSelection(
        aggregates | _select_dense_pivots(profile),
        unused,
        [name for name in used if name not in profile.wide_categories],
    )


def _profile_child_table(
    child: ChildTable, columns: Mapping[str, ArrowColumn], roles: Mapping[str, ColumnRole]
) -> _ChildTableProfile:
    level_counts = {
        name: len(pc.unique(columns[name]).drop_null())
        for name in _filter_by_role(roles, "category")
    }
    row_count = max(map(len, columns.values()), default=0)
    measures = _filter_by_role(roles, "measure")
    return _ChildTableProfile(
        child=child,
        row_count=row_count,
        level_counts={name: count for name, count in level_counts.items() if count > 1},
        measures=[name for name in measures if _has_distinct_values(columns[name])],
        partly_missing_measures=[
            name for name in measures if 0 < columns[name].null_count < row_count
        ],
    )


def _has_distinct_values(values: ArrowColumn) -> bool:
    extremes = pc.min_max(values).as_py()
    return len(set(extremes.values())) > 1


def _build_indicators(
    profile: _ChildTableProfile, columns: Mapping[str, ArrowColumn]
) -> dict[str, str]:
    """Return SQL indicators, by name, of missing measures and of dominant category levels."""
    indicators = {
        f"{name} is missing": f"{quote_identifier(name)} IS NULL"
        for name in profile.partly_missing_measures
    }
    min_rows = math.ceil(_MIN_INDICATOR_SHARE * profile.row_count)
    for name, level_count in profile.level_counts.items():
        if level_count <= _MAX_DENSE_PIVOT_LEVELS:
            continue
        for level in get_frequent_categories(columns[name], None, min_rows):
            sql = f"{quote_identifier(name)}::VARCHAR = {_quote_literal(level)}"
            indicators[f"{name} = {level}"] = sql
    return indicators


def _select_aggregate_blocks(
    profile: _ChildTableProfile, indicators: dict[str, str]
) -> BlockSettingsByName:
    table, histories = profile.child.table, profile.histories
    measures = profile.measures
    defaults = {"kind": "aggregate", "table": table.name, "rows": []}
    row_stats = ["count"]
    value_stats = ["mean", "min", "max", "sum", "std"]
    if profile.child.cutoffs is not None:
        row_stats += ["recency", "history"]
    if table.has_time:
        row_stats += ["mean_gap"]
        value_stats += ["last", "trend"]
    blocks: BlockSettingsByName = {
        "overall": defaults | {"rows": row_stats, "columns": measures, "stats": value_stats}
    }
    if histories.time_windows:
        blocks["recent"] = defaults | {
            "rows": ["count"],
            "columns": measures,
            "stats": ["mean", "sum"],
            "windows": histories.time_windows,
        }
    if histories.row_windows and measures:
        blocks["latest"] = defaults | {
            "columns": measures,
            "stats": ["mean"],
            "windows": histories.row_windows,
        }
    if indicators:
        blocks["flags"] = defaults | {
            "columns": indicators,
            "stats": ["mean"],
            "windows": [*histories.time_windows, *histories.row_windows, "all"],
        }
    if histories.median_windows and (measures or indicators):
        blocks["fading"] = defaults | {
            "columns": [*measures, indicators],
            "stats": ["decayed_mean"],
            "half_life": histories.median_windows[0],
        }
    if PARENT_ROW_COLUMN in table.schema.names:
        blocks["by_parent"] = defaults | {
            "rows": ["count"],
            "columns": measures,
            "stats": ["mean", "max"],
            "roll_up": ["mean", "max"],
        }
    if profile.level_counts:
        blocks["variety"] = defaults | {
            "columns": list(profile.level_counts),
            "stats": ["distinct"],
            "windows": [*histories.median_windows, "all"],
        }
    categories = [
        name for name, count in profile.level_counts.items() if count <= _MAX_CATEGORY_LEVELS
    ]
    if categories:
        blocks["typical"] = defaults | {
            "columns": categories,
            "stats": ["last" if table.has_time else "mode"],
        }
    return blocks


def _select_dense_pivots(profile: _ChildTableProfile) -> BlockSettingsByName:
    return {
        f"by {name}": {
            "kind": "pivot",
            "table": profile.child.table.name,
            "min_rows": _MIN_PIVOT_ROWS,
            "column": name,
            "rows": ["share", "count"],
            "windows": [*profile.histories.median_windows, "all"],
        }
        for name, level_count in profile.level_counts.items()
        if level_count <= _MAX_DENSE_PIVOT_LEVELS
    }


def _select_sparse_pivots(profile: _ChildTableProfile) -> BlockSettingsByName:
    """Return the pivots of high-cardinality columns, within the size that the data justifies."""
    if not profile.wide_categories:
        return {}
    child, histories = profile.child, profile.histories
    row_stats = ["count", "share"] if child.cutoffs is None else ["count", "share", "recency"]
    blocks: BlockSettingsByName = {}
    shapes = []
    for name in profile.wide_categories:
        level_count = profile.level_counts[name]
        if level_count <= _MAX_CATEGORY_LEVELS:
            windows = [*histories.time_windows, *histories.row_windows[-1:], "all"]
        else:
            windows = [*histories.median_windows, "all"]
        shapes.append(PivotShape(level_count, len(row_stats) * len(windows)))
        blocks[name] = {
            "kind": "pivot",
            "table": child.table.name,
            "min_rows": _MIN_PIVOT_ROWS,
            "column": name,
            "top": _MAX_SPARSE_PIVOT_LEVELS,
            "rows": row_stats,
            "windows": windows,
            "sparse": True,
        }
    top = histories.limit_pivot_levels(shapes, _MAX_SPARSE_PIVOT_LEVELS)
    if top < _MAX_SPARSE_PIVOT_LEVELS:
        child.rows.notes.append(
            f'Many rows share each entity of "{child.table.name}", so its automatic sparse pivots '
            f"have only the {top:,} most frequent values of each column."
        )
    return {name: settings | {"top": top} for name, settings in blocks.items()}


def _find_unique_columns(
    names: Iterable[str], used: Collection[str]
) -> dict[str, UnusedColumnReason]:
    used = set(used)
    return {name: _UNUSED_REASONS["label"] for name in names if name not in used}


def _select_column_settings(
    columns: Mapping[str, ArrowColumn], ids: Collection[str]
) -> dict[str, Any]:
    roles = {name: infer_column_role(name, values, ids) for name, values in columns.items()}
    categories = [
        name for name in _filter_by_role(roles, "category") if not is_text(columns[name].type)
    ]
    settings: dict[str, Any] = {
        "columns": [name for name, role in roles.items() if role != "label"]
    }
    if categories:
        settings["categories"] = categories
    return settings


def _select_series_blocks(
    columns: Mapping[str, ArrowColumn], ids: Collection[str]
) -> BlockSettingsByName:
    """Return a `row_stats` block for each series of numbered columns, such as `score_1`, ...

    Such columns often measure the same quantity.
    """
    series: dict[str, list[str]] = defaultdict(list)
    for name, values in columns.items():
        if infer_column_role(name, values, ids) == "measure":
            series[re.sub(r"\d+", "N", name.casefold())].append(name)
    return {
        f"across {stem}": {"kind": "row_stats", "columns": names, "stats": _SERIES_STATISTICS}
        for stem, names in series.items()
        if len(names) >= _MIN_SERIES_COLUMNS
    }


def _build_calendar_expressions(columns: Mapping[str, ArrowColumn]) -> dict[str, str]:
    """Return SQL for the month, weekday and hour of each temporal column, by feature name.

    Trees cannot learn weekly or daily seasonality from a number of days.
    """
    parts = {"month": "month", "weekday": "isodow", "hour": "hour"}
    return {
        f"{part} of {name}": f"{function}({quote_identifier(name)})"
        for name, values in columns.items()
        for part, function in parts.items()
        if is_temporal(values.type) and (part != "hour" or pa.types.is_timestamp(values.type))
    }


def _filter_by_role(roles: Mapping[str, ColumnRole], requested_role: ColumnRole) -> list[str]:
    return [name for name, role in roles.items() if role == requested_role]


def _quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
