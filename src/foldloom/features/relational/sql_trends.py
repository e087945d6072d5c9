"""Reproduces the rounding errors of the trends that models of format 4 were trained on.

Short windows often have equal trends. Where most were equal, such a model scaled up their
rounding errors, so its predictions depend on them.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from foldloom.tables.database import connect_duckdb
from foldloom.utils.arrays import Array

if TYPE_CHECKING:
    from foldloom.tables.windows.event_windows import EventWindows

_MAX_EVENTS = 16


def restore_sql_trends(
    trends: Array, windows: "EventWindows", values: Array, days: Array, file_rows: Array
) -> None:
    """Replace the `trends` of short `windows` with DuckDB's, over the events in file order."""
    for window_trends, lower in zip(trends, windows.lower, strict=True):
        is_short = (windows.upper - lower <= _MAX_EVENTS) & ~np.isnan(window_trends)
        short_lower = np.where(is_short, lower, windows.upper)[np.newaxis]
        queries, positions = replace(windows, lower=short_lower).list_events()
        pairs = pa.table({"i": queries, "v": values[positions], "day": days[positions]})
        pairs = pairs.take(np.argsort(file_rows[positions], kind="stable"))
        with connect_duckdb(pairs=pairs) as connection:
            query = "SELECT i, regr_slope(v, day) FROM pairs WHERE abs(v) < 1e100 GROUP BY i"
            indices, slopes = connection.sql(query).to_arrow_table().columns
        window_trends[indices.to_numpy()] = slopes.to_numpy()
