"""Standardisation of regression labels, so that default hyperparameters suit any target."""

from dataclasses import dataclass, replace

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.metrics.losses import Loss, get_deviance_power
from foldloom.utils.arrays import Array, compute_weighted_median


@dataclass(frozen=True)
class TargetScaler:
    """Maps a label `y` to `(y - centre) / spread`."""

    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def from_labels(cls, labels: Labels, loss: Loss = "squared") -> "TargetScaler":
        """Fit a scaler to `labels`. If `loss` is a deviance, it only divides by their mean."""
        if labels.target.task != "regression":
            return cls()
        if get_deviance_power(loss) is not None:  # zero must stay zero
            return cls(0.0, float(labels.compute_weighted_mean()[0]) or 1.0)
        # The mean absolute deviation from the median is robust to heavy tails.
        centre = float(compute_weighted_median(labels.values, labels.weights))
        spread = np.average(np.abs(labels.values - centre), weights=labels.weights)
        return cls(centre, float(spread) or 1.0)

    @classmethod
    def from_json(cls, saved: dict[str, float]) -> "TargetScaler":
        """Return the scaler for which `to_json` returned `saved`."""
        return cls(saved["centre"], saved["spread"])

    def to_json(self) -> dict[str, float]:
        """Return the fields under the keys that saved models use."""
        return {"centre": self.centre, "spread": self.spread}

    def transform(self, labels: Labels) -> Labels:
        """Return `labels` standardised. Class labels are returned unchanged."""
        if labels.target.task != "regression":
            return labels
        return replace(labels, values=(labels.values - self.centre) / self.spread)

    def inverse_transform(self, predictions: Array) -> Array:
        """Return `predictions` in the original units of the labels."""
        return predictions * self.spread + self.centre
