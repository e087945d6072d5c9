"""A weighted mean of predictions, with weights `softmax(x)`."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.ensemble.calibration import TemperatureCalibrator
from foldloom.ensemble.combiner import Combiner, FittedParameters, minimize_objective
from foldloom.metrics.builtin import Metric
from foldloom.metrics.losses import SoftmaxLoss, compute_clipped_log, compute_loss_and_gradient
from foldloom.utils.arrays import Array, apply_softmax

_LossAndGradient = Callable[[Array], tuple[float, Array]]
_SHRINKAGES = (1, 0, 30)  # the first is the default
_MIN_WEIGHT = 0.01  # a member with less weight is dropped, which saves prediction time


class Blend(Combiner):
    """A weighted mean of the members.

    Weights are fitted within each of `families` first, and then across the families. `shrinkage` is
    the strength of an L2 penalty on their logits. `fixed_weights` has one entry for each member.
    """

    name = "blend"
    max_fit_rows = 60_000

    def __init__(
        self, families: Sequence[str], shrinkage: float = 0.0, fixed_weights: Sequence[float] = ()
    ) -> None:
        self.families = np.array(families)
        self.shrinkage = shrinkage  # toward equal weights; divided by the row count
        # A weight of 0 is fitted.
        self.fixed_weights = np.array(fixed_weights or [0] * len(families), float)

    def fit(self, members: Sequence[Array], labels: Labels, metric: Metric) -> FittedParameters:
        is_fitted = self.fixed_weights == 0
        weights = self.fixed_weights.copy()
        if is_fitted.any():
            weights[is_fitted] = (1 - weights.sum()) * self._fit_by_family(
                np.stack(members)[is_fitted], self.families[is_fitted], labels, metric
            )
        return {"weights": (weights / weights.sum()).tolist()}

    def _fit_by_family(
        self, stacked: Array, families: Array, labels: Labels, metric: Metric
    ) -> Array:
        family_weights = np.zeros((len(set(families)), len(stacked)))
        for row, family in zip(family_weights, sorted(set(families)), strict=True):
            row[families == family] = self._fit_weights(stacked[families == family], labels, metric)
        weights = (
            self._fit_weights(np.tensordot(family_weights, stacked, 1), labels, metric)
            @ family_weights
        )
        weights[weights < min(_MIN_WEIGHT, weights.max())] = 0
        return np.asarray(weights / weights.sum())

    @staticmethod
    def apply(members: Sequence[Array], parameters: FittedParameters) -> Array:
        if "exponent" in parameters:
            log_probabilities = [compute_clipped_log(member) for member in members]
            return apply_softmax(
                parameters["exponent"] * _compute_weighted_mean(log_probabilities, parameters)
            )
        return _compute_weighted_mean(members, parameters)

    def _build_loss(self, labels: Labels, metric: Metric) -> _LossAndGradient:
        return partial(compute_loss_and_gradient, metric.loss, labels)

    def _fit_weights(self, stacked: Array, labels: Labels, metric: Metric) -> Array:
        if len(stacked) == 1:
            return np.ones(1)
        flattened = stacked.reshape(len(stacked), -1)
        compute_loss = self._build_loss(labels, metric)
        # The penalty scales with the irreducible loss, which a poor member would overstate.
        best_loss = min(compute_loss(values)[0] for values in (stacked.mean(axis=0), *stacked))
        penalty = self.shrinkage * best_loss / len(labels)

        def compute_objective(logits: Array) -> tuple[float, Array]:
            weights = apply_softmax(logits)
            loss, gradient = compute_loss((weights @ flattened).reshape(stacked.shape[1:]))
            weight_gradient = flattened @ gradient.ravel()
            logit_gradient = weights * (weight_gradient - weights @ weight_gradient)
            return loss + penalty * float(logits @ logits), logit_gradient + 2 * penalty * logits

        return apply_softmax(minimize_objective(compute_objective, np.zeros(len(stacked))))


class GeometricBlend(Blend):
    """A weighted mean of log probabilities, with a fitted temperature.

    A class to which one good member gives a very low probability stays unlikely.
    """

    def fit(self, members: Sequence[Array], labels: Labels, metric: Metric) -> FittedParameters:
        parameters = super().fit([*map(compute_clipped_log, members)], labels, metric)
        geometric_mean = self.apply(members, parameters | {"exponent": 1.0})
        return parameters | TemperatureCalibrator().fit([geometric_mean], labels, metric)

    def _build_loss(self, labels: Labels, metric: Metric) -> _LossAndGradient:
        return SoftmaxLoss(labels)


def build_candidate_blends(
    families: Sequence[str], fixed_weights: Sequence[float], task: str
) -> list[Combiner]:
    """Return the blends to compare for `task`, the default first.

    `families` and `fixed_weights` have one entry for each member, as in `Blend`.
    """
    candidates: list[Combiner] = [
        Blend(families, shrinkage, fixed_weights) for shrinkage in _SHRINKAGES
    ]
    if task != "regression" and not any(fixed_weights):
        candidates.insert(0, GeometricBlend(families, _SHRINKAGES[0]))
    return candidates


def _compute_weighted_mean(members: Sequence[Array], parameters: FittedParameters) -> Array:
    pairs = zip(parameters["weights"], members, strict=True)
    return np.asarray(sum(weight * member for weight, member in pairs))
