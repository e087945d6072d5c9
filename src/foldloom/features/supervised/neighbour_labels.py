"""The `neighbour_labels` block: the labels of a row's neighbours in its group's sequence."""

from typing import Annotated, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator, Field, PositiveFloat

from foldloom.dataset.matrix import Matrix
from foldloom.dataset.splits.splitters import make_cross_fitting_splits
from foldloom.errors import DataError
from foldloom.features.categorical import format_group_name
from foldloom.features.context import Rows
from foldloom.features.sequence_base import SequenceBlock, SortedRows
from foldloom.spec.base import as_list
from foldloom.store.state import State
from foldloom.tables.join_keys import match_row_indices
from foldloom.utils.arrays import Array

_MAX_NEIGHBOURS = 40  # the labelled rows on each side that enter a weighted mean


class NeighbourLabels(SequenceBlock):
    """Return the nearest available labels in the row's `group`, and distance-weighted means."""

    uses_labels: ClassVar[bool] = True
    needs_cross_fitting: ClassVar[bool] = False  # it skips a row's label and unavailable labels

    neighbours: int = Field(1, ge=0, le=_MAX_NEIGHBOURS)
    # Each scale gives a mean of the other rows' labels, weighted by exp(-distance in rows / scale).
    scales: Annotated[tuple[PositiveFloat, ...], BeforeValidator(as_list)] = ()

    def fit(self, rows: Rows) -> State:
        """Return the reference rows, and the labels of the unshifted training `rows`."""
        rows = rows.drop_shifted()
        labels = rows.labels
        assert labels is not None
        state: State = {
            "known": self.build_reference_table(rows),
            "labelled": pa.table({"key": self.build_sequence_table(rows)["key"]}),
            "labels": labels.values.astype(float),
            "outcomes": labels.get_outcomes(),
            "weights": labels.weights,
            "names": labels.target.outcome_names,
        }
        if rows.cutoffs is not None:
            if labels.available_at is None:
                raise DataError("with one cutoff for all rows, no row has an earlier label.")
            state["settled"] = _make_availability_monotonic(
                rows.cutoffs.values, labels.available_at
            )
            state["skips simultaneous rows"] = True
        return state

    def fit_transform(self, rows: Rows) -> tuple[State, Matrix]:
        """Fit and transform `rows`, refitting by split if entities or times require it."""
        labels = rows.labels
        assert labels is not None
        has_repeated_entities = len(np.unique(labels.entity)) < len(labels)
        if rows.cutoffs is not None or (labels.cutoff is None and not has_repeated_entities):
            return super().fit_transform(rows)
        # Skipping a row's label would still leak the labels of its entity or of later rows.
        state = self.fit(rows)
        splits = make_cross_fitting_splits(labels, self.cross_fitting_folds, rows.seed)
        return state, self.refit_by_split(rows, rows.drop_labels(), splits, state)

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return the neighbours' labels, their distances and the weighted means for `rows`."""
        sorted_rows = self.sort_with_reference_rows(rows, state["known"])
        query_indices = sorted_rows.query_indices[sorted_rows.query_indices >= 0]
        label_indices = match_row_indices([sorted_rows.table["key"]], [state["labelled"]["key"]])
        labelled_indices = np.flatnonzero(label_indices >= 0)
        if "settled" in state:
            earlier_counts = sorted_rows.count_preceding_rows(
                query_indices,
                sorted_rows.order_values[query_indices],
                labelled_indices,
                state["settled"][label_indices[labelled_indices]],
                inclusive=True,
            )
        else:
            earlier_counts = np.searchsorted(labelled_indices, query_indices)
        origins = query_indices
        if state.get("skips simultaneous rows"):  # rows at the same cutoff add no distance
            origins = sorted_rows.count_preceding_rows(
                query_indices,
                sorted_rows.order_values[query_indices],
                np.arange(len(sorted_rows.order_values)),
                sorted_rows.order_values,
            )
        sides = {"before": (earlier_counts - 1, -1)}
        if self.look_ahead:
            sides["after"] = (np.searchsorted(labelled_indices, query_indices, "right"), 1)
        group_name = format_group_name(self.group)
        features = {}
        sums = np.zeros((len(self.scales), len(query_indices), len(state["names"]) + 1))
        weighted_outcomes = (
            np.column_stack([state["outcomes"], np.ones(len(state["weights"]))])
            * state["weights"][:, None]
        )
        for side, (nearest, direction) in sides.items():
            for step in range(_MAX_NEIGHBOURS if self.scales else self.neighbours):
                neighbours, distance = _find_labelled_neighbours(
                    sorted_rows, origins, labelled_indices, nearest + direction * step
                )
                if step < self.neighbours:
                    label = np.where(
                        np.isinf(distance), np.nan, state["labels"][label_indices[neighbours]]
                    )
                    features[f"label {step + 1} {side} in {group_name}"] = label
                    features[f"rows to label {step + 1} {side} in {group_name}"] = np.where(
                        np.isinf(distance), np.nan, distance
                    )
                for total, scale in zip(sums, self.scales, strict=True):
                    total += (
                        np.exp((1 - distance) / scale)[:, None]
                        * weighted_outcomes[label_indices[neighbours]]
                    )
        for total, scale in zip(sums, self.scales, strict=True):
            means = total[:, :-1] / np.where(total[:, -1:] > 0, total[:, -1:], np.nan)
            for name, mean in zip(state["names"], means.T, strict=True):
                features[f"mean {name} within {scale:g} rows in {group_name}"] = mean
        return Matrix.of(
            {name: sorted_rows.scatter_to_query_rows(values) for name, values in features.items()},
            len(rows),
        )


def _make_availability_monotonic(cutoffs: Array, available_at: Array) -> Array:
    """Delay each of `available_at` to at least that of earlier `cutoffs`, for binary search.

    A calendar horizon can reverse two labels, at the end of a month or when daylight saving time
    ends.
    """
    order = np.argsort(cutoffs, kind="stable")
    delayed = np.empty_like(available_at)
    delayed[order] = np.maximum.accumulate(available_at[order])
    return delayed


def _find_labelled_neighbours(
    sorted_rows: SortedRows, origins: Array, labelled_indices: Array, labelled_ranks: Array
) -> tuple[Array, Array]:
    """Return the rows `labelled_indices[labelled_ranks]` and their distances from `origins`.

    The distance is infinite if the rank is out of range or the row is in another group.
    """
    exists = (labelled_ranks >= 0) & (labelled_ranks < len(labelled_indices))
    neighbours = np.append(labelled_indices, 0)[np.where(exists, labelled_ranks, -1)]
    distance = np.abs(
        sorted_rows.preceding_neighbour_counts[neighbours]
        - sorted_rows.preceding_neighbour_counts[origins]
    )
    return neighbours, np.where(
        exists & (sorted_rows.group_codes[neighbours] == sorted_rows.group_codes[origins]),
        distance,
        np.inf,
    )
