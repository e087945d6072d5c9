"""The `auxiliary` block: model-based imputation of a column from the other features."""

import numpy as np
from pydantic import Field, JsonValue

from foldloom.dataset.labels import Labels, Target
from foldloom.dataset.matrix import Matrix
from foldloom.errors import DataError
from foldloom.features.as_of import find_checkpoints
from foldloom.features.base import Expressions
from foldloom.features.context import Rows
from foldloom.features.model_block import (
    CHECKPOINTS_KEY,
    ModelBlock,
    assign_hash_partitions,
    extract_prefixed_state,
    has_enough_training_rows,
    prefix_state_keys,
)
from foldloom.features.numerical import extract_numeric_matrix
from foldloom.features.pooling import RowPool, mask_rows_before_snapshot
from foldloom.models.base import Examples
from foldloom.store.state import State
from foldloom.tables.expressions import get_referenced_columns
from foldloom.utils.arrays import Array

_REGRESSION_TARGET = Target("regression", [])


class Auxiliary(ModelBlock):
    """Predict each of `columns` out of fold from the other features, without labels.

    The features are the prediction, the residual, and the column with its missing values imputed.
    """

    columns: Expressions = Field(min_length=1)
    folds: int = Field(5, ge=2, le=20)

    def get_lightgbm_defaults(self) -> dict[str, JsonValue]:
        """Return a fixed iteration count, so that no early stopping is needed."""
        return {"rounds": 100, "learning_rate": 0.1}

    def fit(self, rows: Rows) -> State:
        """Fit each column's models: by hash partition, or by checkpoint if cutoffs vary."""
        pool = RowPool.collect(rows)
        [rows] = pool.row_sets
        partitions = assign_hash_partitions(rows, self.folds)
        actual = extract_numeric_matrix(rows, self.columns)
        state: State = {"inputs": []}
        if not pool.has_several_cutoffs:
            state |= pool.state
        for index, (name, expression) in enumerate(self.columns.items()):
            present_indices = np.flatnonzero(~np.isnan(actual[:, index]))
            if not has_enough_training_rows(partitions[present_indices]):
                raise DataError(
                    f'"{name}" has a value in {len(present_indices)} rows: too few to fit a model.',
                    token=expression,
                )
            source_columns = get_referenced_columns(
                expression, rows.table.column_names, rows.main.name
            )
            encoding = self.fit_input_encoding(rows, excluded_columns=source_columns)
            train = Examples(
                self.build_model_inputs(rows, encoding),
                Labels.from_values(_REGRESSION_TARGET, actual[:, index]),
            )
            if pool.has_several_cutoffs:
                cutoffs = rows.get_cutoff_values()[present_indices]
                models = self.fit_checkpoint_models(
                    train.take(present_indices), cutoffs, self.folds, rows
                )
            else:
                models = self.fit_partition_models(
                    train.take(present_indices), partitions[present_indices], self.folds, rows
                )
            state["inputs"].append(encoding)
            state |= prefix_state_keys(models, f"column {index}")
        return state

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return the prediction, residual and imputed value of each column of `rows`."""
        features: dict[str, Array] = {}
        actual_columns = extract_numeric_matrix(rows, self.columns).T
        for index, (name, actual) in enumerate(zip(self.columns, actual_columns, strict=True)):
            models = extract_prefixed_state(state, f"column {index}")
            if CHECKPOINTS_KEY in models:
                partitions = find_checkpoints(models[CHECKPOINTS_KEY], rows.get_cutoff_values())
            else:
                partitions = assign_hash_partitions(rows, self.folds)
            [predicted] = self.apply_partition_models(
                lambda inputs, model_state: self.predict(inputs, model_state, _REGRESSION_TARGET),
                self.build_model_inputs(rows, state["inputs"][index]),
                partitions,
                models,
            ).T
            predicted = mask_rows_before_snapshot(predicted, rows, state)
            features[f"predicted {name}"] = predicted
            features[f"{name} minus predicted"] = actual - predicted
            features[f"filled {name}"] = np.where(np.isnan(actual), predicted, actual)
        return Matrix.of(features, len(rows))
