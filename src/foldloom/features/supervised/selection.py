"""The `screen` block: supervised feature selection from wide blocks."""

import math
from typing import ClassVar

import numpy as np
from pydantic import Field

from foldloom.dataset.matrix import Matrix
from foldloom.dataset.precision import to_model_input
from foldloom.dataset.sparse import SparseMatrix, build_csr_matrix, concat_as_sparse
from foldloom.features.base import Block
from foldloom.features.context import Rows
from foldloom.spec.base import NameTuple
from foldloom.store.state import State
from foldloom.utils.arrays import Array

_MAX_ENTRIES = 30_000_000  # above this, the selection uses a sample of the rows
_PASS_COUNT = 3
_SHORTLIST_SIZE = 100
_MIN_PRESENT_ROWS = 3


class Screen(Block):
    """Select up to `keep` columns by greedy forward selection on the label's residuals.

    Each column is scored against what the earlier ones leave unexplained, so many redundant columns
    cannot displace a rare informative one. The remainder of `keep` goes to the columns with the
    highest univariate z-scores.
    """

    uses_labels: ClassVar[bool] = True
    needs_cross_fitting: ClassVar[bool] = False

    reads: NameTuple = Field(min_length=1)
    keep: int = Field(60, ge=1)
    min_z: float = Field(3.5, ge=0)  # the minimum z-score of a selected column

    def fit(self, rows: Rows) -> State:
        """Return the indices of the selected columns of `rows.inputs`."""
        assert rows.inputs is not None and rows.labels is not None
        features = to_model_input(rows.inputs)
        labels = rows.labels
        if not features.width:
            return {"kept": np.zeros(0, int)}
        step = features.nbytes // (8 * _MAX_ENTRIES) + 1
        if step > 1:
            sample = np.arange(0, len(rows), step)
            features = features.take(sample)
            labels = labels.take(sample)
        residual = labels.get_outcomes()
        if labels.target.task == "regression":  # ranks keep outliers from dominating
            from scipy.stats import rankdata

            residual = rankdata(residual, axis=0)
        weights = labels.weights / labels.weights.sum()
        regressors = _Regressors(concat_as_sparse(features.dense, features.sparse), weights)
        residual = residual - weights @ residual
        univariate_z_scores = regressors.compute_z_scores(residual)
        z_scores = univariate_z_scores
        selected: dict[int, None] = {}  # an ordered set of column indices
        # Scoring all columns is expensive, so each pass selects several from a shortlist.
        for _ in range(_PASS_COUNT):
            shortlist = np.argsort(-z_scores, kind="stable")[:_SHORTLIST_SIZE]
            candidates = regressors.get_standardized(shortlist)
            for _ in range(math.ceil(self.keep / 2 / _PASS_COUNT)):
                covariance = candidates.T @ (residual * weights[:, None])
                candidate_z_scores = _compute_max_z_scores(covariance, residual, weights)
                best = int(candidate_z_scores.argmax())
                if candidate_z_scores[best] < self.min_z:
                    break
                selected[int(shortlist[best]) % features.width] = None
                residual = residual - np.outer(candidates[:, best], covariance[best])
            z_scores = regressors.compute_z_scores(residual)
            if z_scores.max() < self.min_z:
                break
        ranked = np.argsort(-univariate_z_scores, kind="stable")[: 2 * self.keep]
        significant = ranked[univariate_z_scores[ranked] >= self.min_z]
        selected |= dict.fromkeys((significant % features.width).tolist())
        return {"kept": np.sort(np.array(list(selected)[: self.keep], int))}

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return the selected columns of `rows.inputs` as a dense matrix."""
        assert rows.inputs is not None
        return rows.inputs.select(state["kept"]).to_dense()


class _Regressors:
    """Derive two regressors from each column: a presence indicator and the centred signed log.

    Regressor `j` is the indicator of column `j`, and `j` plus the column count is its logarithm.
    `weights` must sum to 1.
    """

    def __init__(self, values: SparseMatrix, weights: Array) -> None:
        def replace_data(data: Array) -> SparseMatrix:
            return build_csr_matrix(data, values.indices, values.indptr, values.shape[1])

        self._weights = weights
        self._present = replace_data(np.ones(values.nnz))
        self._presence_rates = self._present.T @ weights
        logs = np.copysign(np.log1p(np.abs(values.data)), values.data).astype(float)
        logs -= (replace_data(logs).T @ weights / np.maximum(self._presence_rates, 1e-300))[
            values.indices
        ]
        self._logs = replace_data(logs)
        variance = np.concatenate(
            [self._presence_rates * (1 - self._presence_rates), replace_data(logs**2).T @ weights]
        )
        is_usable = (variance > 1e-10) & np.tile(
            self._present.T @ np.ones(len(weights)) >= _MIN_PRESENT_ROWS, 2
        )
        self._stds = np.sqrt(np.where(is_usable, variance, np.inf))

    def compute_z_scores(self, residual: Array) -> Array:
        """Return the z-score of each regressor's covariance with `residual`."""
        weighted = residual * self._weights[:, None]
        covariance = np.concatenate([self._present.T @ weighted, self._logs.T @ weighted])
        return _compute_max_z_scores(covariance / self._stds[:, None], residual, self._weights)

    def get_standardized(self, indices: Array) -> Array:
        """Return the regressors at `indices` as dense columns of mean 0 and variance 1."""
        is_log, columns = np.divmod(indices, len(self._presence_rates))
        dense = np.empty((len(self._weights), len(indices)))
        dense[:, is_log == 0] = (
            self._present[:, columns[is_log == 0]].toarray()
            - self._presence_rates[columns[is_log == 0]]
        )
        dense[:, is_log == 1] = self._logs[:, columns[is_log == 1]].toarray()
        return np.asarray(dense / self._stds[indices])


def _compute_max_z_scores(covariance: Array, residual: Array, weights: Array) -> Array:
    """Return each unit-variance regressor's largest absolute z-score over the outcomes."""
    standard_error = np.sqrt(np.maximum(weights @ residual**2, 1e-300) * (weights @ weights))
    return np.asarray(np.abs(covariance / standard_error).max(axis=1))
