"""The `sequence` block: position, lag, lead and rolling-mean features within a group."""

from functools import partial
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, Field, PositiveInt

from foldloom.dataset.matrix import Matrix
from foldloom.features.base import Expressions
from foldloom.features.categorical import format_group_name
from foldloom.features.context import Rows
from foldloom.features.sequence_base import SequenceBlock
from foldloom.spec.base import as_list
from foldloom.store.state import State
from foldloom.utils.arrays import Array


class Sequence(SequenceBlock):
    """Compute each row's position in its group, and compare its `values` with its neighbours'."""

    values: Expressions = {}
    windows: Annotated[tuple[PositiveInt, ...], BeforeValidator(as_list)] = (9,)
    neighbours: int = Field(0, ge=0, le=100)  # also the values of this many rows on each side

    def fit(self, rows: Rows) -> State:
        """Return the reference rows: the unshifted training rows and the test rows."""
        return {
            "known": self.build_reference_table(rows.drop_shifted(), list(self.values.values()))
        }

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return the positions of `rows`, their deviations from rolling means, and lags."""
        sorted_rows = self.sort_with_reference_rows(
            rows, state["known"], list(self.values.values())
        )
        query_indices = sorted_rows.query_indices[sorted_rows.query_indices >= 0]
        # `start`, `end` and `lag_origins` are indices into `neighbour_indices`.
        neighbour_indices = sorted_rows.neighbour_indices
        start = np.searchsorted(
            sorted_rows.group_codes[neighbour_indices],
            sorted_rows.group_codes[query_indices],
            "left",
        )
        end = np.searchsorted(
            sorted_rows.group_codes[neighbour_indices],
            sorted_rows.group_codes[query_indices],
            "right",
        )
        if self.look_ahead:
            lag_origins = query_indices
        else:  # rows at the same instant are not earlier, so lags start before all of them
            lag_origins = sorted_rows.count_preceding_rows(
                query_indices,
                sorted_rows.order_values[query_indices],
                neighbour_indices,
                sorted_rows.order_values[neighbour_indices],
            )
        group_name = format_group_name(self.group)
        features = {f"position in {group_name}": lag_origins - start + 1.0}
        if self.look_ahead:
            midpoints = sorted_rows.ranks_in_group[query_indices] + 0.5
            features[f"relative position in {group_name}"] = (
                midpoints / sorted_rows.group_sizes[query_indices]
            )
        for index, name in enumerate(self.values):
            values = sorted_rows.table[f"value {index}"].to_numpy()
            get_neighbours = partial(
                _get_neighbours, np.append(values[neighbour_indices], np.nan), start, end
            )
            for window in self.windows:
                first_offset = -(window // 2) if self.look_ahead else -window
                window_values = [
                    get_neighbours(lag_origins + offset)
                    for offset in range(first_offset, first_offset + window)
                ]
                present_counts = np.sum(~np.isnan(window_values), axis=0)
                mean = np.nansum(window_values, axis=0) / np.where(
                    present_counts, present_counts, np.nan
                )
                features[f"{name} minus its mean over {window} in {group_name}"] = (
                    values[query_indices] - mean
                )
            for offset in range(1, self.neighbours + 1):
                features[f"{name} {offset} before in {group_name}"] = get_neighbours(
                    lag_origins - offset
                )
                if self.look_ahead:
                    features[f"{name} {offset} after in {group_name}"] = get_neighbours(
                        query_indices + offset
                    )
        return Matrix.of(
            {name: sorted_rows.scatter_to_query_rows(values) for name, values in features.items()},
            len(rows),
        )


def _get_neighbours(values: Array, start: Array, end: Array, indices: Array) -> Array:
    """Return `values[indices]`, or its last entry, NaN, where an index is not in [start, end)."""
    return np.asarray(values[np.where((indices >= start) & (indices < end), indices, -1)])
