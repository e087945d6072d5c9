"""A design matrix of scaled numeric columns and indicators, sparse where that is faster."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldloom.dataset.matrix import Matrix, check_dense_size
from foldloom.models.preprocessing.numeric_encoder import NumericEncoder
from foldloom.store.state import State
from foldloom.utils.arrays import Array

_MAX_SPARSE_ENTRY = 3.0  # the soft clip of a sparse column, in units of its mean absolute entry
_MAX_SPARSE_DENSITY = 0.2  # sparse products are faster below this fraction of non-zero cells
_MAX_ALWAYS_DENSE_WIDTH = 64  # a matrix with at most this many columns is always dense


@dataclass(frozen=True)
class DesignMatrixEncoder:
    """Applies `NumericEncoder`, one-hot encodes its embedding indices, scales sparse columns."""

    numeric_encoder: NumericEncoder
    sparse_column_scales: Array
    is_sparse: bool

    @classmethod
    def fit(cls, features: Matrix, allow_sparse: bool = True) -> "DesignMatrixEncoder":
        """Fit an encoder to `features`. Its output is always dense unless `allow_sparse`."""
        numeric = NumericEncoder.fit(_drop_sparse_columns(features))
        is_prediction = np.array(
            [features.columns[index].is_prediction for index in numeric.numeric_columns], bool
        )
        # Prediction columns share one scale, so that a low-variance member is not amplified.
        if is_prediction.any():
            values = features.dense[:, numeric.numeric_columns[is_prediction]].astype(float)
            variances = np.ma.masked_invalid(values).var(axis=0).filled(0)
            common_spread = float(np.sqrt(variances.mean()))
            numeric = replace(
                numeric, spread=np.where(is_prediction, common_spread or 1, numeric.spread)
            )
        encoder = cls(numeric, _compute_sparse_column_scales(features), is_sparse=True)
        sample = encoder.transform(
            features.take(np.arange(0, len(features), len(features) // 500 + 1))
        )
        row_count, width = sample.shape
        is_sparse_faster = (
            width > _MAX_ALWAYS_DENSE_WIDTH and sample.nnz < _MAX_SPARSE_DENSITY * row_count * width
        )
        return replace(encoder, is_sparse=bool(allow_sparse and is_sparse_faster))

    @classmethod
    def from_state(cls, state: State) -> "DesignMatrixEncoder":
        """Return the encoder that `to_state` wrote to `state`."""
        return cls(NumericEncoder.from_state(state), state["entry size"], state["is sparse"])

    def to_state(self) -> State:
        """Return the fields under the keys that saved models use."""
        entries = {"entry size": self.sparse_column_scales, "is sparse": self.is_sparse}
        return self.numeric_encoder.to_state() | entries

    def transform(self, features: Matrix) -> Any:
        """Return the design matrix of `features`: CSR if `is_sparse`, else a float32 array."""
        from scipy import sparse

        numeric_inputs, embedding_indices = self.numeric_encoder.transform(
            _drop_sparse_columns(features)
        )
        if not (self.is_sparse or embedding_indices.shape[1] or features.sparse_columns):
            return numeric_inputs
        sparse_blocks = [
            build_indicator_matrix(embedding_indices, self.numeric_encoder.embedding_row_count),
            *self._encode_sparse_columns(features),
        ]
        if self.is_sparse:
            return sparse.hstack(
                [sparse.csr_matrix(numeric_inputs), *sparse_blocks], "csr", np.float32
            )
        check_dense_size(
            len(numeric_inputs),
            numeric_inputs.shape[1] + sum(block.shape[1] for block in sparse_blocks),
        )
        return np.hstack(
            [numeric_inputs, *(block.toarray() for block in sparse_blocks)], dtype=np.float32
        )

    def _encode_sparse_columns(self, features: Matrix) -> list[Any]:
        """Return the scaled entries, and presence indicators where absent means missing."""
        if features.sparse is None:
            return []
        values = features.sparse.copy()
        present = features.sparse.copy()
        scaled = np.nan_to_num(values.data / self.sparse_column_scales[values.indices])
        values.data = (scaled / np.hypot(1, scaled / _MAX_SPARSE_ENTRY)).astype(np.float32)
        present.data = (~np.isnan(present.data)).astype(np.float32)
        may_be_missing = [not column.absent_is_zero for column in features.sparse_columns]
        return [values, present[:, np.flatnonzero(may_be_missing)]]


def build_indicator_matrix(column_indices: Array, width: int) -> Any:
    """Return a CSR matrix of `width` columns with a 1 at each row's `column_indices`."""
    from scipy import sparse

    row_count, entries_per_row = column_indices.shape
    entries = (
        np.ones(column_indices.size, np.float32),
        column_indices.ravel(),
        np.arange(row_count + 1) * entries_per_row,
    )
    return sparse.csr_matrix(entries, (row_count, width))


def _drop_sparse_columns(features: Matrix) -> Matrix:
    return Matrix(features.dense, features.columns)


def _compute_sparse_column_scales(features: Matrix) -> Array:
    """Return the mean absolute non-zero entry of each sparse column."""
    if features.sparse is None:
        return np.zeros(0)
    columns = features.sparse.indices
    magnitudes = np.abs(np.nan_to_num(features.sparse.data))
    total = np.bincount(columns, magnitudes, features.sparse.shape[1])
    count = np.bincount(columns, magnitudes > 0, features.sparse.shape[1])
    return np.where(count > 0, total / np.maximum(count, 1), np.inf)
