"""Implement the step that fits the previous-period baseline."""

import numpy as np

from foldloom.engine.operation import Operation, StepContext, StepMetadata
from foldloom.ensemble.combiner import FittedParameters
from foldloom.ensemble.graph import BASELINE_KIND, EnsembleGraph, EnsembleNode
from foldloom.ensemble.oof import MIN_FIT_ROWS, OutOfFoldIndex, OutOfFoldPredictions
from foldloom.ensemble.previous_period import (
    PreviousPeriod,
    apply_label_mapping,
    describe_label_mapping,
    fit_label_mapping,
)
from foldloom.metrics.registry import find_metric
from foldloom.pipeline.steps.ensemble import ScoredEnsemble, open_folds, save_ensemble
from foldloom.pipeline.steps.inputs import open_labels, open_main_table, open_tables
from foldloom.utils.arrays import Array


class FitBaseline(Operation):
    """Fit the baseline on each fold and on all rows, and write the outputs of an ensemble step."""

    node_name: str
    previous_period: PreviousPeriod
    metric: str

    def run(self, context: StepContext) -> StepMetadata:
        metric = find_metric(self.metric, context.code_directory)
        labels = open_labels(context)
        folds = open_folds(context.inputs["folds"])
        main = open_main_table(context)
        tables = open_tables(context)
        previous = self.previous_period.compute_labels(main, tables)
        is_recorded = self.previous_period.find_recorded_windows(main, tables)

        def fit_mapping(rows: Array) -> FittedParameters:
            # A window that starts before the records understates its label, and biases the scale.
            if is_recorded[rows].sum() >= MIN_FIT_ROWS:
                rows = rows[is_recorded[rows]]
            return fit_label_mapping(previous[rows], labels.take(rows), metric.loss)

        parts = []
        for fold in folds:
            values = apply_label_mapping(previous[fold.validation], fit_mapping(fold.train))
            parts.append(OutOfFoldPredictions(fold.validation, values))
        predictions = OutOfFoldPredictions.concatenate(parts).values
        oof_index = OutOfFoldIndex.from_folds(labels, folds)
        final_mapping = fit_mapping(np.arange(len(labels)))
        node = EnsembleNode(
            kind=BASELINE_KIND,
            learned=final_mapping,
            remark=describe_label_mapping(final_mapping),
            **oof_index.compute_scores(metric, predictions),
        )
        graph = EnsembleGraph(self.node_name, {self.node_name: node})
        return save_ensemble(context, ScoredEnsemble(graph, predictions), oof_index)
