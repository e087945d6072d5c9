"""Calibrators. Every slope is positive, so none reverses a binary model's ranking."""

from collections.abc import Sequence

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.ensemble.combiner import Combiner, FittedParameters, minimize_objective
from foldloom.metrics.builtin import Metric
from foldloom.metrics.losses import (
    SoftmaxLoss,
    compute_clipped_log,
    compute_loss_and_gradient,
    needs_non_negative_values,
)
from foldloom.utils.arrays import Array, apply_softmax

_SLOPE_BOUNDS = (0.02, 50.0)
# Without it, the exponent is unbounded on a small sample that has no misclassified row.
_SHARPENING_PENALTY = 10.0
_INPUT_WEIGHT = 0.02
_MAX_FIT_ROWS = 30_000
_MIN_STABLE_ROW_COUNT = 2000
_MIN_STABLE_CLASS_ROW_COUNT = 100


class TemperatureCalibrator(Combiner):
    """Temperature scaling: one exponent for all probabilities."""

    name = "temperature"
    max_fit_rows = _MAX_FIT_ROWS

    def fit(self, members: Sequence[Array], labels: Labels, metric: Metric) -> FittedParameters:
        log_probabilities = np.asfortranarray(compute_clipped_log(members[0]))
        softmax_loss = SoftmaxLoss(labels)
        penalty = _SHARPENING_PENALTY / len(labels)

        def compute_objective(x: Array) -> tuple[float, Array]:
            loss, gradient = softmax_loss(x[0] * log_probabilities)
            sharpening = max(x[0] - 1, 0)
            derivative = (gradient * log_probabilities).sum() + 2 * penalty * sharpening
            return loss + penalty * sharpening**2, np.array([derivative])

        return {
            "exponent": float(minimize_objective(compute_objective, np.ones(1), [_SLOPE_BOUNDS])[0])
        }

    @staticmethod
    def apply(members: Sequence[Array], parameters: FittedParameters) -> Array:
        return apply_softmax(parameters["exponent"] * compute_clipped_log(members[0]))


class SigmoidCalibrator(Combiner):
    """Platt scaling, `1 / (1 + exp(-A x + B))`, for each class.

    The results are renormalised, and all classes are fitted jointly on the log loss.
    """

    name = "sigmoid"
    max_fit_rows = _MAX_FIT_ROWS

    def fit(self, members: Sequence[Array], labels: Labels, metric: Metric) -> FittedParameters:
        log_odds = np.asfortranarray(_compute_log_odds(members[0]))
        class_count = labels.target.output_count
        softmax_loss = SoftmaxLoss(labels)

        def compute_objective(x: Array) -> tuple[float, Array]:
            scores = x[:class_count] * log_odds - x[class_count:]
            log_probabilities = np.minimum(scores, 0) - np.log1p(
                np.exp(-np.abs(scores))
            )  # log sigmoid
            loss, gradient = softmax_loss(log_probabilities)
            gradient *= 1 - np.exp(log_probabilities)
            return loss, np.concatenate([(gradient * log_odds).sum(axis=0), -gradient.sum(axis=0)])

        optimum = minimize_objective(
            compute_objective,
            np.repeat([1.0, 0.0], class_count),
            [_SLOPE_BOUNDS] * class_count + [(-10, 10)] * class_count,
        )
        return {"a": optimum[:class_count].tolist(), "b": optimum[class_count:].tolist()}

    @staticmethod
    def apply(members: Sequence[Array], parameters: FittedParameters) -> Array:
        return apply_softmax(
            -np.logaddexp(0, parameters["b"] - parameters["a"] * _compute_log_odds(members[0]))
        )


class LinearCalibrator(Combiner):
    """A slope and an offset for a numeric prediction, fitted on the metric's loss.

    Where the loss needs positive predictions there is no offset, which could make them negative.
    """

    name = "linear"
    max_fit_rows = _MAX_FIT_ROWS

    def fit(self, members: Sequence[Array], labels: Labels, metric: Metric) -> FittedParameters:
        centre = float(members[0].mean())
        scale = float(labels.values.std())
        if needs_non_negative_values(metric.loss):
            centre = scale = 0.0
        centred = members[0] - centre

        def compute_objective(x: Array) -> tuple[float, Array]:
            loss, gradient = compute_loss_and_gradient(
                metric.loss, labels, x[0] * centred + centre + x[1] * scale
            )
            return loss, np.array([(gradient * centred).sum(), gradient.sum() * scale])

        slope, offset = minimize_objective(
            compute_objective, np.array([1.0, 0.0]), [_SLOPE_BOUNDS, (None, None)]
        )
        return {"slope": float(slope), "offset": float(centre * (1 - slope) + offset * scale)}

    @staticmethod
    def apply(members: Sequence[Array], parameters: FittedParameters) -> Array:
        return np.asarray(parameters["slope"] * members[0] + parameters["offset"])


class IsotonicCalibrator(Combiner):
    """Isotonic regression, for each class or for the numeric prediction. It needs many rows."""

    name = "isotonic"

    def fit(self, members: Sequence[Array], labels: Labels, metric: Metric) -> FittedParameters:
        from sklearn.isotonic import IsotonicRegression

        pairs = zip(members[0].T, labels.as_columns().T, strict=True)
        curves = [
            IsotonicRegression().fit(values, targets, labels.weights) for values, targets in pairs
        ]
        return {
            "x": [curve.X_thresholds_.tolist() for curve in curves],
            "y": [curve.y_thresholds_.tolist() for curve in curves],
        }

    @staticmethod
    def apply(members: Sequence[Array], parameters: FittedParameters) -> Array:
        curves = zip(members[0].T, parameters["x"], parameters["y"], strict=True)
        fitted = np.column_stack([np.interp(*curve) for curve in curves])
        # Mixing in the input keeps the ranking within flat segments, and avoids zeros.
        mixed: Array = (1 - _INPUT_WEIGHT) * fitted + _INPUT_WEIGHT * members[0]
        return mixed if mixed.shape[1] == 1 else mixed / mixed.sum(axis=1, keepdims=True)


def build_candidate_calibrators(setting: str, task: str) -> list[Combiner]:
    """Return the calibrators that `setting`, the spec's `calibrate`, allows for `task`."""
    if setting == IsotonicCalibrator.name:  # it overfits easily, so "auto" excludes it
        return [IsotonicCalibrator()]
    calibrators: list[Combiner] = (
        [LinearCalibrator()]
        if task == "regression"
        else [TemperatureCalibrator(), SigmoidCalibrator()]
    )
    return [calibrator for calibrator in calibrators if setting in ("auto", calibrator.name)]


def can_overfit_calibration(labels: Labels) -> bool:
    """Return whether `labels` are so few that a calibrator's gain may well be chance."""
    if len(labels) < _MIN_STABLE_ROW_COUNT:
        return True
    if not labels.target.classes:
        return False
    class_counts = np.unique(labels.values, return_counts=True)[1]
    return bool(class_counts.min() < _MIN_STABLE_CLASS_ROW_COUNT)


def _compute_log_odds(probabilities: Array) -> Array:
    return np.asarray(compute_clipped_log(probabilities) - compute_clipped_log(1 - probabilities))
