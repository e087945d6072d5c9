"""Join the predictions of a version's batches to their outcomes, and judge their scores."""

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from foldloom.dataset.labels import Labels, Target
from foldloom.ensemble.oof import compute_optional_score
from foldloom.inference.prediction_table import (
    extract_predicted_values,
    get_prediction_column_names,
)
from foldloom.inference.saved_model import read_manifest
from foldloom.metrics.builtin import Metric
from foldloom.metrics.registry import find_metric
from foldloom.readers.column_names import match_column
from foldloom.spec.schema import LabelRule
from foldloom.tables.join_keys import factorize_join_keys
from foldloom.tables.main_table import MainTable
from foldloom.utils.arrays import Array
from foldloom.versions.batch_evaluation import BatchEvaluation, BatchStatus
from foldloom.versions.batch_history import BatchRecord, BatchRows
from foldloom.versions.degradation import (
    MIN_ROW_COUNT,
    compute_degradation_threshold,
    estimate_score_interval,
)
from foldloom.versions.outcome_history import OutcomeHistory
from foldloom.versions.outcomes import HORIZON_TOLERANCE, UNKNOWN_CLASS, OutcomeReader, Outcomes
from foldloom.versions.registry import ModelVersion
from foldloom.versions.trained_rows import read_training_cutoffs, read_training_keys

_MAX_IN_SAMPLE_SHARE = 0.01  # of a batch's labelled rows; fewer barely move its score


