"""Statistics of the labels within each level of a category."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from foldloom.features.as_of import EarlierRows
from foldloom.utils.arrays import Array

LabelStatistic = Literal["mean", "min", "max", "std", "share_mean", "woe"]


class LevelStats:
    """Compute smoothed statistics of `outcomes` by level, for any number of categorical columns.

    A result has one row for each statistic and outcome. Except in `min` and `max`, the prior (the
    statistic over all rows) has the weight of `smoothing` additional rows in each level.
    """

    def __init__(
        self, outcomes: Array, weights: Array, stats: Sequence[LabelStatistic], smoothing: float
    ) -> None:
        self.outcomes = np.ascontiguousarray(outcomes.T, float)
        self.weights = weights
        self.stats = stats
        self.smoothing = smoothing

    def compute_by_level(self, level_indices: Array, level_count: int) -> Array:
        """Return one column for each of `level_count` levels, given each row's level index."""
        extremes = {
            stat: self._compute_extremes(level_indices, level_count, stat)
            for stat in self.stats
            if stat in ("min", "max")
        }
        results = (
            self._compute_smoothed_stats(self._sum_terms(level_indices, level_count), self._totals)
            | extremes
        )
        return np.concatenate([results[stat] for stat in self.stats])

    def compute_leave_one_out(self, level_indices: Array, entities: Array) -> Array:
        """Return one column for each row, from the rows of its level in other `entities`."""
        entity_level_sums = entity_sums = self._terms
        distinct_entities, entities = np.unique(entities, return_inverse=True)
        if len(distinct_entities) < len(entities):
            pairs = np.unique(
                level_indices * np.int64(len(distinct_entities)) + entities, return_inverse=True
            )[1]
            entity_level_sums = self._sum_terms(pairs, 0)[..., pairs]
            entity_sums = self._sum_terms(entities, 0)[..., entities]
        level_sums = self._sum_terms(level_indices, 0)[..., level_indices] - entity_level_sums
        results = self._compute_smoothed_stats(level_sums, self._totals - entity_sums)
        return np.concatenate([results[stat] for stat in self.stats])

    def sum_earlier_rows(self, earlier: EarlierRows) -> Array:
        """Sum `_terms` over the `earlier` rows, by power, outcome and query."""
        terms = self._terms.reshape(-1, len(self.weights))
        return earlier.aggregate(terms.T, "sum").T.reshape(*self._terms.shape[:2], -1)

    def compute_as_of(self, earlier_in_level: EarlierRows, overall_sums: Array) -> Array:
        """Return one column for each query, from the rows in `earlier_in_level`.

        `overall_sums` is the result of `sum_earlier_rows` over all levels.
        """
        with np.errstate(invalid="ignore"):  # 0 / 0 where no label is known yet
            results = self._compute_smoothed_stats(
                self.sum_earlier_rows(earlier_in_level), overall_sums
            )
        for stat in self.stats:
            if stat in ("min", "max"):
                results[stat] = earlier_in_level.aggregate(self.outcomes.T, stat).T
        return np.concatenate([results[stat] for stat in self.stats])

    @cached_property
    def _terms(self) -> Array:
        """Return the weighted powers of the outcomes, from the 0th, by power, outcome and row."""
        powers = range(3 if "std" in self.stats else 2)
        return np.array([self.weights * self.outcomes**power for power in powers])

    @cached_property
    def _totals(self) -> Array:
        return np.asarray(self._terms.sum(axis=2, keepdims=True))

    def _sum_terms(self, level_indices: Array, level_count: int) -> Array:
        return np.array(
            [[np.bincount(level_indices, row, level_count) for row in term] for term in self._terms]
        )

    def _compute_extremes(
        self, level_indices: Array, level_count: int, stat: LabelStatistic
    ) -> Array:
        reduction, initial = (np.minimum, np.inf) if stat == "min" else (np.maximum, -np.inf)
        extremes = np.full((len(self.outcomes), level_count), initial)
        for row, values in zip(extremes, self.outcomes, strict=True):
            reduction.at(row, level_indices, values)
        return np.where(extremes == initial, np.nan, extremes)

    def _compute_smoothed_stats(
        self, level_sums: Array, overall_sums: Array
    ) -> dict[LabelStatistic, Array]:
        weight = level_sums[0] + self.smoothing
        prior = overall_sums[1] / overall_sums[0]
        mean = (level_sums[1] + self.smoothing * prior) / weight
        results: dict[LabelStatistic, Array] = {
            "mean": mean,
            "share_mean": level_sums[0] / overall_sums[0] * mean,
        }
        if "std" in self.stats:
            squares = (level_sums[2] + self.smoothing * overall_sums[2] / overall_sums[0]) / weight
            results["std"] = np.sqrt(np.maximum(squares - mean**2, 0))
        if "woe" in self.stats:
            with np.errstate(divide="ignore", invalid="ignore"):  # a split may lack a class
                results["woe"] = np.log(mean / (1 - mean)) - np.log(prior / (1 - prior))
        return results
