"""Transforms of a regression target, and their automatic selection for a loss."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.dataset.matrix import Matrix
from foldloom.errors import SpecError
from foldloom.metrics.losses import Loss, get_deviance_power, needs_non_negative_values
from foldloom.spec.schema import ProblemType
from foldloom.utils.arrays import Array, compute_skewness, compute_weighted_median

TransformName = Literal["none", "log", "root"]

_MIN_SKEWNESS = 1.0
_MAX_PREDICTION_RATIO = 2.0  # caps predictions at this multiple of the maximum label


@dataclass(frozen=True)
class TargetTransformFunction:
    """`y`, `ln(y + shift)` or `(y + shift)^(1/4)`."""

    name: TransformName = "none"
    shift: float = 0.0

    def apply(self, values: Array) -> Array:
        """Return the transform of `values`."""
        if self.name == "none":
            return values
        shifted = values + self.shift
        return np.asarray(np.log(shifted) if self.name == "log" else shifted**0.25)

    def apply_inverse(self, values: Array) -> Array:
        """Return the inverse transform of `values`."""
        if self.name == "none":
            return values
        shifted = np.exp(values) if self.name == "log" else np.maximum(values, 0) ** 4
        return np.asarray(shifted - self.shift)

    def check_labels(self, task: ProblemType, min_label: float) -> None:
        """Raise unless `task` is regression and `min_label` is in the transform's domain."""
        if self.name == "none":
            return
        if task != "regression":
            raise SpecError(f"a {self.name} transform needs a numeric target, not classes.")
        if min_label + self.shift < 0 or (self.name == "log" and min_label + self.shift == 0):
            shift_clause = f" and the shift is {self.shift:g}" if self.shift else ""
            raise SpecError(
                f"cannot take the {self.name} of the target: its lowest value is {min_label:g}"
                f'{shift_clause}. Give a "shift" above {0 - min_label:g}, or use no transform.'
            )


def select_target_transform(
    labels: Labels, loss: Loss, *, allow_for_mean_loss: bool = False
) -> TargetTransformFunction:
    """Return the transform for `loss`: a log if it halves the skewness of `labels`.

    A monotonic transform preserves the median but not the mean, so a loss other than absolute error
    needs `allow_for_mean_loss`. The loss `squared_log` always gets `ln(y + 1)`.
    """
    if loss == "squared_log":
        return TargetTransformFunction("log", 1.0)
    values = labels.values
    weights = labels.weights
    if (loss != "absolute" and not allow_for_mean_loss) or values.min() < 0:
        return TargetTransformFunction()
    skewness = compute_skewness(values, weights)
    if skewness < _MIN_SKEWNESS:
        return TargetTransformFunction()
    # The shift keeps the log from magnifying differences between the smallest labels.
    shift = float(compute_weighted_median(values, weights * (values > 0))) / 10
    log_transform = TargetTransformFunction("log", shift)
    if abs(compute_skewness(log_transform.apply(values), weights)) < skewness / 2:
        return log_transform
    return TargetTransformFunction()


@dataclass(frozen=True)
class TargetTransformer:
    """The target transform and effective loss of one fit, and the inverse for its predictions."""

    transform: TargetTransformFunction
    loss: Loss
    min_label: float  # the range of the training labels
    max_label: float
    floor: float | None  # the minimum prediction
    factor: float = 1.0  # the bias correction, applied to `prediction + shift`

    @classmethod
    def from_labels(
        cls, labels: Labels, loss: Loss, transform: TargetTransformFunction, supports_deviance: bool
    ) -> "TargetTransformer":
        """Fit a transformer that applies `transform` to `labels`.

        Squared error replaces a deviance as `loss` unless `supports_deviance` is set, the transform
        is the identity and the mean label is positive.
        """
        min_label = float(labels.values.min())
        max_label = float(labels.values.max())
        mean = float(labels.compute_weighted_mean()[0])
        is_identity = transform.name == "none"
        floor = (
            0.0 if needs_non_negative_values(loss) or (min_label >= 0 and not is_identity) else None
        )
        if get_deviance_power(loss) is not None and not (
            supports_deviance and is_identity and mean > 0
        ):
            # Squared error also fits the mean, but can predict 0, where a deviance is infinite.
            floor = min_label if min_label > 0 else mean / 100 or 1e-6
            loss = "squared"
        elif loss == "squared_log":
            loss = "squared"
        return cls(transform, loss, min_label, max_label, floor)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "TargetTransformer":
        """Return the transformer for which `to_json` returned `saved`."""
        return cls(
            transform=TargetTransformFunction(
                saved["transform"]["name"], saved["transform"]["shift"]
            ),
            loss=saved["loss"],
            min_label=saved["lowest"],
            max_label=saved["highest"],
            floor=saved["floor"],
            factor=saved.get("factor", 1.0),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the fields under the keys that saved models use."""
        return {
            "transform": {"name": self.transform.name, "shift": self.transform.shift},
            "loss": self.loss,
            "lowest": self.min_label,
            "highest": self.max_label,
            "floor": self.floor,
            "factor": self.factor,
        }

    def transform_labels(self, labels: Labels) -> Labels:
        """Return `labels` with transformed values."""
        return replace(labels, values=self.transform.apply(labels.values))

    def transform_features(self, features: Matrix) -> Matrix:
        """Transform the columns of `features` that predict the target: the inputs of a stack."""
        indices = np.flatnonzero([column.is_prediction for column in features.columns])
        if self.transform.name == "none" or not len(indices):
            return features
        dense = features.dense.copy()
        dense[:, indices] = self.transform.apply(
            np.maximum(dense[:, indices].astype(float), self.min_label)
        )
        return replace(features, dense=dense)

    def inverse_transform(self, predictions: Array) -> Array:
        """Return `predictions` in the original units, bias-corrected and clipped."""
        if self.transform.name != "none":
            shift = self.transform.shift
            upper_bound = self.transform.apply(
                np.array(_MAX_PREDICTION_RATIO * (self.max_label + shift) - shift)
            )
            inverted = self.transform.apply_inverse(np.minimum(predictions, upper_bound))
            predictions = self.factor * (inverted + shift) - shift
        return predictions if self.floor is None else np.maximum(predictions, self.floor)

    def fit_bias_correction(self, labels: Labels, out_of_sample: Array) -> "TargetTransformer":
        """Return a copy whose `factor` scales the mean of `out_of_sample` to that of `labels`."""
        shift = self.transform.shift
        predicted = labels.weights @ (self.inverse_transform(out_of_sample)[:, 0] + shift)
        actual = labels.weights @ (labels.values + shift)
        return replace(self, factor=float(actual / predicted)) if predicted > 0 else self
