"""The solver of Laplace kernel ridge regression, with metric learning.

It follows the recursive feature machine (Radhakrishnan et al., Science 2024): each round projects
the inputs by the square root of the previous fit's average gradient outer product.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.models.lbfgs import Coefficients, fit_linear_lbfgs
from foldloom.models.preprocessing.target_scaler import TargetScaler
from foldloom.store.state import State
from foldloom.utils.arrays import Array

MAX_METRIC_LEARNING_ROWS = 2500
_MAX_PENALTY_SEARCH_ROWS = 700
_ROW_BATCH_SIZE = 256
_PENALTIES = 10 ** np.arange(-3, 1.6, 0.5)
_MAX_COLUMNS = 300  # retained after the first fit; the eigendecomposition is cubic in this


@dataclass(frozen=True)
class LinearProjection:
    """A column selection followed by a diagonal or full linear map."""

    column_indices: Array
    factors: Array  # one scale per selected column, or a projection matrix

    def apply(self, inputs: Array) -> Array:
        """Return the projection of the rows of `inputs`."""
        return _apply_factors(inputs[:, self.column_indices], self.factors)


class KernelSolver:
    """Fits `labels` on centred `inputs`. If `penalty` is None, leave-one-out error selects it.

    `bandwidth` is in units of the root mean square distance between rows.
    """

    def __init__(
        self, inputs: Array, labels: Labels, bandwidth: float, penalty: float | None
    ) -> None:
        self._inputs = inputs
        self._labels = labels
        self._bandwidth = bandwidth
        self._scaler = TargetScaler.from_labels(labels)
        outcomes = labels.get_outcomes()
        self._mean = np.average(outcomes, axis=0, weights=labels.weights)
        self._targets = ((outcomes - self._mean) / self._scaler.spread).astype(np.float32)
        width = inputs.shape[1]
        self._isotropic_projection = self._scale_to_bandwidth(
            LinearProjection(np.arange(width), np.ones(width))
        )
        # A row's ridge penalty is inversely proportional to its weight.
        inverse_weights = labels.weights.mean() / labels.weights
        self._penalties = np.maximum(
            (penalty or self._select_penalty()) * inverse_weights, _PENALTIES[0]
        )

    def iterate_projections(self) -> Iterator[LinearProjection]:
        """Yield each round's projection: isotropic, then diagonal, then full matrices."""
        projection = self._isotropic_projection
        for round_index in count():
            yield projection
            gradients = self._compute_gradients(projection)
            if round_index == 0:
                norms = np.sqrt(sum(np.square(gradient).sum(axis=0) for gradient in gradients))
                top_columns = np.sort(np.argsort(-norms, kind="stable")[:_MAX_COLUMNS])
                projection = self._scale_to_bandwidth(
                    LinearProjection(top_columns, norms[top_columns])
                )
                continue
            outer_product = np.sum([gradient.T @ gradient for gradient in gradients], axis=0)
            # Shrink the gradient outer product halfway to its diagonal, against overfitting.
            eigenvalues, eigenvectors = np.linalg.eigh(
                outer_product + np.diag(np.diag(outer_product))
            )
            projection = self._scale_to_bandwidth(
                replace(projection, factors=eigenvectors * np.sqrt(eigenvalues.clip(0)))
            )

    def solve(self, projection: LinearProjection) -> State:
        """Fit the kernel model under `projection`, and return its state."""
        from scipy.linalg import lapack

        points = projection.apply(self._inputs)
        dual, cholesky_factor = self._solve_dual(
            np.exp(-compute_pairwise_distances(points, points))
        )
        output_layer = Coefficients(np.full((1, 1), self._scaler.spread), self._mean)
        if self._labels.target.task != "regression":
            # Fit the probabilities to the leave-one-out scores, which have a closed form.
            inverse = lapack.strtri(cholesky_factor, lower=True, overwrite_c=True)[0]
            scores = self._targets - dual / np.einsum("ij,ij->j", inverse, inverse)[:, None]
            start = Coefficients.create_intercept_only(scores.shape[1], self._labels)
            output_layer = fit_linear_lbfgs(
                scores.astype(float), self._labels, "log", 0.02, start, 100
            )
        return {
            "columns": projection.column_indices,
            "stretch": projection.factors,
            "slopes": output_layer.slopes,
            "intercept": output_layer.intercept,
            "points": points,
            "dual": dual,
        }

    def _solve_dual(self, kernel: Array) -> tuple[Array, Array]:
        """Return the dual coefficients and the Cholesky factor, which overwrites `kernel`."""
        from scipy.linalg import cho_solve, cholesky

        np.fill_diagonal(kernel, 1 + self._penalties[: len(kernel)])
        cholesky_factor = cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
        targets = self._targets[: len(kernel)]
        dual = cho_solve((cholesky_factor, True), targets, check_finite=False)
        return dual, cholesky_factor

    def _compute_gradients(self, projection: LinearProjection) -> list[Array]:
        """Return, per output, the fit's gradient in each input column at a sample of rows."""
        points = projection.apply(self._inputs[:MAX_METRIC_LEARNING_ROWS])
        distances = compute_pairwise_distances(points, points)
        kernel = np.exp(-distances)
        gradient_weights = np.where(distances > 1e-3, kernel / np.maximum(distances, 1e-3), 0)
        gradients = (
            points * (gradient_weights @ dual)[:, None]
            - gradient_weights @ (points * dual[:, None])
            for dual in self._solve_dual(kernel)[0].T
        )
        return [_apply_factors(gradient, projection.factors.T) for gradient in gradients]

    def _scale_to_bandwidth(self, projection: LinearProjection) -> LinearProjection:
        rms_distance = np.sqrt(
            2 * np.square(projection.apply(self._inputs[:500])).sum(axis=1).mean()
        )
        factors = projection.factors / (self._bandwidth * (rms_distance or 1))
        return replace(projection, factors=factors.astype(np.float32))

    def _select_penalty(self) -> float:
        """Return the penalty with the lowest leave-one-out error, from one eigendecomposition."""
        points = self._isotropic_projection.apply(self._inputs[:_MAX_PENALTY_SEARCH_ROWS])
        eigenvalues, eigenvectors = np.linalg.eigh(
            np.exp(-compute_pairwise_distances(points, points))
        )
        rotated_targets = eigenvectors.T @ self._targets[: len(points)]
        squares = np.square(eigenvectors)

        def compute_leave_one_out_error(penalty: float) -> float:
            inverse = 1 / (eigenvalues[:, None] + penalty)
            residuals = eigenvectors @ (rotated_targets * inverse) / (squares @ inverse)
            return float(np.square(residuals).mean())

        return float(min(_PENALTIES, key=compute_leave_one_out_error))


def _apply_factors(values: Array, factors: Array) -> Array:
    return np.asarray(values * factors if factors.ndim == 1 else values @ factors)


def compute_pairwise_distances(
    points: Array, other_points: Array, squared_norms: Array | None = None
) -> Array:
    """Return the Euclidean distances between the rows of `points` and of `other_points`.

    The squares are computed in double precision, because the square root magnifies rounding errors
    between nearly equal rows. `squared_norms` are those of `other_points`, if they are known.
    """
    distances = np.empty((len(points), len(other_points)), points.dtype)
    other_points = other_points.astype(float, copy=False)
    if squared_norms is None:
        squared_norms = np.square(other_points).sum(axis=1)
    for start in range(0, len(points), _ROW_BATCH_SIZE):
        batch = points[start : start + _ROW_BATCH_SIZE].astype(float)
        squares = -2 * batch @ other_points.T
        squares += squared_norms
        squares += np.square(batch).sum(axis=1, keepdims=True)
        distances[start : start + _ROW_BATCH_SIZE] = squares
    return np.asarray(np.sqrt(np.maximum(distances, 0, out=distances), out=distances))
