"""Kernel ridge regression with metric learning."""

from dataclasses import replace
from itertools import islice
from typing import Any, Literal

import numpy as np
from pydantic import Field

from foldloom.dataset.matrix import Matrix
from foldloom.metrics.losses import compute_loss_and_gradient
from foldloom.models.base import Examples, Fitting, Model
from foldloom.models.kernel_solver import (
    MAX_METRIC_LEARNING_ROWS,
    KernelSolver,
    LinearProjection,
    compute_pairwise_distances,
)
from foldloom.models.lbfgs import Coefficients, convert_scores_to_predictions
from foldloom.models.preprocessing.design_matrix import DesignMatrixEncoder
from foldloom.spec.search import ParameterRange, make_choice_range, make_numeric_range
from foldloom.store.state import State
from foldloom.utils.arrays import Array

_MAX_ROUNDS = 5
_ROW_BATCH_SIZE = 512
_QUANTILE_COUNT = 256
_MAX_COMPARED_ROWS = 16  # for so few, comparing with every quantile beats a search in each column


class KernelRidge(Model):
    """The `kernel_ridge` model kind: a Laplace kernel over a learned linear projection."""

    rounds: int | None = Field(None, ge=1)  # if None, selected by early stopping
    bandwidth: float = Field(1.5, gt=0)  # in units of the RMS distance between rows
    penalty: float | None = Field(None, ge=0.001)  # if None, selected by leave-one-out error
    numbers: Literal["auto", "scaled", "ranked"] = "auto"  # auto: ranked for classification
    max_rows: int = Field(5000, ge=10, le=30_000)  # time grows with the cube of this

    def search_space(self) -> dict[str, ParameterRange]:
        return {
            "bandwidth": make_numeric_range(0.3, 10.0, log=True),
            "penalty": make_numeric_range(0.001, 10.0, log=True),
            "numbers": make_choice_range("scaled", "ranked"),
        }

    def needs_rounds(self) -> bool:
        return self.rounds is None

    def find_rounds(self, train: Examples, validation_set: Examples, fitting: Fitting) -> int:
        state, solver = self._prepare_solver(
            train, fitting, min(self.max_rows, MAX_METRIC_LEARNING_ROWS)
        )
        losses = []
        for projection in islice(solver.iterate_projections(), _MAX_ROUNDS):
            values = self.predict(validation_set.features, state | solver.solve(projection))
            losses.append(compute_loss_and_gradient(fitting.loss, validation_set.labels, values)[0])
            if len(losses) > 2 and losses[-1] > min(losses):
                break
        return int(np.argmin(losses)) + 1

    def fit(self, train: Examples, fitting: Fitting) -> State:
        rounds = self.rounds or self.ensure_rounds(train, fitting).rounds
        assert rounds is not None
        state, solver = self._prepare_solver(train, fitting, self.max_rows)
        projection = next(islice(solver.iterate_projections(), rounds - 1, None))
        return state | solver.solve(projection)

    def restore(self, state: State) -> Any:
        # In double precision, so that one row scores as it does in a batch.
        points = state["points"].astype(float)
        return state | {"points": points, "squared norms": np.square(points).sum(axis=1)}

    def predict(self, features: Matrix, restored: Any) -> Array:
        batch_scores = []
        projection = LinearProjection(restored["columns"], restored["stretch"].astype(float))
        for start in range(0, len(features), _ROW_BATCH_SIZE):
            batch = features.take(np.arange(start, min(start + _ROW_BATCH_SIZE, len(features))))
            points = projection.apply(_encode_features(batch, restored) - restored["centre"])
            distances = compute_pairwise_distances(
                points, restored["points"], restored.get("squared norms")
            )
            batch_scores.append(np.exp(-distances) @ restored["dual"])
        output_layer = Coefficients(restored["slopes"], restored["intercept"])
        return convert_scores_to_predictions(
            output_layer.compute_scores(np.concatenate(batch_scores))
        )

    def _prepare_solver(
        self, train: Examples, fitting: Fitting, max_rows: int
    ) -> tuple[State, KernelSolver]:
        """Return the encoder state and a solver for at most `max_rows` rows of `train`.

        The rows are shuffled, so that any prefix is a random sample.
        """
        rows = np.flatnonzero(train.labels.weights > 0)
        train = train.take(np.random.default_rng(fitting.seed).permutation(rows)[:max_rows])
        is_classification = train.labels.target.task != "regression"
        state: State = {}
        if self.numbers == "ranked" or (self.numbers == "auto" and is_classification):
            state["ranked"] = np.sort(train.features.dense[:_QUANTILE_COUNT], axis=0)
        state |= DesignMatrixEncoder.fit(
            _apply_quantile_transform(train.features, state), allow_sparse=False
        ).to_state()
        inputs = _encode_features(train.features, state)
        state["centre"] = inputs.mean(axis=0)
        return state, KernelSolver(
            inputs - state["centre"], train.labels, self.bandwidth, self.penalty
        )


def _encode_features(features: Matrix, state: State) -> Array:
    return np.asarray(
        DesignMatrixEncoder.from_state(state).transform(_apply_quantile_transform(features, state))
    )


def _apply_quantile_transform(features: Matrix, state: State) -> Matrix:
    """Replace each numeric value by the normal quantile of its rank in a training sample."""
    from scipy.special import ndtri

    if "ranked" not in state:
        return features
    quantiles = state["ranked"]  # sorted in each column, with NaN last
    counts = (~np.isnan(quantiles)).sum(axis=0)
    ranked = ndtri((_sum_ranks(features.dense, quantiles) + 1) / (2 * counts + 2))
    is_numeric = np.array([column.levels is None for column in features.columns], bool)
    dense = features.dense.copy(order="F")
    np.copyto(dense, ranked, where=is_numeric & ~np.isnan(dense))
    return replace(features, dense=dense)


def _sum_ranks(values: Array, quantiles: Array) -> Array:
    """Count the `quantiles` below each of `values` in its column twice, and the equal ones once."""
    if len(values) <= _MAX_COMPARED_ROWS:
        rows = values[:, None]
        return np.asarray((quantiles < rows).sum(axis=1) + (quantiles <= rows).sum(axis=1))
    ranks = np.empty(values.shape, np.int32, order="F")
    for index, (column, sample) in enumerate(zip(values.T, quantiles.T, strict=True)):
        ranks[:, index] = np.searchsorted(sample, column) + np.searchsorted(sample, column, "right")
    return ranks
