"""The `target` block: target encoding, smoothed toward the prior."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, FiniteFloat, model_validator

from foldloom.dataset.labels import Labels
from foldloom.dataset.matrix import Column, Matrix, as_float32, check_dense_size
from foldloom.dataset.splits.splitters import Split
from foldloom.errors import SpecError, annotate_errors
from foldloom.features.as_of import EarlierRows, get_last_unavailable_times
from foldloom.features.categorical import (
    CategoryBlock,
    encode_level_indices,
    evaluate_column_group,
    fit_level_indices,
    format_group_name,
)
from foldloom.features.context import Rows
from foldloom.features.supervised.level_stats import LabelStatistic, LevelStats
from foldloom.models.preprocessing.target_transform import TargetTransformFunction, TransformName
from foldloom.spec.base import as_list, make_validation_error
from foldloom.store.state import State
from foldloom.utils.arrays import Array

_LABEL_TIMES_KEY = "label times"  # in the state if labels become available at different times


class TargetEncoding(CategoryBlock):
    """Encode each category by `stats` of its labels, cross-fitted or point-in-time."""

    uses_labels: ClassVar[bool] = True

    stats: Annotated[tuple[LabelStatistic, ...], BeforeValidator(as_list)] = Field(
        ("mean",), min_length=1
    )
    target: TransformName = "none"  # statistics of the label on that scale
    shift: FiniteFloat = 0.0
    smoothing: float = Field(10.0, gt=0)  # the prior counts as this many rows
    # Trees can recover a row's label from leave-one-out values, so that is not the default.
    method: Literal["cross_fit", "leave_one_out"] = "cross_fit"

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        if len(set(self.stats)) < len(self.stats):
            raise make_validation_error("a statistic is listed twice.", "stats")
        if self.method == "leave_one_out" and {"min", "max"} & set(self.stats):
            message = 'with "leave_one_out", "min" and "max" would leak the extreme label.'
            raise make_validation_error(message, "stats")
        if self.shift and self.target == "none":
            raise make_validation_error('"shift" needs "target: log" or "target: root".', "shift")
        return self

    def fit(self, rows: Rows) -> State:
        """Return each group's statistics by level, and the labels if they have times."""
        groups = self.select_column_groups(rows)
        if rows.labels is not None and rows.labels.available_at is not None:
            rows = rows.drop_shifted()
        assert rows.labels is not None
        if groups:
            self._validate_labels(rows.labels, groups[0][0])
        name_prefix = "" if self.target == "none" else f"{self.target} "
        state: State = {
            "groups": groups,
            "levels": [],
            "outcomes": [name_prefix + name for name in rows.labels.target.outcome_names],
        }
        stats = self._build_level_stats(rows.labels)
        for index, group in enumerate(groups):
            levels, level_indices = fit_level_indices(evaluate_column_group(rows, group))
            state["levels"].append(levels)
            state[f"table {index}"] = as_float32(
                stats.compute_by_level(level_indices, len(levels) + 2)
            )
            if rows.labels.available_at is not None:
                state[f"label slots {index}"] = level_indices
        if rows.labels.available_at is not None:
            state[_LABEL_TIMES_KEY] = get_last_unavailable_times(rows.labels.available_at)
            state |= {"label outcomes": stats.outcomes.T, "label weights": stats.weights}
        return state

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Encode `rows` from the labels that are available at their cutoffs."""
        return self.transform_as_of(rows, state, rows.get_cutoff_values())

    def can_transform_as_of(self, state: State) -> bool:
        """Return whether `state` has the times at which the labels became available."""
        return _LABEL_TIMES_KEY in state

    def transform_as_of(self, rows: Rows, state: State, cutoffs: Array) -> Matrix:
        """Encode each of `rows` from the labels available at its entry of `cutoffs`."""
        features, by_group = self._allocate_features(state, len(rows))
        row_slots = [_encode_group_levels(rows, state, index) for index in range(len(by_group))]
        for index, encoded in enumerate(by_group):
            encoded[:] = state[f"table {index}"].take(row_slots[index], axis=1)
        # The tables use all labels, so rows with a cutoff before the last label are recomputed.
        times = state.get(_LABEL_TIMES_KEY, np.empty(0))
        early_indices = np.flatnonzero(cutoffs <= times.max(initial=-np.inf))
        if not len(early_indices) or not len(by_group):
            return features
        stats = LevelStats(
            state["label outcomes"], state["label weights"], self.stats, self.smoothing
        )
        overall_sums = stats.sum_earlier_rows(
            EarlierRows.find(
                np.zeros(len(times), int),
                times,
                np.zeros_like(early_indices),
                cutoffs[early_indices],
            )
        )
        for index, encoded in enumerate(by_group):
            earlier = EarlierRows.find(
                state[f"label slots {index}"],
                times,
                row_slots[index][early_indices],
                cutoffs[early_indices],
            )
            encoded[:, early_indices] = as_float32(stats.compute_as_of(earlier, overall_sums))
        return features

    def fit_transform(self, rows: Rows) -> tuple[State, Matrix]:
        """Encode the training `rows` point-in-time if they have times, or else by `method`."""
        assert rows.labels is not None
        if rows.labels.cutoff is not None:
            if self.method == "leave_one_out" and rows.cutoffs is not None:
                raise SpecError(
                    '"leave_one_out" would use labels from after a row\'s cutoff. Use "cross_fit".',
                    token="leave_one_out",
                )
            state = self.fit(rows)
            return state, self.transform_as_of(rows, state, rows.labels.cutoff)
        if self.method == "cross_fit":
            return super().fit_transform(rows)
        state = self.fit(rows)
        stats = self._build_level_stats(rows.labels)
        features, by_group = self._allocate_features(state, len(rows))
        for index, encoded in enumerate(by_group):
            row_slots = _encode_group_levels(rows, state, index)
            encoded[:] = as_float32(stats.compute_leave_one_out(row_slots, rows.labels.entity))
        return state, features

    def cross_fit(
        self, train_rows: Rows, query_rows: Rows, splits: Sequence[Split], state: State
    ) -> Matrix:
        """Return the same as `Block.cross_fit`, but encode each group once for all `splits`."""
        assert train_rows.labels is not None
        split_stats = [
            (split, self._build_level_stats(train_rows.labels.take(split.train)))
            for split in splits
            if len(split.train) > 1
        ]
        features, by_group = self._allocate_features(state, len(query_rows))
        for index, encoded in enumerate(by_group):
            train_slots = _encode_group_levels(train_rows, state, index)
            query_slots = (
                train_slots
                if query_rows is train_rows
                else _encode_group_levels(query_rows, state, index)
            )
            for split, stats in split_stats:
                table = stats.compute_by_level(
                    train_slots[split.train], len(state["levels"][index]) + 2
                )
                for column, by_level in zip(encoded, as_float32(table), strict=True):
                    column[split.validation] = by_level[query_slots[split.validation]]
        return features

    @property
    def _target_transform(self) -> TargetTransformFunction:
        return TargetTransformFunction(self.target, self.shift)

    def _build_level_stats(self, labels: Labels) -> LevelStats:
        values = self._target_transform.apply(labels.get_outcomes())
        return LevelStats(values, labels.weights, self.stats, self.smoothing)

    def _validate_labels(self, labels: Labels, column: str) -> None:
        task = labels.target.task
        lowest = float(labels.values.min())
        with annotate_errors(f'encoding "{column}": ', token=column):
            self._target_transform.check_labels(task, lowest)
            if "woe" in self.stats and task == "regression":
                raise SpecError(f'"woe" needs classes, not a numeric target such as {lowest:g}.')

    def _allocate_features(self, state: State, row_count: int) -> tuple[Matrix, Array]:
        """Return a matrix of NaN, and a writable view of it by group, feature and row."""
        columns = [
            Column(f"{stat} {outcome} by {format_group_name(group)}")
            for group in state["groups"]
            for stat in self.stats
            for outcome in state["outcomes"]
        ]
        check_dense_size(row_count, len(columns))
        shape = (len(state["groups"]), len(self.stats) * len(state["outcomes"]), row_count)
        by_group = np.full(shape, np.nan, np.float32)
        return Matrix(by_group.reshape(len(columns), row_count).T, columns), by_group


def _encode_group_levels(rows: Rows, state: State, index: int) -> Array:
    return encode_level_indices(
        evaluate_column_group(rows, state["groups"][index]), state["levels"][index]
    )
