"""Computes the statistics of child rows by name, in the windows of the point-in-time engine."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from foldloom.utils.arrays import Array

if TYPE_CHECKING:
    from foldloom.tables.windows.event_windows import EventWindows

ChildRowStatistic = Literal["count", "recency", "history", "mean_gap"]
ValueStatistic = Literal[
    "count", "sum", "mean", "min", "max", "std", "median", "first", "last", "trend",
    "decayed_mean", "distinct", "mode",
]  # fmt: skip
SummaryStatistic = Literal["sum", "mean", "min", "max", "std"]

# These are 0 for a main row without child rows. Every other statistic is missing there.
ZERO_WHEN_EMPTY_STATISTICS = frozenset({"count", "sum", "distinct", "share", "any"})
CUTOFF_DEPENDENT_STATISTICS = frozenset({"recency", "history", "decayed_mean"})
TIME_DEPENDENT_STATISTICS = frozenset({"mean_gap", "trend"})
ORDER_DEPENDENT_STATISTICS = frozenset({"first", "last", "mode"})
AGE_STATISTICS = frozenset({"recency", "history"})


def compute_time_statistics(
    windows: "EventWindows", statistics: Collection[str], wall_clock: Array, unit: float
) -> dict[str, Array]:
    """Return "mean_gap", and the time of the event whose age is "recency" or "history".

    `wall_clock` has the local time of each event, and `unit` is the length of a day in it.
    """
    times = windows.aggregate(wall_clock, ["min", "max", "count"])
    results = {"recency": times["max"], "history": times["min"]}
    if "mean_gap" in statistics:
        gap_counts = np.where(times["count"] > 1, times["count"] - 1, np.nan)
        results["mean_gap"] = (times["max"] / unit - times["min"] / unit) / gap_counts
    return results


def compute_ages(cutoff_wall_clock: Array, wall_clock: Array, unit: float) -> Array:
    """Return the time from the local times `wall_clock` to `cutoff_wall_clock`, in `unit`."""
    # Local times run backwards when daylight saving time ends.
    return np.asarray(np.maximum(cutoff_wall_clock - wall_clock, 0) / unit)


def compute_code_statistics(
    windows: "EventWindows", statistics: Sequence[str], codes: Array
) -> dict[str, Array]:
    """Return `statistics` of the non-negative `codes`: count, first, last, distinct or mode."""
    results = {}
    if summarized := [name for name in statistics if name not in ("distinct", "mode")]:
        results = windows.aggregate(np.where(codes < 0, np.nan, codes), summarized)
    if "distinct" in statistics:
        results["distinct"] = windows.count_distinct(codes)
    if "mode" in statistics:
        results["mode"] = windows.find_modes(codes)
    return results


def fill_empty_windows(statistic: str, values: Array) -> Array:
    """Return `values` of `statistic`, with 0 in place of NaN if that is its value without rows."""
    if statistic not in ZERO_WHEN_EMPTY_STATISTICS:
        return values
    return np.where(np.isnan(values), 0, values)


def format_window_suffix(window: str, where: str | None = None) -> str:
    """Return the suffix of a feature name that states its `where` filter and its `window`."""
    return (f" where {where}" if where else "") + ("" if window == "all" else f" last {window}")
