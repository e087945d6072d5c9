"""Read the training rows and predictions of a finished run, for its registration as a version."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from foldloom.dataset.cutoff_augmentation import find_entities_and_unique_rows
from foldloom.dataset.labels import Labels
from foldloom.dataset.splits.splitters import Split
from foldloom.engine.scheduler import StepResults
from foldloom.ensemble.oof import OutOfFoldPredictions, compute_optional_score
from foldloom.ensemble.prior import predict_prior
from foldloom.pipeline.graphs.features import LABEL_ROWS, MAKE_FOLDS
from foldloom.pipeline.graphs.tables import get_train_step_name
from foldloom.pipeline.graphs.training import ASSEMBLE_MODEL, BUILD_REPORT, get_final_step_name
from foldloom.pipeline.identifiers import StepKind
from foldloom.pipeline.steps.ensemble import open_folds
from foldloom.pipeline.steps.metadata import ReportMetadata
from foldloom.pipeline.training_run import TrainingRun
from foldloom.spec.schema import Folds
from foldloom.store.state import read_parquet
from foldloom.tables.join_keys import factorize_rows, match_row_indices
from foldloom.tables.main_table import MainTable
from foldloom.tables.related_table import RelatedTable
from foldloom.tracking.oof_predictions import OutOfFoldSnapshot
from foldloom.utils.arrays import Array
from foldloom.utils.hashing import hash_json
from foldloom.versions.settings import (
    EVALUATION_KEYS,
    LOCATION_KEYS,
    SHARED_KEYS,
    TrainingSettings,
    dump_table_options,
    select_module_digests,
)


class CandidateModel:
    """Give access to the model that the full `run` trained, through its `step_results`."""

    def __init__(self, run: TrainingRun, step_results: StepResults) -> None:
        self.run = run
        self.project = run.project
        self.digest = hash_json(step_results[ASSEMBLE_MODEL].artifact.files)
        self.score = step_results[BUILD_REPORT].get_metadata(ReportMetadata).score
        self._step_results = step_results
        self._final_step = get_final_step_name(run.graph)

    @cached_property
    def main_table(self) -> MainTable:
        """Return the training rows, including shifted ones."""
        return MainTable.open(self.get_file_path(LABEL_ROWS, "rows.parquet"))

    @cached_property
    def labels(self) -> Labels:
        """Return the labels of `main_table`."""
        return Labels.open(self.get_file_path(LABEL_ROWS, "labels.parquet"))

    @cached_property
    def oof(self) -> OutOfFoldPredictions:
        """Return the final out-of-fold predictions."""
        return OutOfFoldPredictions.open(self.get_file_path(self._final_step, "oof.parquet"))

    @cached_property
    def oof_snapshot(self) -> OutOfFoldSnapshot:
        """Return `oof` with the keys by which it is matched to another model's predictions."""
        return self.build_oof_snapshot(LABEL_ROWS, self._final_step)

    @cached_property
    def folds(self) -> list[Split]:
        """Return the cross-validation folds of `main_table`."""
        names = self.list_file_names(MAKE_FOLDS)
        return open_folds({name: self.get_file_path(MAKE_FOLDS, name) for name in names})

    @cached_property
    def prior_predictions(self) -> OutOfFoldPredictions:
        """Return the predictions of the prior, for the rows of `oof`."""
        return predict_prior(self.labels, self.folds, self.project.metric)

    @cached_property
    def prior_score(self) -> float | None:
        """Return the score of `prior_predictions`, or None if the metric is undefined for them."""
        prior = self.prior_predictions
        labels = self.labels.take(prior.row_indices)
        return compute_optional_score(self.project.metric, labels, prior.values)

    @cached_property
    def entity_codes(self) -> Array:
        """Return a code for each training row, which is equal for the rows of one entity."""
        spec = self.project.spec
        if spec.label:
            link_columns = spec.tables[spec.label.table].link.values()
            return factorize_rows(self.main_table.evaluate(list(link_columns)))
        if spec.cutoff is None:
            return self.labels.entity
        return find_entities_and_unique_rows(self.main_table, spec.cutoff)[0]

    @cached_property
    def settings(self) -> TrainingSettings:
        """Return the settings of the run, without what the preset derived from the data."""
        project = self.project
        spec = project.spec
        values = spec.model_dump(mode="json", exclude_defaults=True)
        evaluation = {key: values[key] for key in sorted(EVALUATION_KEYS) if key in values}
        declared_folds = Folds.model_validate(project.document.data.get("folds") or {})
        evaluation["folds"] = declared_folds.model_dump(mode="json", exclude_defaults=True)
        values = {key: value for key, value in values.items() if key not in SHARED_KEYS}
        values["tables"] = {name: dump_table_options(table) for name, table in spec.tables.items()}
        values["train"] = dump_table_options(spec.train)
        evaluation["train"] = {"where": values["train"].pop("where", None)}
        if not values["train"]:
            del values["train"]
        return TrainingSettings(
            spec=values,
            evaluation=evaluation,
            locations={name: self._dump_location(name) for name in spec.tables},
            preset=None if spec.models else project.preset_name,
            seeds=self.run.options.seeds,
            user_code=select_module_digests(
                [
                    step.user_code
                    for step in self.run.graph.values()
                    if step.stage in ("features", "fit")
                ]
            ),
            unfinished_models=self.run.unfinished_models,
        )

    @property
    def original_row_indices(self) -> Array:
        """Return the indices of the unshifted rows, which are the model's training keys."""
        return np.flatnonzero(self.labels.shift == 0)

    @property
    def problem_definition(self) -> dict[str, Any]:
        """Return the settings that must be equal for two versions to be comparable."""
        spec = self.project.spec
        label_rule = None
        if spec.label:
            label_rule = spec.label.model_dump(exclude={"complete_until"}, exclude_defaults=True)
        return {
            "key": sorted(spec.key),
            "target": spec.target,
            "classes": self.labels.target.sorted_class_names,
            "horizon": spec.horizon,
            "label": label_rule,
        }

    def build_oof_snapshot(self, label_step: str, final_step: str) -> OutOfFoldSnapshot:
        """Return the predictions of `final_step`, keyed by the rows of `label_step`."""
        oof = OutOfFoldPredictions.open(self.get_file_path(final_step, "oof.parquet"))
        rows = MainTable.open(self.get_file_path(label_step, "rows.parquet")).take(oof.row_indices)
        labels = Labels.open(self.get_file_path(label_step, "labels.parquet")).take(oof.row_indices)
        keys = rows.keys.columns
        if rows.cutoffs:  # a key can recur with another cutoff
            keys.append(pa.chunked_array([rows.cutoffs.values]))
        return OutOfFoldSnapshot(keys, labels, oof.values, labels.entity)

    def open_related_tables(self) -> dict[str, RelatedTable]:
        """Return the related tables that the run loaded, by name."""
        return {
            step.id.component: RelatedTable.open(
                step.id.component,
                {
                    name: self.get_file_path(step.name, name)
                    for name in self.list_file_names(step.name)
                },
            )
            for step in self.run.graph.values()
            if step.id.kind is StepKind.LOAD_TABLE
        }

    def read_raw_rows(self, row_indices: Array) -> pa.Table:
        """Return the rows `row_indices` without derived columns, for another model to prepare."""
        step_name = get_train_step_name(self.project.spec)
        table = read_parquet(self.get_file_path(step_name, "table.parquet"))
        table_keys = MainTable.prepare("train", table, self.project.spec.row_settings).keys
        requested_keys = self.main_table.keys.take(row_indices)
        return table.take(match_row_indices(requested_keys.columns, table_keys.columns))

    def list_file_names(self, step_name: str) -> list[str]:
        """Return the names of the files of the step `step_name`."""
        return list(self._step_results[step_name].artifact.files)

    def get_file_path(self, step_name: str, file_name: str) -> Path:
        """Return the stored path of the file `file_name` of the step `step_name`."""
        object_name = self._step_results[step_name].artifact.files[file_name]
        return self.project.store.get_object_path(object_name)

    def _dump_location(self, table_name: str) -> dict[str, Any]:
        """Return the location of a related table. A local path stays relative to the data."""
        source = self.project.sources.get(table_name)
        if source is None or not source.needs_fetch:
            source = self.project.spec.tables[table_name]
        return source.model_dump(mode="json", include=set(LOCATION_KEYS), exclude_defaults=True)
