"""Implement the steps that score a variant of a model, and compare two variants."""

import math

from foldloom.engine.operation import Operation, StepContext
from foldloom.ensemble.oof import OutOfFoldPredictions
from foldloom.metrics.confidence_intervals import compute_paired_difference
from foldloom.metrics.registry import find_metric
from foldloom.pipeline.steps.inputs import open_fold_predictions, open_labels
from foldloom.pipeline.steps.metadata import ComparisonMetadata, ScoreMetadata
from foldloom.store.state import read_parquet


class ScoreFits(Operation):
    """Score the uncalibrated predictions of a model's folds, together and separately."""

    metric: str

    def run(self, context: StepContext) -> ScoreMetadata:
        metric = find_metric(self.metric, context.code_directory)
        labels = open_labels(context)
        folds = open_fold_predictions(context)
        oof = OutOfFoldPredictions.concatenate(folds)
        oof.save(context.output_directory / "oof.parquet")
        score = metric.score(labels.take(oof.row_indices), oof.values)
        fold_scores = [metric.score(labels.take(fold.row_indices), fold.values) for fold in folds]
        return ScoreMetadata(
            summary=f"{self.metric} {score:.5g}",
            score=score,
            fold_scores=[None if math.isnan(value) else value for value in fold_scores],
        )


class CompareScores(Operation):
    """Compute the paired change in score from the input "before" to the input "after"."""

    metric: str

    def run(self, context: StepContext) -> ComparisonMetadata:
        before = OutOfFoldPredictions.open(context.inputs["before"]["oof.parquet"])
        after = OutOfFoldPredictions.open(context.inputs["after"]["oof.parquet"])
        jackknife_groups = read_parquet(context.inputs["parts"]["parts.parquet"])["part"].to_numpy()
        change = compute_paired_difference(
            find_metric(self.metric, context.code_directory),
            open_labels(context).take(before.row_indices),
            before.values,
            after.values,
            jackknife_groups[before.row_indices],
        )
        return ComparisonMetadata(
            summary=f"{self.metric} changes by {change:+.3g}", score_change=change
        )