class VersionEvaluator:
    """Evaluate batches with the label rule and the metric of one model version.

    Args:
        version: The version's record.
        directory: The version's directory.
        code_directory: The directory of the user's modules, for a custom metric.
        outcome_reader: The source of outcomes.
        outcome_history: The outcomes that earlier evaluations found.
        tolerance: The spec's `monitor.tolerance`.
    """

    def __init__(
        self,
        version: ModelVersion,
        directory: Path,
        code_directory: Path,
        outcome_reader: OutcomeReader,
        outcome_history: OutcomeHistory,
        tolerance: float | None,
    ) -> None:
        self._version = version
        self._directory = directory
        self._outcome_reader = outcome_reader
        self._outcome_history = outcome_history
        self._tolerance = tolerance
        self._manifest = read_manifest(directory)
        self._target = Target.from_json(self._manifest.target)
        self._metric: Metric = find_metric(version.metric, code_directory)
        self._horizon: str | None = version.problem.get("horizon")
        validation_score = version.validation.score if version.validation else None
        self._expected_score = version.score if validation_score is None else validation_score
        rule = version.problem.get("label")
        self._rule = LabelRule.model_validate(rule) if rule else None

    def can_evaluate(self, record: BatchRecord, rows: BatchRows) -> bool:
        """Return whether another version's batch `record`, with `rows`, fits this one's problem."""
        return (
            record.axis == self._version.axis
            and tuple(record.key) == self._manifest.rows.key
            and rows.predictions.column_names == get_prediction_column_names(self._target)
        )

    def evaluate_batch(
        self, record: BatchRecord, rows: BatchRows, *, is_own_batch: bool = True
    ) -> BatchEvaluation:
        """Return the evaluation of the batch `record`, whose rows and predictions are `rows`.

        Without `is_own_batch`, another version scored it, so this one's expectations do not apply.
        """
        evaluation = replace(
            BatchEvaluation.from_record(record),
            metric=self._metric.name,
            expected_score=self._expected_score if is_own_batch else None,
        )
        if not record.row_count:
            return evaluation.mark_inconclusive("The batch has no rows.")
        outcomes = self._read_outcomes(record, rows.main)
        if missing_count := int(outcomes.is_unavailable.sum()):
            return evaluation.mark_inconclusive(
                f"The outcomes of {missing_count:,} rows precede the records that the tables now "
                "have, and no earlier run of monitor stored them."
            )
        indices, notes = self._select_labelled_rows(outcomes)
        values = outcomes.values[indices]
        labels = Labels.from_values(
            self._target,
            values.astype(int) if self._target.classes else values,
            None if outcomes.weights is None else outcomes.weights[indices],
        )
        all_predictions = extract_predicted_values(rows.predictions, self._target)
        predictions = all_predictions[indices]
        evaluation = replace(
            evaluation,
            labelled_row_count=len(indices),
            pending_row_count=int(outcomes.is_pending.sum()),
            notes=notes,
        )
        if self._target.task != "multiclass":
            evaluation = _add_means(evaluation, labels, predictions, all_predictions)
        if evaluation.pending_row_count:
            if not len(indices):
                return evaluation
            score = compute_optional_score(self._metric, labels, predictions)
            return replace(evaluation, provisional_score=score)
        if not len(indices):
            return evaluation.mark_inconclusive("No row has a label.")
        evaluation = self._score_batch(evaluation, labels, predictions, is_own_batch=is_own_batch)
        if not is_own_batch:
            return evaluation
        in_sample_count = int(self._find_in_sample_rows(rows.main)[indices].sum())
        if in_sample_count <= _MAX_IN_SAMPLE_SHARE * len(indices):
            return evaluation
        note = (
            f"Version {record.model_version} was trained on the outcomes of {in_sample_count:,} "
            "of these rows, or on later ones, so the score does not measure its predictions."
        )
        return replace(evaluation, status=BatchStatus.IN_SAMPLE, notes=[*evaluation.notes, note])

    def _read_outcomes(self, record: BatchRecord, rows: MainTable) -> Outcomes:
        """Return the outcomes of the batch `record` with `rows`, from the tables or the history."""
        return self._outcome_history.update_outcomes(
            record,
            rows,
            self._version.problem | {"classes": self._target.class_names},
            lambda: self._outcome_reader.read_outcomes(
                rows, self._manifest, self._rule, self._horizon
            ),
        )

    def _select_labelled_rows(self, outcomes: Outcomes) -> tuple[Array, list[str]]:
        """Return the indices of the rows that count in the score, and notes on the others."""
        is_labelled = np.isfinite(outcomes.values)
        exclusions = {"have no defined label": ~is_labelled & ~outcomes.is_pending}
        if self._target.classes:
            exclusions["have a class that training lacked"] = outcomes.values == UNKNOWN_CLASS
        if outcomes.weights is not None:
            exclusions["have no positive weight"] = is_labelled & ~(outcomes.weights > 0)
        notes = [
            f"{is_excluded.sum():,} rows {cause} and are left out."
            for cause, is_excluded in exclusions.items()
            if is_excluded.any()
        ]
        if outcomes.weights is None and (weight := self._manifest.rows.weight):
            notes.append(f'The rows lack the weight "{weight}", so they count equally.')
        return np.flatnonzero(is_labelled & ~np.any([*exclusions.values()], axis=0)), notes

    def _score_batch(
        self, evaluation: BatchEvaluation, labels: Labels, predictions: Array, *, is_own_batch: bool
    ) -> BatchEvaluation:
        """Add the score of the complete batch `evaluation`, and the status that follows from it."""
        metric = self._metric
        interval = estimate_score_interval(metric, labels, predictions)
        if math.isnan(interval.value):
            has_one_class = bool(self._target.classes) and np.ptp(labels.values) == 0
            subject = "one class" if has_one_class else "these labels"
            return evaluation.mark_inconclusive(f"{metric.name} is undefined for {subject}.")
        evaluation = replace(evaluation, score=interval.value)
        if math.isfinite(interval.low):
            evaluation = replace(evaluation, score_low=interval.low, score_high=interval.high)
        validation = self._version.validation
        if is_own_batch and validation:
            prior = np.tile(validation.prior, (len(labels), 1))
            evaluation = replace(
                evaluation, prior_score=compute_optional_score(metric, labels, prior)
            )
        if evaluation.expected_score is None:
            return evaluation.mark_inconclusive("There is no expected score.")
        threshold = compute_degradation_threshold(
            metric, evaluation.expected_score, validation, interval, len(labels), self._tolerance
        )
        if threshold is None:
            return evaluation.mark_inconclusive(
                f"A comparison needs {MIN_ROW_COUNT} labelled rows and an interval."
            )
        is_degraded = metric.sign * interval.value > metric.sign * threshold
        status = BatchStatus.DEGRADED if is_degraded else BatchStatus.HEALTHY
        return replace(evaluation, status=status, degradation_threshold=threshold)

    def _find_in_sample_rows(self, rows: MainTable) -> Array:
        """Return which `rows` the version trained on, with a label from after their cutoff."""
        key = list(rows.key)
        trained = read_training_cutoffs(self._directory)
        if rows.cutoffs is None or trained is None or self._horizon is None:
            trained_keys = self._training_keys.select(key)
            return np.asarray(factorize_join_keys(rows.keys.columns, trained_keys.columns)[0] >= 0)
        cutoff_column = self._manifest.rows.cutoff or ""
        entity = [name for name in key if not match_column(cutoff_column, [name])]
        row_codes, trained_codes = np.zeros(len(rows), int), np.zeros(len(trained), int)
        if entity:
            row_codes, trained_codes = factorize_join_keys(
                rows.table.select(entity).columns, self._training_keys.select(entity).columns
            )
        last_cutoffs = np.full(trained_codes.max(initial=0) + 2, -np.inf)
        np.maximum.at(last_cutoffs, trained_codes, trained)
        horizon_lengths = rows.cutoffs.shift_by(self._horizon).values - rows.cutoffs.values
        label_ends = last_cutoffs[row_codes] + (1 - HORIZON_TOLERANCE) * horizon_lengths
        return np.asarray(rows.cutoffs.values < label_ends)

    @cached_property
    def _training_keys(self) -> pa.Table:
        return read_training_keys(self._directory)


def _add_means(
    evaluation: BatchEvaluation, labels: Labels, predictions: Array, all_predictions: Array
) -> BatchEvaluation:
    """Add the means of `labels` and their `predictions`, or without any, of `all_predictions`."""
    if not len(labels):
        return replace(evaluation, prediction_mean=float(all_predictions[:, -1].mean()))
    return replace(
        evaluation,
        label_mean=float(labels.compute_weighted_mean()[-1]),
        prediction_mean=float(np.average(predictions[:, -1], weights=labels.weights)),
    )
