"""The k-nearest-neighbours model."""

from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from foldloom.dataset.matrix import Matrix
from foldloom.models.base import Examples, Fitting, Model
from foldloom.models.preprocessing.design_matrix import DesignMatrixEncoder
from foldloom.spec.search import ParameterRange, make_choice_range, make_numeric_range
from foldloom.store.state import State
from foldloom.utils.arrays import Array, compute_weighted_median

# Distances are floored at this fraction of the neighbours' mean distance, so that a duplicate of
# the query row does not get all the weight.
_MIN_RELATIVE_DISTANCE = 0.1


class Neighbours(Model):
    """The `knn` model kind. Its state contains the encoded training rows."""

    libraries: ClassVar[tuple[str, ...]] = ("scikit-learn",)

    neighbours: int = Field(100, ge=1)
    weighting: Literal["distance", "uniform"] = "distance"

    def search_space(self) -> dict[str, ParameterRange]:
        return {
            "neighbours": make_numeric_range(3, 300, log=True),
            "weighting": make_choice_range("distance", "uniform"),
        }

    def fit(self, train: Examples, fitting: Fitting) -> State:
        train = train.take(np.flatnonzero(train.labels.weights > 0))
        encoder = DesignMatrixEncoder.fit(train.features)
        labels = train.labels
        points = encoder.transform(train.features)
        state = encoder.to_state() | {"labels": labels.values, "weights": labels.weights}
        if labels.target.task != "regression":
            counts = labels.compute_weighted_mean() * len(labels) + 1
            state["prior"] = counts / counts.sum()
        state["median"] = fitting.loss == "absolute"
        if not encoder.is_sparse:
            return state | {"points": points}
        csr_arrays = {"points": points.data, "columns": points.indices, "row starts": points.indptr}
        return state | csr_arrays | {"width": points.shape[1]}

    def restore(self, state: State) -> Any:
        from scipy import sparse
        from sklearn.neighbors import NearestNeighbors

        points = state["points"]
        count = len(state["labels"])
        if state["is sparse"]:
            csr_arrays = points, state["columns"], state["row starts"]
            points = sparse.csr_matrix(csr_arrays, (count, state["width"]))
            points.check_format()  # the compiled search checks no bounds
        index = NearestNeighbors(n_neighbors=min(self.neighbours, count))
        return state, index.fit(_to_search_input(points))

    def predict(self, features: Matrix, restored: Any) -> Array:
        state, index = restored
        points = DesignMatrixEncoder.from_state(state).transform(features)
        distances, neighbour_indices = index.kneighbors(_to_search_input(points))
        labels = state["labels"][neighbour_indices]
        votes = state["weights"][neighbour_indices].astype(float)
        if self.weighting == "distance":
            votes /= np.maximum(
                distances, _MIN_RELATIVE_DISTANCE * distances.mean(axis=1, keepdims=True) + 1e-4
            )
        votes /= votes.sum(axis=1, keepdims=True)
        if "prior" not in state:
            if state["median"]:
                return compute_weighted_median(labels, votes)
            return np.asarray((labels * votes).sum(1))
        class_fractions = [
            (votes * (labels == code)).sum(axis=1) for code in range(len(state["prior"]))
        ]
        # One extra vote for the class prior keeps every probability above zero.
        count = neighbour_indices.shape[1]
        return np.asarray((np.column_stack(class_fractions) * count + state["prior"]) / (count + 1))


def _to_search_input(points: Any) -> Any:
    """Return `points` as floats, or one constant column if they have no columns."""
    return points.astype(float) if points.shape[1] else np.zeros((points.shape[0], 1))
