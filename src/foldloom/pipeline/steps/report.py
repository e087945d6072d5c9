"""Implement the steps that profile the data, detect target leakage, and write report.html."""

from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.dataset.labels import Labels, Target
from foldloom.dataset.matrix import Matrix
from foldloom.diagnostics.cutoff_scores import build_cutoff_chart, compute_cutoff_scores
from foldloom.diagnostics.data_profile import profile_tables
from foldloom.diagnostics.error_analysis import ErrorDiagnostics
from foldloom.diagnostics.importance import aggregate_feature_importances
from foldloom.diagnostics.leaderboard import build_leaderboard
from foldloom.diagnostics.leakage import (
    LEAKAGE_THRESHOLDS,
    compute_leakage_scores,
    sample_leakage_rows,
)
from foldloom.engine.operation import FilesByName, Operation, StepContext, StepMetadata
from foldloom.ensemble.graph import BASELINE_KIND, EnsembleGraph, EnsembleNode, format_baseline_name
from foldloom.ensemble.oof import OutOfFoldIndex, OutOfFoldPredictions, compute_optional_score
from foldloom.ensemble.prior import predict_prior
from foldloom.inference.oof_table import build_oof_table
from foldloom.inference.output import write_table
from foldloom.metrics.builtin import Metric
from foldloom.metrics.registry import find_metric
from foldloom.pipeline.identifiers import InputGroup
from foldloom.pipeline.steps.ensemble import format_calibrated_node_name, open_folds
from foldloom.pipeline.steps.inputs import open_labels, open_main_table, open_tables
from foldloom.pipeline.steps.metadata import ReportMetadata
from foldloom.plugins.importing import get_library_version
from foldloom.utils.arrays import Array, sample_row_indices
from foldloom.utils.files import read_json, write_json

_MAX_LISTED_FEATURES = 10
_MAX_LEAKAGE_WARNINGS = 3
# The size of the sample of each model's predictions that the charts are computed from.
_MAX_SAMPLE_VALUES = 100_000
_MIN_SAMPLE_ROWS = 2000


class ProfileData(Operation):
    """Write the data profile of the main tables and the linked tables."""

    def run(self, context: StepContext) -> StepMetadata:
        tables = list(open_tables(context).values())
        test = open_main_table(context, "test") if "test" in context.inputs else None
        profile = profile_tables(open_main_table(context), open_labels(context), test, tables)
        write_json(context.output_directory / "survey.json", profile)
        return StepMetadata(summary=f"{1 + len(tables)} tables")


class ScoreLeakage(Operation):
    """Score how well each feature predicts the target alone, and warn of probable leakage."""

    def run(self, context: StepContext) -> StepMetadata:
        labels = open_labels(context)
        row_indices = sample_leakage_rows(labels)
        entries: list[tuple[str, str, float]] = []
        for block_name, files in context.get_input_group(InputGroup.BLOCK).items():
            features = Matrix.open(files["features.parquet"]).take(row_indices)
            scores = compute_leakage_scores(features, labels.take(row_indices)).round(3).tolist()
            for name, score in zip(features.names, scores, strict=True):
                entries.append((block_name, name, score))
        top_entries = sorted(entries, key=lambda entry: -entry[2])[:_MAX_LISTED_FEATURES]
        write_json(context.output_directory / "ratings.json", top_entries)
        notes = [
            f'The feature "{name}" of block "{block_name}" nearly gives the target away on its '
            "own. Check that it is known before the target is."
            for block_name, name, score in top_entries[:_MAX_LEAKAGE_WARNINGS]
            if score >= LEAKAGE_THRESHOLDS[labels.target.task]
        ]
        return StepMetadata(summary=f"{len(entries):,} features", notes=notes)


