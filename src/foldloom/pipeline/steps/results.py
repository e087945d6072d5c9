"""Implement the steps that assemble the saved model, and predict the test and holdout rows."""

import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.dataset.labels import Labels
from foldloom.engine.operation import Operation, StepContext, StepMetadata
from foldloom.ensemble.graph import BASELINE_KIND, EnsembleGraph
from foldloom.inference.manifest import MANIFEST_FILE_NAME, ComponentManifest, Manifest
from foldloom.inference.output import write_table
from foldloom.inference.prediction_table import extract_predicted_values
from foldloom.inference.predictor import Predictor
from foldloom.metrics.confidence_intervals import assign_jackknife_groups, compute_score_interval
from foldloom.metrics.registry import find_metric
from foldloom.pipeline.identifiers import InputGroup
from foldloom.pipeline.steps.inputs import open_labels, open_main_table, open_tables
from foldloom.pipeline.steps.metadata import HoldoutMetadata
from foldloom.plugins.importing import get_library_version
from foldloom.tables.main_table import MainTable
from foldloom.utils.files import read_json, write_json


class AssembleModel(Operation):
    """Save the models of the final prediction, a booster for explanations, and their blocks."""

    draft: Manifest  # lists every block and model, including those that end up unused
    libraries: tuple[str, ...]
    boosters: tuple[str, ...]  # the models of `draft` that can explain predictions

    def run(self, context: StepContext) -> StepMetadata:
        full_graph = EnsembleGraph.open(context.inputs["final"]["ensemble.json"])
        graph = full_graph.prune_unused_nodes()
        models = self._select_models(graph, full_graph)
        blocks = self._select_blocks(models)
        state_files = context.get_input_group(InputGroup.STATE)
        for component in [*blocks.values(), *models.values()]:
            for directory in component.states.values():
                for file_name, path in state_files[directory].items():
                    context.forwarded_files[file_name.replace("state", directory, 1)] = path
        labels = open_labels(context)
        keys = open_main_table(context).keys.filter(labels.shift == 0)
        pq.write_table(keys, context.output_directory / "training_keys.parquet")
        uses_baseline = any(node.kind == BASELINE_KIND for node in graph.nodes.values())
        manifest = self.draft.replace(
            previous_period=self.draft.previous_period if uses_baseline else None,
            blocks=blocks,
            models=models,
            target=labels.target.to_json(),
            types={
                name: read_json(files["types.json"])
                for name, files in context.get_input_group(InputGroup.SCHEMA).items()
            },
            ensemble=graph.to_json(),
            versions={name: get_library_version(name) for name in ("foldloom", *self.libraries)},
        )
        write_json(context.output_directory / MANIFEST_FILE_NAME, manifest.model_dump(mode="json"))
        return StepMetadata(summary=f"{len(models)} models, {len(blocks)} blocks")

    def _select_models(
        self, graph: EnsembleGraph, full_graph: EnsembleGraph
    ) -> dict[str, ComponentManifest]:
        """Return the models in `graph`, and the first booster of `full_graph` if it has none."""
        names = set(graph.nodes)
        boosters = [
            name for name in self.draft.models if name in self.boosters and name in full_graph.nodes
        ]
        if boosters and names.isdisjoint(boosters):
            names.add(boosters[0])
        return {name: model for name, model in self.draft.models.items() if name in names}

    def _select_blocks(self, models: dict[str, ComponentManifest]) -> dict[str, ComponentManifest]:
        """Return the blocks that `models` read, directly or through other blocks."""
        names = {name for model in models.values() for name in model.settings["blocks"]}
        for name, block in reversed(self.draft.blocks.items()):
            if name in names:
                names.update(block.settings["reads"])
        return {name: block for name, block in self.draft.blocks.items() if name in names}


class PredictTest(Operation):
    """Predict the test rows with the saved model, and write the submission file, if any."""

    submission: dict[str, str]  # prediction columns, keyed by their names in the submission

    def run(self, context: StepContext) -> StepMetadata:
        predictions = _predict_rows(context, open_main_table(context, "test"))
        write_table(predictions, context.output_directory / "predictions.parquet")
        if self.submission:
            columns = {name: predictions[column] for name, column in self.submission.items()}
            write_table(pa.table(columns), context.output_directory / "submission.csv")
        return StepMetadata(summary=f"{predictions.num_rows:,} rows")


class ScoreHoldout(Operation):
    """Predict the holdout with the saved model, and compute its score and confidence interval."""

    metric: str

    def run(self, context: StepContext) -> HoldoutMetadata:
        files = context.inputs["holdout"]
        labels = Labels.open(files["holdout labels.parquet"])
        predictions = _predict_rows(context, MainTable.open(files["holdout rows.parquet"]))
        write_table(predictions, context.output_directory / "holdout.parquet")
        score = compute_score_interval(
            find_metric(self.metric, context.code_directory),
            labels,
            extract_predicted_values(predictions, labels.target),
            assign_jackknife_groups(labels, labels.group),
        )
        write_json(context.output_directory / "score.json", score.to_json())
        return HoldoutMetadata(summary=f"{self.metric} {score:.5g}", score=score)


def _predict_rows(context: StepContext, rows: MainTable) -> pa.Table:
    files = context.inputs["model"]
    manifest = Manifest.model_validate(read_json(files[MANIFEST_FILE_NAME]))
    predictor = Predictor(manifest, files, context.code_directory)
    return predictor.predict(rows, open_tables(context), context.thread_count)
