"""Constants added to the largest predictions, which models of skewed targets tend to understate."""

from collections.abc import Sequence

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.ensemble.combiner import Combiner, FittedParameters
from foldloom.metrics.builtin import Metric
from foldloom.metrics.losses import compute_loss_and_gradient
from foldloom.spec.schema import Correction
from foldloom.utils.arrays import Array

_MIN_ROWS = 10
_DEFAULT_THRESHOLD_QUANTILE = 0.9
_THRESHOLD_COUNT = 20


class StepCorrection(Combiner):
    """A step function that adds a constant to the predictions in each of several intervals."""

    name = "correction"

    def __init__(self, settings: Correction) -> None:
        self.settings = settings

    def fit(self, members: Sequence[Array], labels: Labels, metric: Metric) -> FittedParameters:
        values = members[0][:, 0]
        threshold = self.settings.above
        if threshold is None:
            threshold = float(np.quantile(values, _DEFAULT_THRESHOLD_QUANTILE))
        if self.settings.kind == "clusters":
            edges = _compute_cluster_edges(values, self.settings.k)
            offsets = []
            for cluster in range(len(edges) + 1):
                mask = np.searchsorted(edges, values) == cluster
                is_large = (values[mask] > threshold).any()
                offsets.append(
                    self._fit_offset(values, mask, labels, metric)[0] if is_large else 0.0
                )
            return {"edges": edges.tolist(), "added": offsets}
        large_values = np.append(values[values > threshold], threshold)
        fits = {
            float(edge): self._fit_offset(values, values > edge, labels, metric)
            for edge in np.quantile(large_values, np.arange(_THRESHOLD_COUNT) / _THRESHOLD_COUNT)
        }
        best_edge = max(fits, key=lambda edge: fits[edge][1])
        return {"edges": [best_edge], "added": [0.0, fits[best_edge][0]]}

    def _fit_offset(
        self, values: Array, mask: Array, labels: Labels, metric: Metric
    ) -> tuple[float, float]:
        """Return the best constant to add to the rows in `mask`, and the total loss it saves."""
        from scipy.optimize import minimize_scalar

        labels = labels.take(np.flatnonzero(mask))
        values = values[mask]
        max_offset = self.settings.max_add or float((labels.values - values).max(initial=0))
        if len(labels) < _MIN_ROWS or max_offset <= 0:
            return 0.0, 0.0

        def compute_loss(offset: float) -> float:
            return compute_loss_and_gradient(metric.loss, labels, values[:, None] + offset)[0]

        optimum = minimize_scalar(
            compute_loss, bounds=(0, max_offset), options={"xatol": max_offset * 1e-4}
        )
        gain = (compute_loss(0) - optimum.fun) * labels.weights.sum()
        return (float(optimum.x), gain) if gain > 0 else (0.0, 0.0)

    @staticmethod
    def apply(members: Sequence[Array], parameters: FittedParameters) -> Array:
        intervals = np.searchsorted(parameters["edges"], members[0])
        return np.asarray(members[0] + np.array(parameters["added"])[intervals])


def _compute_cluster_edges(values: Array, count: int) -> Array:
    """Return the boundaries of `count` k-means clusters: the midpoints between their centres."""
    from sklearn.cluster import KMeans

    count = min(count, len(np.unique(values)))
    centres = np.sort(
        KMeans(count, n_init=1, random_state=0).fit(values[:, None]).cluster_centers_[:, 0]
    )
    return np.asarray((centres[1:] + centres[:-1]) / 2)
