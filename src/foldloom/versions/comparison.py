"""Score a candidate and a model version on the same rows, with a paired interval."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.ensemble.oof import compute_optional_score
from foldloom.inference.prediction_table import extract_predicted_values
from foldloom.inference.saved_model import load_model
from foldloom.metrics.builtin import Metric
from foldloom.metrics.confidence_intervals import (
    ConfidenceInterval,
    assign_jackknife_groups,
    compute_paired_difference,
)
from foldloom.pipeline.registration_result import ComparisonMethod, GateComparison
from foldloom.tables.join_keys import match_row_indices
from foldloom.tracking.oof_predictions import OutOfFoldSnapshot
from foldloom.utils.arrays import Array
from foldloom.versions.candidate import CandidateModel
from foldloom.versions.trained_rows import read_training_cutoffs, read_training_keys

# With fewer entities than this, a jackknife over them has too few degrees of freedom.
_MIN_ENTITY_COUNT = 10


def compute_score_difference(
    candidate: CandidateModel, positions: Array, other_values: Array
) -> ConfidenceInterval:
    """Return the score of `candidate` minus that of the predictions `other_values`.

    `positions` selects the rows of `other_values` among the out-of-fold rows. Errors are
    correlated within an entity and within a period, so the wider of the two intervals is returned.
    """
    rows = candidate.oof.row_indices[positions]
    labels = candidate.labels.take(rows)
    groupings = [assign_jackknife_groups(labels, labels.group)]
    entities = candidate.entity_codes[rows]
    if labels.group is None and _MIN_ENTITY_COUNT <= len(np.unique(entities)) < len(rows):
        groupings.append(assign_jackknife_groups(labels, entities))
    metric, labels = _prepare_scoring(candidate, positions)
    values = candidate.oof.values[positions]
    intervals = [
        compute_paired_difference(metric, labels, other_values, values, groups)
        for groups in groupings
    ]
    return max(intervals, key=lambda interval: np.nan_to_num(interval.high - interval.low))


def compare_predictions(
    candidate: CandidateModel, snapshot: OutOfFoldSnapshot, version: int, method: ComparisonMethod
) -> GateComparison | None:
    """Compare `candidate` with the `snapshot` of `version`, on the rows that both have predicted.

    Returns None if these rows are fewer than the gate's `min_rows`, or the metric is undefined.
    """
    if len(snapshot.keys) != len(candidate.oof_snapshot.keys):
        return None
    indices = match_row_indices(candidate.oof_snapshot.keys, snapshot.keys)
    positions = np.flatnonzero(indices >= 0)
    values = snapshot.values[indices[positions]]
    if class_names := candidate.labels.target.class_names:  # the positive class may have changed
        values = values[:, snapshot.labels.target.get_class_indices(class_names)]
    return _build_comparison(candidate, positions, values, version, method)


def compare_with_saved_model(
    candidate: CandidateModel, directory: Path, version: int
) -> GateComparison | None:
    """Compare `candidate` with the model of `version` in `directory`, on rows that it never saw.

    Returns None as `compare_predictions` does. Raises whatever prevents the model from predicting
    the candidate's data, even if there are no such rows.
    """
    positions = np.flatnonzero(_find_unseen_rows(candidate, directory))
    rows = candidate.oof.row_indices[positions] if len(positions) else np.arange(1)
    values = _predict_with_version(candidate, directory, rows)
    return _build_comparison(candidate, positions, values, version, ComparisonMethod.SAVED_MODEL)


def _prepare_scoring(candidate: CandidateModel, positions: Array) -> tuple[Metric, Labels]:
    """Return the metric and the labels by which the out-of-fold rows `positions` are compared.

    Each fold has its own fits and calibration, so ranks across folds are not comparable. A
    rank-based metric is therefore averaged over the folds, which the labels carry as their `group`.
    """
    metric = candidate.project.metric
    rows = candidate.oof.row_indices[positions]
    labels = candidate.labels.take(rows)
    if not metric.is_rank_based:
        return metric, labels
    fold_indices = np.zeros(len(candidate.labels), int)
    for index, fold in enumerate(candidate.folds):
        fold_indices[fold.validation] = index

    def average_fold_scores(subset: Labels, values: Array) -> float:
        assert subset.group is not None
        scores = []
        weights = []
        for index in np.unique(subset.group):
            fold_rows = np.flatnonzero(subset.group == index)
            score = compute_optional_score(metric, subset.take(fold_rows), values[fold_rows])
            if score is not None:
                scores.append(score)
                weights.append(subset.weights[fold_rows].sum())
        return float(np.average(scores, weights=weights)) if scores else np.nan

    return replace(metric, compute=average_fold_scores), replace(labels, group=fold_indices[rows])


def _build_comparison(
    candidate: CandidateModel,
    positions: Array,
    values: Array,
    version: int,
    method: ComparisonMethod,
) -> GateComparison | None:
    if len(positions) < candidate.project.spec.gate.min_rows:
        return None
    metric, labels = _prepare_scoring(candidate, positions)
    if labels.target.classes and len(np.unique(labels.values)) < 2:
        return None
    candidate_score = compute_optional_score(metric, labels, candidate.oof.values[positions])
    current_score = compute_optional_score(metric, labels, values)
    if candidate_score is None or current_score is None:
        return None
    difference = compute_score_difference(candidate, positions, values)
    return GateComparison(
        version, method, len(positions), candidate_score, current_score, difference
    )


def _find_unseen_rows(candidate: CandidateModel, directory: Path) -> Array:
    """Return a mask of the out-of-fold rows whose key is new to a version, or cutoff is later."""
    rows = candidate.oof.row_indices
    main_table = candidate.main_table
    training_keys = read_training_keys(directory).select(list(main_table.key))
    key_indices = match_row_indices(main_table.keys.take(rows).columns, training_keys.columns)
    is_unseen = key_indices < 0
    cutoffs = read_training_cutoffs(directory)
    if main_table.cutoffs and cutoffs is not None:
        is_unseen |= main_table.cutoffs.values[rows] > cutoffs[key_indices]
    return np.asarray(is_unseen & (candidate.labels.shift[rows] == 0))


def _predict_with_version(candidate: CandidateModel, directory: Path, rows: Array) -> Array:
    """Predict the `rows` of `candidate` with a version, from the candidate's files and cutoffs."""
    model = load_model(directory)
    project = candidate.project
    tables = {
        name: table.replace(path=str(project.table_files[name][0]))
        if len(project.table_files[name]) == 1
        else project.sources[name]
        for name, table in project.spec.tables.items()
        if name in model.manifest.tables
    }
    raw_rows = candidate.read_raw_rows(rows)
    predictions = model.predict_table(raw_rows, tables, cutoff=project.spec.cutoff)
    return extract_predicted_values(predictions, candidate.labels.target)