class BuildReport(Operation):
    """Write the out-of-fold predictions, the leaderboard and report.html."""

    name: str
    target_name: str
    metric: str
    tuned: tuple[str, ...]  # the models whose settings were selected on their scores
    notes: tuple[str, ...] = ()  # those of the run, in addition to those of its steps

    def run(self, context: StepContext) -> ReportMetadata:
        from foldloom.diagnostics.report_page import render_page

        inputs = context.inputs
        metric = find_metric(self.metric, context.code_directory)
        labels = open_labels(context)
        oof = OutOfFoldPredictions.open(inputs["final"]["oof.parquet"])
        folds = open_folds(inputs["folds"])
        oof_index = OutOfFoldIndex.from_folds(labels, folds)
        main = open_main_table(context)
        keys = main.keys.take(oof.row_indices)
        oof_table = build_oof_table(keys, oof.values, oof_index, self.target_name)
        write_table(oof_table, context.output_directory / "oof.parquet")
        prior = predict_prior(labels, folds, metric).values
        cutoff_scores = []
        if main.cutoffs is not None:
            cutoff_scores = compute_cutoff_scores(
                main.cutoffs.take(oof.row_indices), oof_index.labels, oof.values, prior, metric
            )

        model_files = context.get_input_group(InputGroup.MODEL)
        model_graphs = {
            name: EnsembleGraph.open(files["ensemble.json"]) for name, files in model_files.items()
        }
        final_graph = EnsembleGraph.open(inputs["final"]["ensemble.json"])
        prior_name = format_baseline_name("prior", model_graphs)
        baseline_graphs = [_build_prior_graph(prior_name, prior, oof_index, metric)]
        if "baseline" in inputs:
            baseline_graphs.append(EnsembleGraph.open(inputs["baseline"]["ensemble.json"]))
        graph = EnsembleGraph.merge([*model_graphs.values(), *baseline_graphs, final_graph])
        leaderboard = build_leaderboard(graph, _sum_training_seconds(context), metric, self.tuned)
        pq.write_table(
            pa.Table.from_pylist(leaderboard), context.output_directory / "leaderboard.parquet"
        )

        calibrated_names = [
            name
            for name, model_graph in model_graphs.items()
            if model_graph.result == format_calibrated_node_name(name)
        ]
        html = render_page(
            "report.html.jinja",
            name=self.name,
            created_at=datetime.now(UTC),  # like the fit times, it is kept with the cached page
            foldloom_version=get_library_version("foldloom"),
            metric=self.metric,
            loss=metric.loss,
            folds=context.input_metadata["folds"].summary,
            board=leaderboard,
            cutoff_scores=cutoff_scores,
            cutoff_chart=build_cutoff_chart(cutoff_scores, self.metric),
            label_mean_title=_format_label_mean_title(labels.target),
            holdout=read_json(inputs["holdout"]["score.json"]) if "holdout" in inputs else None,
            notes=list(dict.fromkeys([*self.notes, *_read_step_notes(context)])),
            links=read_json(inputs["links"]["links.json"]),
            survey=read_json(inputs["profile"]["survey.json"]),
            ratings=read_json(inputs["leakage"]["ratings.json"]),
            gives_away=LEAKAGE_THRESHOLDS[labels.target.task],
            importance=_read_best_importances(context, leaderboard),
            errors=_build_error_diagnostics(
                oof_index.labels, oof.values, model_files, calibrated_names, metric
            ),
        )
        (context.output_directory / "report.html").write_text(html, encoding="utf-8")
        score = leaderboard[0]["score"]
        return ReportMetadata(
            summary=f"{self.metric} {score:.5g}", score=score, leaderboard=leaderboard
        )


def _build_prior_graph(
    name: str, prior: Array, oof_index: OutOfFoldIndex, metric: Metric
) -> EnsembleGraph:
    """Return a graph with the node `name` for `prior`, or none if `metric` is undefined for it."""
    score = compute_optional_score(metric, oof_index.labels, prior)
    if score is None:
        return EnsembleGraph("", {})
    fold_scores = [
        compute_optional_score(
            metric, oof_index.labels.take(fold.validation), prior[fold.validation]
        )
        for fold in oof_index.folds
    ]
    node = EnsembleNode(BASELINE_KIND, score, fold_scores, remark="baseline: the best constant")
    return EnsembleGraph(name, {name: node})


def _format_label_mean_title(target: Target) -> str | None:
    if target.task == "binary":
        return f"Share of {target.class_names[1]}"
    return "Mean label" if target.task == "regression" else None


def _read_step_notes(context: StepContext) -> list[str]:
    notes = []
    for files in context.get_input_group(InputGroup.NOTES).values():
        for path in files.values():
            notes += read_json(path)
    return notes


def _sum_training_seconds(context: StepContext) -> dict[str, float]:
    """Return the total duration of each model's training steps, keyed by model name."""
    seconds: dict[str, float] = defaultdict(float)
    for role in context.list_roles(InputGroup.TIMING):
        seconds[role.name] += context.input_metadata[role].seconds
    return dict(seconds)


def _read_best_importances(
    context: StepContext, leaderboard: list[dict[str, Any]]
) -> dict[str, Any] | None:
    """Return the feature importances of the highest-ranked model that reports them, or None."""
    paths_by_model: dict[str, list[Path]] = defaultdict(list)
    for role in context.list_roles(InputGroup.IMPORTANCES):
        paths_by_model[role.name].extend(context.inputs[role].values())
    for row in leaderboard:
        paths = paths_by_model.get(row["name"])
        if row["kind"] == "model" and paths:
            return aggregate_feature_importances(row["name"], [read_json(path) for path in paths])
    return None


def _build_error_diagnostics(
    labels: Labels,
    final_predictions: Array,
    model_files: dict[str, FilesByName],
    calibrated_names: list[str],
    metric: Metric,
) -> dict[str, Any]:
    """Return the figures of the error analysis, computed on a sample of the out-of-fold rows."""
    sample_size = max(_MAX_SAMPLE_VALUES // labels.target.output_count, _MIN_SAMPLE_ROWS)
    row_indices = sample_row_indices(len(labels), sample_size)
    model_predictions = {}
    before_calibration = {}
    for name, files in model_files.items():
        values = OutOfFoldPredictions.open(files["uncalibrated.parquet"]).values[row_indices]
        if name in calibrated_names:
            before_calibration[name] = values
            values = OutOfFoldPredictions.open(files["oof.parquet"]).values[row_indices]
        model_predictions[name] = values
    figures = ErrorDiagnostics(labels.take(row_indices), metric.loss).build_figures(
        final_predictions[row_indices], model_predictions, before_calibration
    )
    return figures | {"sample": len(row_indices), "scored": len(labels)}
