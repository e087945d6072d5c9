"""The `model_features` block: an inner model's predictions or leaf indices as features."""

from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import JsonValue, model_validator

from foldloom.dataset.labels import Target
from foldloom.dataset.matrix import Column, Matrix
from foldloom.errors import DataError, SpecError
from foldloom.features.as_of import find_checkpoints, get_last_unavailable_times
from foldloom.features.base import Expressions
from foldloom.features.context import Rows
from foldloom.features.model_block import (
    CHECKPOINTS_KEY,
    ModelBlock,
    assign_hash_partitions,
    extract_prefixed_state,
    format_partition_prefix,
    has_enough_training_rows,
    prefix_state_keys,
)
from foldloom.models.base import Examples
from foldloom.spec.base import make_validation_error
from foldloom.store.state import State
from foldloom.utils.arrays import Array

_LEAF_PARTITION_COUNT = 2


class ModelFeatures(ModelBlock):
    """Use the cross-fitted predictions or the leaf indices of an inner model as features.

    Leaf indices cannot be cross-fitted, because they are not comparable between models. Instead the
    rows are split into two partitions, the trees for each are fitted on the other, and each set of
    trees has separate category levels. A new row is assigned to a partition by the same hash as a
    training row.
    """

    uses_labels: ClassVar[bool] = True

    columns: Expressions | None = None
    output: Literal["prediction", "leaves"] = "prediction"

    @model_validator(mode="after")
    def _validate_leaf_model(self) -> Self:
        if self.output == "leaves" and (
            self.model["kind"] != "lightgbm" or self.build_model().needs_rounds()
        ):
            raise make_validation_error(
                '"leaves" needs a lightgbm model with fixed "rounds".', "output"
            )
        return self

    def get_lightgbm_defaults(self) -> dict[str, JsonValue]:
        """Return the defaults for `output: leaves`; predictions use the model's defaults."""
        if self.output == "leaves":  # a high learning rate makes a few trees differ
            return {"rounds": 20, "learning_rate": 0.2}
        return {}

    def fit(self, rows: Rows) -> State:
        """Fit one model on `rows`, or one for each leaf partition or time checkpoint."""
        assert rows.labels is not None
        encoding = self.fit_input_encoding(rows, self.columns)
        train = Examples(self.build_model_inputs(rows, encoding), rows.labels)
        state: State = {"inputs": encoding, "target": rows.labels.target.to_json()}
        if self.output == "leaves":
            return state | self._fit_leaf_models(train, rows)
        if rows.labels.available_at is not None:
            unshifted_indices = np.flatnonzero(~rows.is_shifted)
            train = train.take(unshifted_indices)
            times = get_last_unavailable_times(rows.labels.available_at[unshifted_indices])
            return state | self.fit_checkpoint_models(train, times, self.cross_fitting_folds, rows)
        return state | prefix_state_keys(self.fit_inner_model(train, rows), "model")

    def fit_transform(self, rows: Rows) -> tuple[State, Matrix]:
        """Give each of `rows` the output of a model that was not fitted on its label."""
        assert rows.labels is not None
        if self.output == "prediction" and rows.labels.available_at is None:
            return super().fit_transform(rows)
        state = self.fit(rows)
        if self.output == "prediction":
            assert rows.labels.cutoff is not None
            return state, self.transform_as_of(rows, state, rows.labels.cutoff)
        return state, self._compute_leaf_features(
            self.build_model_inputs(rows, state["inputs"]), _split_entities(rows), state
        )

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return the predictions or the leaf indices of `rows`."""
        if CHECKPOINTS_KEY in state:
            return self.transform_as_of(rows, state, rows.get_cutoff_values())
        inputs = self.build_model_inputs(rows, state["inputs"])
        if self.output == "leaves":
            return self._compute_leaf_features(
                inputs, assign_hash_partitions(rows, _LEAF_PARTITION_COUNT), state
            )
        target = Target.from_json(state["target"])
        return self._build_prediction_features(
            self.predict(inputs, extract_prefixed_state(state, "model"), target), target
        )

    def can_transform_as_of(self, state: State) -> bool:
        """Return whether `state` has one model for each time checkpoint."""
        return CHECKPOINTS_KEY in state

    def transform_as_of(self, rows: Rows, state: State, cutoffs: Array) -> Matrix:
        """Predict each of `rows` with the last checkpoint before its entry of `cutoffs`."""
        target = Target.from_json(state["target"])
        values = self.apply_partition_models(
            lambda inputs, model_state: self.predict(inputs, model_state, target),
            self.build_model_inputs(rows, state["inputs"]),
            find_checkpoints(state[CHECKPOINTS_KEY], cutoffs),
            state,
            target.output_count,
        )
        return self._build_prediction_features(values, target)

    def _build_prediction_features(self, values: Array, target: Target) -> Matrix:
        names = [f"{name} by {self.model['kind']}" for name in target.outcome_names]
        columns = values.T[target.outcome_columns]
        return Matrix.of(dict(zip(names, columns, strict=True)), len(values))

    def _fit_leaf_models(self, train: Examples, rows: Rows) -> State:
        if train.labels.cutoff is not None and rows.cutoffs is not None:
            raise SpecError(
                '"leaves" would use labels from after a row\'s cutoff. Use "output: prediction".',
                token="leaves",
            )
        partitions = _split_entities(rows)
        if not has_enough_training_rows(partitions):
            raise DataError(f"{len(rows)} rows are too few to grow trees on.", token="leaves")
        dense = Examples(train.features.to_dense(), train.labels)
        state = self.fit_partition_models(dense, partitions, _LEAF_PARTITION_COUNT, rows)
        leaf_count = 0
        for partition in range(_LEAF_PARTITION_COUNT):
            booster = self._restore_booster(
                extract_prefixed_state(state, format_partition_prefix(partition))
            )
            for tree in booster.dump_model()["tree_info"]:
                leaf_count = max(leaf_count, tree["num_leaves"])
        rounds = self.build_model().dump_settings()["rounds"]
        target = train.labels.target
        return state | {"leaves": leaf_count, "trees": rounds * len(target.outcome_names)}

    def _restore_booster(self, model_state: State) -> Any:
        return self.build_model().restore(model_state)["booster"]

    def _compute_leaf_features(self, inputs: Matrix, partitions: Array, state: State) -> Matrix:
        tree_count = state["trees"]
        leaf_count = state["leaves"]

        def predict_leaf_indices(features: Matrix, model_state: State) -> Array:
            leaf_indices = self._restore_booster(model_state).predict(
                features.dense, pred_leaf=True, num_threads=1
            )
            # LightGBM stops growing trees when it finds no split.
            return np.pad(leaf_indices, ((0, 0), (0, tree_count - leaf_indices.shape[1])))

        leaf_indices = self.apply_partition_models(
            predict_leaf_indices, inputs.to_dense(), partitions, state, tree_count
        )
        levels = [
            f"half {partition + 1} leaf {leaf + 1}"
            for partition in range(_LEAF_PARTITION_COUNT)
            for leaf in range(leaf_count)
        ]
        features = {
            Column(f"leaf of tree {number}", levels): partitions * leaf_count + column
            for number, column in enumerate(leaf_indices.T, 1)
        }
        return Matrix.of(features, len(inputs))


def _split_entities(rows: Rows) -> Array:
    """Return each training row's partition, which is that of the first row of its entity."""
    assert rows.labels is not None
    _, first_rows, entities = np.unique(rows.labels.entity, return_index=True, return_inverse=True)
    return np.asarray(assign_hash_partitions(rows, _LEAF_PARTITION_COUNT)[first_rows[entities]])
