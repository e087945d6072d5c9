"""The base class and helpers of the blocks whose features are the output of an inner model."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, JsonValue, model_validator

from foldloom.dataset.labels import Target
from foldloom.dataset.matrix import Matrix
from foldloom.dataset.precision import apply_precision, fit_precision, to_model_input
from foldloom.dataset.splits.splitters import make_cross_fitting_splits
from foldloom.errors import Mistake, SpecError
from foldloom.features.as_of import select_checkpoints
from foldloom.features.base import Block
from foldloom.features.column_encoding import encode_main_columns, fit_main_columns
from foldloom.features.context import Rows
from foldloom.models.base import Examples, Fitting, Model
from foldloom.models.training import fit_model, select_iteration_count
from foldloom.spec.base import NameTuple, make_validation_error
from foldloom.store.state import State
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import as_text, combine_categories

CHECKPOINTS_KEY = "checkpoints"  # in a state that has one model for each checkpoint


def _add_default_model_kind(raw_value: Any) -> Any:
    if isinstance(raw_value, str):
        return {"kind": raw_value}
    return {"kind": "lightgbm", **raw_value} if isinstance(raw_value, dict) else raw_value


_ModelSettings = Annotated[dict[str, JsonValue], BeforeValidator(_add_default_model_kind)]


class ModelBlock(Block):
    """Compute features with the inner model that `model` configures."""

    model: _ModelSettings = {"kind": "lightgbm"}
    exclude: NameTuple = ()  # columns that the model must not see

    @model_validator(mode="after")
    def _validate_model(self) -> Self:
        try:
            model = self.build_model()
        except Mistake as error:
            raise make_validation_error(error.message, "model", *error.spec_path) from None
        if model.blocks is not None:
            raise make_validation_error(
                'name the blocks in "reads", not in the model.', "model", "blocks"
            )
        return self

    def check_entry(self, code_directory: Path | None) -> Self:
        """Validate the settings of `model` that only training uses."""
        try:
            Model.build(self.model).check_entry(code_directory)
        except Mistake as error:
            # `annotate_errors` would keep the model's relative path instead of extending it.
            raise SpecError(error.message, ("model", *error.spec_path), error.token) from None
        return self

    @property
    def libraries(self) -> tuple[str, ...]:  # type: ignore[override]
        """Return the inner model's libraries, whose versions are part of the cache key."""
        return self.build_model().libraries

    def get_user_code_references(self) -> list[str]:
        """Return the references to user code of the block and of its inner model."""
        return [*super().get_user_code_references(), *self.build_model().get_user_code_references()]

    def get_lightgbm_defaults(self) -> dict[str, JsonValue]:
        """Return the default settings for an inner model of kind `lightgbm`."""
        return {}

    def build_model(self) -> Model:
        """Build the inner model from `model` and the block's defaults."""
        defaults = self.get_lightgbm_defaults() if self.model["kind"] == "lightgbm" else {}
        return Model.build(defaults | self.model)

    def fit_input_encoding(
        self,
        rows: Rows,
        columns: dict[str, str] | None = None,
        excluded_columns: Sequence[str] = (),
    ) -> State:
        """Fit the encoding of the model's inputs: `columns`, or by default all columns of `rows`.

        `excluded_columns` are dropped in addition to those in `exclude`.
        """
        state = fit_main_columns(rows, columns, (*self.exclude, *excluded_columns))
        has_sparse_inputs = (
            columns is None and rows.inputs is not None and bool(rows.inputs.sparse_columns)
        )
        if not state["expressions"] and not has_sparse_inputs:
            raise SpecError('its model has no input columns. Check "exclude" and "reads".')
        precision = fit_precision(encode_main_columns(rows, state))
        return state | {"sparse": has_sparse_inputs, "precision": precision}

    def build_model_inputs(self, rows: Rows, encoding: State) -> Matrix:
        """Return the model's inputs for `rows`, given the `encoding` from `fit_input_encoding`."""
        features = apply_precision(
            encode_main_columns(rows, encoding), encoding.get("precision", {})
        )
        if rows.inputs is not None and encoding["sparse"]:
            features = replace(
                features, sparse=rows.inputs.sparse, sparse_columns=rows.inputs.sparse_columns
            )
        return to_model_input(features)

    def fit_inner_model(self, train: Examples, rows: Rows) -> State:
        """Fit the inner model on `train`, with the seed and thread count of `rows`.

        If the model has no fixed iteration count, early stopping on an inner split selects one.
        """
        model = self.build_model()
        labels = train.labels
        model.check_labels(labels.target.task, float(labels.values.min()))
        fitting = Fitting(
            "squared" if labels.target.task == "regression" else "log",
            rows.seed + model.seed,
            rows.threads,
        )
        if model.needs_rounds():
            # Among time-ordered splits, the last has the most training rows.
            inner_split = make_cross_fitting_splits(labels, self.cross_fitting_folds, rows.seed)[-1]
            fitting = replace(fitting, rounds=1)
            if len(inner_split.train) > 1:
                rounds = select_iteration_count(
                    model,
                    train.take(inner_split.train),
                    train.take(inner_split.validation),
                    fitting,
                )
                fitting = replace(
                    fitting, rounds=rounds, train_size_ratio=len(labels) / len(inner_split.train)
                )
        return fit_model(model, train, fitting)

    def predict(self, features: Matrix, state: State, target: Target) -> Array:
        """Return the inner model's predictions for `features`, given its fitted `state`."""
        model = self.build_model()
        return model.predict_and_validate(features, model.load(state), target)

    def fit_partition_models(
        self, train: Examples, partitions: Array, partition_count: int, rows: Rows
    ) -> State:
        """Fit one model for each partition, on the rows of `train` in all other partitions.

        `partitions` holds each row's partition, from 0 to `partition_count` - 1.
        """
        state: State = {}
        for partition in range(partition_count):
            train_indices = np.flatnonzero(partitions != partition)
            state |= prefix_state_keys(
                self.fit_inner_model(train.take(train_indices), rows),
                format_partition_prefix(partition),
            )
        return state

    def fit_checkpoint_models(
        self, train: Examples, times: Array, fold_count: int, rows: Rows
    ) -> State:
        """Fit one model for each checkpoint in `times`, on the rows of `train` up to it.

        Each model is stored as a partition. As in cross-validation with `fold_count` folds, the
        model for a cutoff lacks at most 1 / `fold_count` of the rows available at that cutoff.
        """
        checkpoints = select_checkpoints(times, fold_count / (fold_count - 1))
        state: State = {CHECKPOINTS_KEY: checkpoints}
        for partition, checkpoint in enumerate(checkpoints):
            earlier_examples = train.take(np.flatnonzero(times <= checkpoint))
            state |= prefix_state_keys(
                self.fit_inner_model(earlier_examples, rows), format_partition_prefix(partition)
            )
        return state

    def apply_partition_models(
        self,
        compute_output: Callable[[Matrix, State], Array],
        features: Matrix,
        partitions: Array,
        state: State,
        width: int = 1,
    ) -> Array:
        """Call `compute_output` on each partition's `features`, with that partition's model state.

        The result has `width` columns. A row whose entry in `partitions` is -1 has no model, and
        gets NaN.
        """
        values = np.full((len(features), width), np.nan)
        for partition in np.unique(partitions[partitions >= 0]):
            indices = np.flatnonzero(partitions == partition)
            values[indices] = compute_output(
                features.take(indices),
                extract_prefixed_state(state, format_partition_prefix(partition)),
            )
        return values


def assign_hash_partitions(rows: Rows, partition_count: int) -> Array:
    """Assign each of `rows` to one of `partition_count` partitions, by a hash of its key.

    Training rows and new rows are assigned by the same rule, so both get their features from one
    model that was not fitted on them. With a mean of the models, or a refit on all rows, the
    features of new rows would be more accurate than those of training rows.
    """
    keys = as_text(combine_categories(rows.main.keys.columns)).fill_null("").to_pylist()
    return np.array([zlib.crc32(key.encode()) % partition_count for key in keys], int)


def has_enough_training_rows(partitions: Array) -> bool:
    """Return whether holding out any one of `partitions` leaves at least two training rows."""
    return bool(len(partitions) - np.bincount(partitions, minlength=1).max() > 1)


def format_partition_prefix(partition: int) -> str:
    """Return the prefix of the state keys of the model for `partition`."""
    return f"part {partition}"


def prefix_state_keys(state: State, name: str) -> State:
    """Return `state` with `name` and a space before each key."""
    return {f"{name} {key}": value for key, value in state.items()}


def extract_prefixed_state(state: State, name: str) -> State:
    """Return the entries of `state` that `prefix_state_keys` stored under `name`."""
    prefix = f"{name} "
    return {
        key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)
    }
