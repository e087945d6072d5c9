"""Implement the steps that train a model."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from foldloom.dataset.matrix import Matrix
from foldloom.engine.operation import Operation, StepContext, StepMetadata
from foldloom.ensemble.oof import OutOfFoldPredictions
from foldloom.errors import SpecError
from foldloom.metrics.losses import Loss, compute_loss_and_gradient
from foldloom.models.base import Examples, Fitting, Model
from foldloom.models.training import fit_model, select_iteration_count
from foldloom.pipeline.identifiers import InputGroup
from foldloom.pipeline.steps.inputs import open_labels, open_model_input, open_split
from foldloom.pipeline.steps.metadata import FitMetadata
from foldloom.store.state import load_state, save_state
from foldloom.utils.arrays import Array
from foldloom.utils.files import read_json, write_json


class _TrainingOperation(Operation):
    model: dict[str, Any]
    loss: Loss
    seed: int

    def _prepare_fit(self, context: StepContext) -> tuple[Model, Examples, Examples, Fitting]:
        """Return the model, the training and validation examples, and the fit settings."""
        features = open_model_input(context)
        if features is None or not features.width:
            raise SpecError("its blocks give no features.")
        split = open_split(context)
        examples = Examples(features, open_labels(context))
        fitting = Fitting(self.loss, self.seed, context.thread_count)
        model = Model.build(self.model, context.code_directory)
        return model, examples.take(split.train), examples.take(split.validation), fitting


class SelectIterationCount(_TrainingOperation):
    """Select a model's iteration count by early stopping on the inner split."""

    def run(self, context: StepContext) -> StepMetadata:
        model, train, validation, fitting = self._prepare_fit(context)
        iteration_count = select_iteration_count(model, train, validation, fitting)
        write_json(
            context.output_directory / "rounds.json",
            {"rounds": iteration_count, "rows": len(train.labels)},
        )
        return StepMetadata(summary=f"{iteration_count:,} rounds")


class FitModel(_TrainingOperation):
    """Fit a model on the training part of a split, and predict the validation part, if any."""

    def run(self, context: StepContext) -> FitMetadata:
        model, train, validation, fitting = self._prepare_fit(context)
        if "rounds" in context.inputs:
            early_stopping = read_json(context.inputs["rounds"]["rounds.json"])
            fitting = replace(
                fitting,
                rounds=early_stopping["rounds"],
                train_size_ratio=len(train.labels) / early_stopping["rows"],
            )
        state_directory = context.output_directory / "state"
        save_state(fit_model(model, train, fitting), state_directory)
        summary = f"{len(train.labels):,} rows, {train.features.width:,} features"
        row_count = len(validation.labels)
        if not row_count:
            return FitMetadata(summary=summary)

        # Reloading the state makes the validation predictions equal those of the saved model.
        state = load_state({f"state/{path.name}": path for path in state_directory.iterdir()})
        start = time.perf_counter()
        loaded_model = model.load(state)
        predictions = model.predict_and_validate(
            validation.features, loaded_model, train.labels.target
        )
        prediction_seconds = time.perf_counter() - start
        oof = OutOfFoldPredictions(open_split(context).validation, predictions)
        oof.save(context.output_directory / "predictions.parquet")
        importances = model.get_feature_importances(
            loaded_model.restored_state, train.features.width
        )
        if importances is not None:
            _save_feature_importances(importances, context)
        loss, _ = compute_loss_and_gradient(self.loss, validation.labels, predictions)
        return FitMetadata(
            summary=f"{summary}; {self.loss} loss {loss:.5g} on {row_count:,} scored rows",
            seconds_per_prediction=prediction_seconds / row_count,
        )


def _save_feature_importances(importances: Array, context: StepContext) -> None:
    """Write the block, the name and the share of `importances` of each feature that has any."""
    dense_features = []
    sparse_features = []
    for block_name, files in context.get_input_group(InputGroup.BLOCK).items():
        for path in files.values():
            dense_names, sparse_names = Matrix.read_column_names(path)
            dense_features += [(block_name, name) for name in dense_names]
            sparse_features += [(block_name, name) for name in sparse_names]
    features = dense_features + sparse_features  # the order of `Matrix.concat_columns`
    shares = importances / (importances.sum() or 1)
    write_json(
        context.output_directory / "gains.json",
        [[*features[index], shares[index]] for index in np.flatnonzero(shares > 0)],
    )
