"""Point-in-time statistics: each main row uses only the rows before its cutoff."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldloom.utils.arrays import Array

_MIN_CHECKPOINT_ROWS = 20


@dataclass(frozen=True)
class EarlierRows:
    """Index, for each query, the pool rows of the same group with a strictly earlier time."""

    order: Array  # indexes of the pool's rows in the queried groups, by group and then time
    group_starts: Array  # for each entry of `order`, the index in `order` of its group's first
    counts: Array  # for each query, how many rows are earlier
    ends: Array  # for each query, the index in `order` after the last of those rows

    @classmethod
    def find(
        cls, pool_groups: Array, pool_times: Array, query_groups: Array, query_times: Array
    ) -> "EarlierRows":
        """Sort the pool by group and time, and locate each query in it.

        `pool_groups` and `query_groups` are non-negative integer codes.
        """
        relevant = np.flatnonzero(np.isin(pool_groups, query_groups))
        times, ranks = np.unique(pool_times[relevant], return_inverse=True)
        stride = np.int64(len(times) + 1)
        keys = pool_groups[relevant] * stride + ranks
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        query_keys = query_groups * stride
        ends = np.searchsorted(keys, query_keys + np.searchsorted(times, query_times))
        group_starts = np.searchsorted(keys, keys - keys % stride)
        return cls(relevant[order], group_starts, ends - np.searchsorted(keys, query_keys), ends)

    def aggregate(self, values: Array, stat: str) -> Array:
        """Compute `stat`, a pandas window method, of each column of the pool's `values`.

        The result has one row for each query. NaN is skipped. Without values, `sum` and `count`
        are 0 and the others are NaN. Each group is accumulated separately, so not even rounding
        depends on later rows or on other queries.
        """
        import pandas as pd

        is_additive = stat in ("sum", "count")
        result = np.full((len(self.counts), values.shape[1]), 0.0 if is_additive else np.nan)
        has_rows = self.counts > 0
        if has_rows.any():
            windows = pd.DataFrame(values[self.order]).rolling(
                _build_indexer(self.group_starts), min_periods=0 if is_additive else 1
            )
            result[has_rows] = getattr(windows, stat)().to_numpy()[self.ends[has_rows] - 1]
        return result


def select_checkpoints(times: Array, growth: float) -> Array:
    """Choose the times after which a model is refitted on all rows up to that time.

    Each checkpoint has at least `growth` times the rows of the previous one. That bounds the total
    cost by a geometric series, and no checkpoint depends on a later row.
    """
    sorted_times = np.sort(times)
    checkpoints = []
    row_count = _MIN_CHECKPOINT_ROWS
    while row_count <= len(sorted_times):
        checkpoints.append(sorted_times[row_count - 1])
        row_count = int(np.ceil(growth * np.searchsorted(sorted_times, checkpoints[-1], "right")))
    return np.array(checkpoints, float)


def find_checkpoints(checkpoints: Array, cutoffs: Array) -> Array:
    """Return the index of the last checkpoint strictly before each cutoff, or -1."""
    return np.searchsorted(checkpoints, cutoffs) - 1


def get_last_unavailable_times(available_at: Array) -> Array:
    """Return the last instant at which each label was unknown, for a strict comparison."""
    return np.asarray(np.nextafter(available_at, -np.inf))


def _build_indexer(group_starts: Array) -> Any:
    """Build a pandas indexer whose window runs from the start of a row's group to that row."""
    from pandas.api.indexers import BaseIndexer

    class GroupPrefixIndexer(BaseIndexer):
        def get_window_bounds(
            self,
            num_values: int = 0,
            min_periods: int | None = None,
            center: bool | None = None,
            closed: str | None = None,
            step: int | None = None,
        ) -> tuple[Array, Array]:
            return group_starts.astype(np.int64), np.arange(1, num_values + 1, dtype=np.int64)

    return GroupPrefixIndexer()
