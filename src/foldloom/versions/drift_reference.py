"""Build the histograms of a new model version, against which its batches are checked for drift."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from foldloom.dataset.matrix import Matrix
from foldloom.diagnostics.drift import (
    PREDICTIONS_BLOCK_NAME,
    build_drift_histograms,
    build_prediction_matrix,
)
from foldloom.diagnostics.histogram import Histogram
from foldloom.engine.identifiers import StepId
from foldloom.errors import Mistake
from foldloom.inference.manifest import MANIFEST_FILE_NAME, Manifest
from foldloom.inference.predictor import Predictor
from foldloom.pipeline.graphs.saved_components import SHARED_STATE_KEY
from foldloom.pipeline.graphs.training import ASSEMBLE_MODEL
from foldloom.pipeline.identifiers import StepKind
from foldloom.tables.cutoff_override import prepare_with_cutoffs
from foldloom.tables.related_table import RelatedTable
from foldloom.tables.times import TimeArray
from foldloom.utils.arrays import Array, sample_row_indices
from foldloom.utils.cpu import get_cpu_count
from foldloom.utils.files import read_json
from foldloom.versions.candidate import CandidateModel

logger = logging.getLogger("foldloom")

_BACKTEST_ROW_COUNT = 2_000
_BACKTEST_CUTOFF_COUNT = 3
_BACKTEST_STEP_FRACTION = 1 / 8  # of the history before the cutoff
_MAX_HISTORY_SAMPLE_ROWS = 100_000
_DEFAULT_STEP = 28  # in the unit of time features, where no table has a history


def build_reference_histograms(candidate: CandidateModel) -> list[Histogram]:
    """Return the histograms of the predictions of `candidate`, and of its label-free features."""
    cutoffs = candidate.main_table.cutoffs.values if candidate.main_table.cutoffs else None
    predictions = build_prediction_matrix(candidate.oof.values, candidate.labels.target)
    histograms = build_drift_histograms(
        PREDICTIONS_BLOCK_NAME,
        predictions,
        np.arange(len(predictions)),
        None if cutoffs is None else cutoffs[candidate.oof.row_indices],
    )
    manifest = Manifest.model_validate(
        read_json(candidate.get_file_path(ASSEMBLE_MODEL, MANIFEST_FILE_NAME))
    )
    rows = candidate.original_row_indices
    earlier_features: Mapping[str, Matrix] = {}
    earlier_cutoffs = np.empty(0)
    if cutoffs is not None and np.ptp(cutoffs[rows]) == 0:
        try:
            earlier_features, earlier_cutoffs = _compute_earlier_features(candidate, manifest)
        except Mistake as error:  # a user's block may reject cutoffs that training did not have
            logger.warning("Drift detection will not allow for growth: %s", error)
    for name, block in manifest.blocks.items():
        if SHARED_STATE_KEY not in block.states:
            continue
        step_name = StepId(StepKind.COMPUTE_FEATURES, name).name
        features = Matrix.open(candidate.get_file_path(step_name, "features.parquet"))
        block_rows, block_cutoffs = rows, cutoffs
        if cutoffs is not None and name in earlier_features:
            features = _concat_rows(earlier_features[name], features.take(rows))
            block_rows = np.arange(len(features))
            block_cutoffs = np.append(earlier_cutoffs, cutoffs[rows])
        if not any(name in model.settings["blocks"] for model in manifest.models.values()):
            # Its sparse columns are candidates for selection, one for each product or word.
            features = features.select(np.arange(len(features.columns)))
        histograms += build_drift_histograms(name, features, block_rows, block_cutoffs)
    return histograms


def _compute_earlier_features(
    candidate: CandidateModel, manifest: Manifest
) -> tuple[Mapping[str, Matrix], Array]:
    """Return the features by block of sampled training rows at earlier cutoffs, and the cutoffs.

    One training cutoff shows no trend, so this backtest measures how each feature grows.
    """
    state_directories = tuple(
        f"{directory}/" for block in manifest.blocks.values() for directory in block.states.values()
    )
    files = {
        name: candidate.get_file_path(ASSEMBLE_MODEL, name)
        for name in candidate.list_file_names(ASSEMBLE_MODEL)
        if name.startswith(state_directories)
    }
    predictor = Predictor(manifest.replace(models={}), files, candidate.project.spec_directory)
    tables = candidate.open_related_tables()
    rows = candidate.original_row_indices
    sample = rows[sample_row_indices(len(rows), _BACKTEST_ROW_COUNT)]
    main = candidate.main_table.take(np.tile(sample, _BACKTEST_CUTOFF_COUNT))
    assert main.cutoffs is not None
    step_counts = np.repeat(np.arange(_BACKTEST_CUTOFF_COUNT, 0, -1), len(sample))
    cutoffs = main.cutoffs.values - step_counts * _select_backtest_step(main.cutoffs, tables)
    earlier = prepare_with_cutoffs(
        main.table, main.name, manifest.rows, main.cutoffs.with_values(cutoffs)
    )
    earlier = replace(earlier, reserved_columns=main.reserved_columns)
    return predictor.compute_shared_features(earlier, tables, get_cpu_count()), cutoffs


def _select_backtest_step(cutoffs: TimeArray, tables: Mapping[str, RelatedTable]) -> float:
    """Return the time between backtest cutoffs, so that all lie within the history of `tables`."""
    cutoff = cutoffs.values[0]
    history_lengths = []
    for table in tables.values():
        if not table.has_time:
            continue
        times = table.sample_rows(_MAX_HISTORY_SAMPLE_ROWS).read_times().values
        if len(past_times := times[times < cutoff]):
            history_lengths.append(cutoff - np.quantile(past_times, 0.05))  # skips placeholders
    if not history_lengths:
        return _DEFAULT_STEP * cutoffs.unit
    step = float(min(history_lengths)) * _BACKTEST_STEP_FRACTION
    return step // cutoffs.unit * cutoffs.unit or step


def _concat_rows(first: Matrix, second: Matrix) -> Matrix:
    row_count = len(first) + len(second)
    parts = [(np.arange(len(first)), first), (np.arange(len(first), row_count), second)]
    return Matrix.scatter_rows(parts, row_count)
