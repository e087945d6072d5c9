"""Linear models with an L2 penalty, fitted by warm-started L-BFGS.

This covers what scikit-learn has no fast solver for: the absolute loss, and refits after columns
are merged.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.metrics.losses import Loss
from foldloom.utils.arrays import Array, apply_softmax

_SMOOTHING_WIDTH = 0.05  # the pseudo-Huber width that smooths absolute error, in standard units


@dataclass(frozen=True)
class Coefficients:
    """The slopes and intercept of a linear model."""

    slopes: Array  # shape (inputs, outputs)
    intercept: Array

    @classmethod
    def create_intercept_only(cls, input_count: int, labels: Labels) -> "Coefficients":
        """Return the constant model of `labels`, with `input_count` zero slopes.

        Class frequencies are smoothed, so that a class without rows has a finite score.
        """
        mean = labels.compute_weighted_mean()
        if labels.target.task != "regression":
            mean = np.log(mean + 0.5 / len(labels))
        return cls(np.zeros((input_count, len(mean))), mean)

    def compute_scores(self, inputs: Any) -> Array:
        """Return the linear scores of `inputs`, with shape (rows, outputs)."""
        if not isinstance(inputs, np.ndarray):
            return np.asarray(inputs @ self.slopes + self.intercept)
        # One product for each row, because BLAS sums in an order that depends on the row count.
        products = np.ascontiguousarray(inputs)[:, None] @ self.slopes
        return np.asarray(products[:, 0] + self.intercept)

    def compute_loss(self, inputs: Any, labels: Labels, loss: Loss) -> float:
        """Return the weighted mean `loss` of the scores of `inputs` against `labels`."""
        row_losses, _ = _compute_losses_and_gradients(
            loss, self.compute_scores(inputs), labels.as_columns()
        )
        return float(np.average(row_losses, weights=labels.weights))


def convert_scores_to_predictions(scores: Array) -> Array:
    """Return the softmax of class `scores`, or a single regression column unchanged."""
    return scores if scores.shape[1] == 1 else apply_softmax(scores)


def fit_linear_lbfgs(
    inputs: Any,
    labels: Labels,
    loss: Loss,
    penalty: float,
    initial: Coefficients,
    max_iterations: int,
) -> Coefficients:
    """Minimise the weighted `loss` plus `penalty` / 2 times the sum of squared slopes.

    `inputs` is a dense or sparse matrix with one row for each of `labels`. The solver starts at
    `initial` and stops after at most `max_iterations`.
    """
    from scipy.optimize import minimize

    targets = labels.as_columns()
    weights = labels.weights / labels.weights.mean()
    # Precondition the intercept, which affects every row, to about the curvature of a slope.
    intercept_scale = min(
        1.0, np.sqrt(_compute_mean_squared_column_norm(inputs) + penalty) / np.sqrt(len(labels))
    )

    def unpack_coefficients(parameters: Array) -> Coefficients:
        table = parameters.reshape(-1, targets.shape[1])
        return Coefficients(table[:-1], table[-1] * intercept_scale)

    def compute_objective(parameters: Array) -> tuple[float, Array]:
        current = unpack_coefficients(parameters)
        # In the inputs' own precision, or the product would copy them.
        scores = inputs @ current.slopes.astype(inputs.dtype) + current.intercept
        row_losses, score_gradients = _compute_losses_and_gradients(loss, scores, targets)
        score_gradients *= weights[:, None]
        gradient = inputs.T @ score_gradients.astype(inputs.dtype) + penalty * current.slopes
        total = weights @ row_losses + penalty / 2 * np.vdot(current.slopes, current.slopes)
        return total, np.append(gradient, score_gradients.sum(axis=0) * intercept_scale)

    result = minimize(
        compute_objective,
        np.append(initial.slopes, initial.intercept / intercept_scale),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": max_iterations, "ftol": 1e-7},
    )
    return unpack_coefficients(result.x)


def _compute_losses_and_gradients(loss: Loss, scores: Array, targets: Array) -> tuple[Array, Array]:
    if loss == "log":
        shifted = scores - scores.max(axis=1, keepdims=True)
        log_probabilities = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        return -(log_probabilities * targets).sum(axis=1), np.exp(log_probabilities) - targets
    residuals = scores - targets
    if loss == "absolute":
        smoothed = np.hypot(residuals, _SMOOTHING_WIDTH)
        return smoothed[:, 0], residuals / smoothed
    return residuals[:, 0] ** 2 / 2, residuals


def _compute_mean_squared_column_norm(inputs: Any) -> float:
    values = inputs if isinstance(inputs, np.ndarray) else inputs.data
    return float(np.vdot(values, values) / max(1, inputs.shape[1]))
