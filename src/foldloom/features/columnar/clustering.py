"""The `clusters` and `centroid` blocks: k-means clusters and the distance to the mean."""

import warnings
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, Field

from foldloom.dataset.matrix import Column
from foldloom.errors import DataError
from foldloom.features.columnar.points import PointBlock, compute_dot_products
from foldloom.spec.base import as_list
from foldloom.store.state import State
from foldloom.utils.arrays import Array

_MAX_SAMPLE_ROWS = 50_000  # k-means is fitted on a sample of at most this many rows


class Centroid(PointBlock):
    """Compute each row's Euclidean distance to the mean of the training rows."""

    def transform_points(self, points: Array, state: State, name: str) -> dict[Column, Array]:
        """Return the Euclidean norm of each of the centred `points`."""
        return {Column(f"distance to the centroid of {name}"): np.linalg.norm(points, axis=1)}


class Clusters(PointBlock):
    """Assign each row to its nearest k-means cluster, once for each value of `k`."""

    k: Annotated[tuple[Annotated[int, Field(ge=2)], ...], BeforeValidator(as_list)] = Field(
        (8,), min_length=1
    )

    def fit_points(self, points: Array, seed: int) -> State:
        """Return the k-means centres of a sample of `points`, for each value of `k`."""
        from sklearn.cluster import KMeans
        from threadpoolctl import threadpool_limits

        sample = points[np.random.default_rng(seed).permutation(len(points))[:_MAX_SAMPLE_ROWS]]
        if max(self.k) > len(sample):
            message = f"{len(sample):,} rows cannot form {max(self.k):,} clusters."
            raise DataError(message, token=str(max(self.k)))
        # Threads would sum in varying order. The warning on duplicate points is harmless.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            return {
                f"centres {k}": KMeans(k, n_init=1, random_state=seed).fit(sample).cluster_centers_
                for k in self.k
            }

    def transform_points(self, points: Array, state: State, name: str) -> dict[Column, Array]:
        """Return the nearest centre to each of `points` as a category, for each `k`."""
        features = {}
        for k in self.k:
            centres = state[f"centres {k}"]
            # The squared distance, minus the point's squared norm, which is equal for all centres.
            distances = np.sum(centres**2, axis=1) - 2 * compute_dot_products(points, centres)
            levels = [f"cluster {number + 1}" for number in range(k)]
            features[Column(f"cluster among {k} of {name}", levels)] = distances.argmin(axis=1)
        return features
