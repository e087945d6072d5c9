"""The `pairs` block: a search for ratios, differences and products of numeric features."""

from itertools import combinations
from typing import ClassVar

import numpy as np
from pydantic import Field

from foldloom.dataset.labels import Labels
from foldloom.dataset.matrix import Matrix
from foldloom.dataset.precision import to_model_input
from foldloom.dataset.splits.splitters import assign_group_folds
from foldloom.features.base import Block
from foldloom.features.context import Rows
from foldloom.models.base import Examples, Fitting
from foldloom.models.boosting.lightgbm import LightGBM
from foldloom.spec.base import NameTuple
from foldloom.store.state import State
from foldloom.utils.arrays import Array, compute_ranks, sample_row_indices

_OPERATIONS = {"/": np.divide, "-": np.subtract, "*": np.multiply}
_MAX_SAMPLE_ROWS = 25_000
_MAX_SAMPLE_CELLS = 3_000_000
_MIN_ENTITIES = 50
_ROWS_PER_BIN = 250
_MAX_BINS = 24
_SHORTLIST_SIZE = 40

_Pair = tuple[int, str, int]  # the left column index, a key of `_OPERATIONS`, the right one


class Pairs(Block):
    """Select the pairwise interactions that explain the residuals of a small booster.

    The booster's feature importances determine the candidates.
    """

    uses_labels: ClassVar[bool] = True
    needs_cross_fitting: ClassVar[bool] = False
    libraries: ClassVar[tuple[str, ...]] = ("lightgbm",)

    reads: NameTuple = Field(min_length=1)
    among: int = Field(20, ge=2, le=100)  # how many of the most important features to pair
    keep: int = Field(10, ge=1)
    min_z: float = Field(3.0, ge=0)  # the minimum z-score of a selected pair

    def fit(self, rows: Rows) -> State:
        """Return the selected pairs of dense columns of `rows.inputs`."""
        assert rows.inputs is not None and rows.labels is not None
        features = rows.inputs.select(range(len(rows.inputs.columns)))
        sample_size = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // max(len(features.columns), 1))
        sample = Examples(features, rows.labels).take(sample_row_indices(len(rows), sample_size))
        values = _stack_values(sample.features)
        numeric_indices = [
            index
            for index, column in enumerate(features.columns)
            if column.levels is None and len(np.unique(values[:1000, index])) > 10
        ]
        if len(numeric_indices) < 2 or len(np.unique(sample.labels.entity)) < _MIN_ENTITIES:
            return {"pairs": []}
        residuals, importances = _compute_booster_residuals(
            Examples(to_model_input(sample.features), sample.labels), rows.seed
        )
        top_indices = sorted(
            sorted(numeric_indices, key=lambda index: -importances[index])[: self.among]
        )
        ranges = {index: _compute_interdecile_range(values[:, index]) for index in top_indices}
        candidates = [
            (left, operator, right)
            for left, right in combinations(top_indices, 2)
            for operator in _OPERATIONS
            # If the scales differ greatly, the difference duplicates the larger feature.
            if operator != "-"
            or max(ranges[left], ranges[right]) <= 10 * min(ranges[left], ranges[right])
        ]
        return {"pairs": self._select_pairs(candidates, values, residuals)}

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return one feature of `rows` for each selected pair."""
        assert rows.inputs is not None
        names = rows.inputs.names
        get_values = rows.inputs.get_values
        pairs = {
            f"({names[left]}) {operator} ({names[right]})": _apply_operator(
                get_values(left), operator, get_values(right)
            )
            for left, operator, right in state["pairs"]
        }
        return Matrix.of(pairs, len(rows))

    def _select_pairs(
        self, candidates: list[_Pair], values: Array, residuals: Array
    ) -> list[_Pair]:
        """Select `candidates` greedily, each against the residuals that the earlier ones leave."""
        values = np.asfortranarray(values)
        binned = {
            (left, operator, right): _assign_quantile_bins(
                _apply_operator(values[:, left], operator, values[:, right])
            )
            for left, operator, right in candidates
        }
        selected: list[_Pair] = []
        while binned and len(selected) < self.keep:
            scores = {pair: _score_bins(bins, residuals) for pair, bins in binned.items()}
            best, *others = sorted(scores, key=lambda pair: -scores[pair][0])
            z_score, means = scores[best]
            if max(z_score, 0) < self.min_z:
                break
            selected.append(best)
            residuals = residuals - means[:, binned[best]]
            binned = {pair: binned[pair] for pair in others[:_SHORTLIST_SIZE]}
        return sorted(selected)


def _compute_booster_residuals(sample: Examples, seed: int) -> tuple[Array, Array]:
    """Return weighted out-of-fold residuals by outcome and row, and the feature importances."""
    labels = sample.labels
    if labels.target.task == "regression":  # ranks keep outliers from dominating
        labels = Labels.from_values(
            labels.target, compute_ranks(labels.values).astype(float), labels.weights
        )
    fitting = Fitting("squared" if labels.target.task == "regression" else "log", seed)
    parameters = {"num_leaves": 8, "max_bin": 31, "lambda_l2": 20, "feature_fraction": "auto"}
    model = LightGBM(rounds=60, learning_rate=0.12, categories="codes", **parameters)
    folds = assign_group_folds(sample.labels.entity, 2, seed)
    predicted = np.zeros((len(labels), labels.target.output_count))
    importances = np.zeros(len(sample.features.names))
    for fold in (0, 1):
        train = Examples(sample.features, labels).take(np.flatnonzero(folds != fold))
        fitted = model.restore(model.fit(train, fitting))
        predicted[folds == fold] = model.predict(
            sample.features.take(np.flatnonzero(folds == fold)), fitted
        )
        importances += model.get_feature_importances(fitted, len(importances))
    residuals = labels.get_outcomes() - predicted[:, labels.target.outcome_columns]
    residuals *= labels.weights[:, None]
    return np.ascontiguousarray((residuals - residuals.mean(axis=0)).T), importances


def _stack_values(features: Matrix) -> Array:
    """Return the dense columns as one array, which is float64 if any of them is."""
    if not features.float64:
        return features.dense
    return np.column_stack([features.get_values(index) for index in range(len(features.columns))])


def _apply_operator(left: Array, operator: str, right: Array) -> Array:
    with np.errstate(all="ignore"):
        combined = _OPERATIONS[operator](left, right)
    return np.where(np.isfinite(combined), combined, np.nan)


def _compute_interdecile_range(values: Array) -> float:
    low, high = np.nanquantile(values[:1000], [0.1, 0.9])
    return float(high - low)


def _assign_quantile_bins(values: Array) -> Array:
    """Assign `values` to bins of about equal frequency. Missing values get the last bin."""
    bin_count = int(np.clip(len(values) // _ROWS_PER_BIN, 4, _MAX_BINS))
    sample = np.sort(values[:: max(1, len(values) // 2000)])
    present_count = np.count_nonzero(~np.isnan(sample))
    bins = np.zeros(len(values), np.uint8)
    for edge in sample[np.arange(1, bin_count) * present_count // bin_count]:
        bins += values > edge
    bins[np.isnan(values)] = bin_count
    return bins


def _score_bins(bins: Array, residuals: Array) -> tuple[float, Array]:
    """Return the z-score of a chi-squared test of the mean residual by bin, and those means."""
    sizes = np.bincount(bins)
    sums = np.array([np.bincount(bins, row) for row in residuals])
    # The variance is estimated per bin, because a probability's residuals are heteroscedastic.
    squares = np.array([np.bincount(bins, row * row) for row in residuals])
    mean_square = squares.sum(axis=1, keepdims=True) / len(bins) + 1e-300
    chi_squared = float((sums**2 / (squares + 10 * mean_square)).sum())
    degrees_of_freedom = len(residuals) * max(1, int(np.count_nonzero(sizes)) - 1)
    variance = 2 / (9 * degrees_of_freedom)  # the Wilson-Hilferty normal approximation
    z_score = ((chi_squared / degrees_of_freedom) ** (1 / 3) - 1 + variance) / variance**0.5
    return z_score, sums / np.maximum(sizes, 1)
