"""Out-of-fold predictions, which may cover only some rows, and how to cross-fit on them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.dataset.labels import Labels
from foldloom.dataset.splits.splitters import Split, make_cross_fitting_splits
from foldloom.metrics.builtin import Metric
from foldloom.store.state import read_parquet
from foldloom.utils.arrays import Array

MIN_FIT_ROWS = 20
_ENTITY_SPLIT_COUNT = 5


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """One row of `values` for each of `row_indices`."""

    row_indices: Array  # indices into the training rows, ascending
    values: Array

    @classmethod
    def open(cls, path: Path) -> "OutOfFoldPredictions":
        """Read the predictions from the Parquet file `path`."""
        rows, *values = (column.to_numpy() for column in read_parquet(path).columns)
        return cls(rows, np.column_stack(values))

    @classmethod
    def concatenate(cls, parts: Sequence["OutOfFoldPredictions"]) -> "OutOfFoldPredictions":
        """Return the predictions of all `parts`, sorted by row index."""
        rows = np.concatenate([part.row_indices for part in parts])
        order = np.argsort(rows)
        return cls(rows[order], np.concatenate([part.values for part in parts])[order])

    def save(self, path: Path) -> None:
        """Write the predictions to the Parquet file `path`."""
        columns = {f"value {index}": column for index, column in enumerate(self.values.T)}
        pq.write_table(pa.table({"row": self.row_indices, **columns}), path, use_dictionary=False)


@dataclass(frozen=True)
class OutOfFoldIndex:
    """The rows that have out-of-fold predictions. Indices in `folds` refer to those rows."""

    row_indices: Array
    labels: Labels
    folds: list[Split]
    training_row_count: int

    @classmethod
    def from_folds(cls, labels: Labels, folds: Sequence[Split]) -> "OutOfFoldIndex":
        """Return the index of the validation rows of `folds`, given all training `labels`."""
        rows = np.sort(np.concatenate([fold.validation for fold in folds]))

        def to_oof_indices(indices: Array) -> Array:
            return np.flatnonzero(np.isin(rows, indices))

        return cls(
            rows,
            labels.take(rows),
            [Split(to_oof_indices(fold.train), to_oof_indices(fold.validation)) for fold in folds],
            len(labels),
        )

    def make_cross_fitting_splits(self) -> list[Split]:
        """Return each fold with its training rows that have out-of-fold predictions.

        If no fold has any, all folds validate on one period, which is then split by entity.
        """
        if any(len(fold.train) for fold in self.folds):
            return self.folds
        return self._split_by_entity(seed=0)

    def find_cross_fitted_rows(self) -> Array:
        """Return a mask of the rows whose fold has `MIN_FIT_ROWS` rows to fit an ensemble step on.

        The others, in early forward folds, get the unweighted mean of the step's members.
        """
        is_cross_fitted = np.zeros(len(self.row_indices), bool)
        for split in self.make_cross_fitting_splits():
            is_cross_fitted[split.validation] = len(split.train) >= MIN_FIT_ROWS
        return is_cross_fitted

    def make_inner_split(self) -> Split:
        """Return a stack's early stopping split: the last forward fold, or a new random one."""
        last_fold = self.folds[-1]
        if self.labels.cutoff is not None and len(last_fold.train):
            return last_fold
        return self._split_by_entity(seed=1)[0]

    def _split_by_entity(self, seed: int) -> list[Split]:
        return make_cross_fitting_splits(
            replace(self.labels, cutoff=None, available_at=None), _ENTITY_SPLIT_COUNT, seed
        )

    def compute_scores(self, metric: Metric, values: Array) -> dict[str, Any]:
        """Return the score of `values` under `metric`, overall and for each fold."""
        fold_scores = [
            metric.score(self.labels.take(fold.validation), values[fold.validation])
            for fold in self.folds
        ]
        return {
            "score": metric.score(self.labels, values),
            "fold_scores": [None if np.isnan(score) else score for score in fold_scores],
        }


def compute_optional_score(metric: Metric, labels: Labels, values: Array) -> float | None:
    """Return `metric` of the predictions `values` on `labels`, or None where it is undefined."""
    try:
        with warnings.catch_warnings(action="ignore"):
            score = metric.score(labels, values)
    except (ValueError, ArithmeticError):  # a user's metric may need every class
        return None
    return score if np.isfinite(score) else None
