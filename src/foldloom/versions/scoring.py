"""Score a batch of rows with a registered model version."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from foldloom.diagnostics.drift import (
    PREDICTIONS_BLOCK_NAME,
    ColumnDrift,
    Histogram,
    build_prediction_matrix,
    detect_drift,
)
from foldloom.errors import UsageError
from foldloom.inference.destinations.destination import (
    DestinationInput,
    fill_cutoff_placeholder,
    format_destination,
    get_local_path,
    write_scores,
)
from foldloom.inference.destinations.score_table import build_score_table
from foldloom.inference.prediction_table import (
    extract_predicted_values,
    get_prediction_column_names,
)
from foldloom.inference.saved_model import SavedModel, load_model
from foldloom.pipeline.input_guard import InputGuard
from foldloom.project.validation import check_scoring
from foldloom.readers.sources import TableInput, as_source, resolve_source_path
from foldloom.utils.cpu import get_cpu_count
from foldloom.versions.batch_destination import (
    format_cutoff_name,
    make_default_destination,
    select_destination,
)
from foldloom.versions.batch_history import BatchHistory, BatchRecord, hash_row_keys
from foldloom.versions.batch_inputs import BatchInputs, BatchLoader
from foldloom.versions.batch_recording import build_batch_rows, write_and_record
from foldloom.versions.cutoffs import format_cutoff
from foldloom.versions.registry import ModelVersion
from foldloom.versions.spec_file import SpecFile, resolve_model_tables

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class BatchScoringResult:
    """Describe a scored batch: its destination, model version, cutoff and drifted columns."""

    path: Path | None  # None unless the destination is a local path
    version: int
    row_count: int
    drift: list[ColumnDrift]  # only the drifted columns, by descending PSI
    cutoff: str | None  # the latest cutoff of the rows; None if the model has no cutoff
    is_training_cutoff: bool  # `cutoff` is the fixed one that the model was trained at
    destination: str  # for display, without credentials
    is_unchanged: bool  # this version had already made these predictions at this cutoff
    table: pa.Table = field(repr=False)  # the rows that were written

    @cached_property
    def predictions(self) -> "pd.DataFrame":
        """The rows that were written, as a DataFrame."""
        frame: pd.DataFrame = self.table.to_pandas()
        return frame

    def format_summary(self) -> str:
        """Return one line that says what was written, and where."""
        cutoff = f" at cutoff {self.cutoff}" if self.cutoff else ""
        if self.is_training_cutoff:
            cutoff += ", that of training,"
        return (
            f"Wrote {self.row_count:,} predictions of version {self.version}{cutoff} to "
            f"{self.destination}{' (unchanged)' if self.is_unchanged else ''}"
        )


def score_batch(
    spec: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    rows: TableInput | None = None,
    tables: Mapping[str, TableInput] | None = None,
    out: DestinationInput | None = None,
    cutoff: date | str | float | None = None,
    version: int | None = None,
    explain: bool | None = None,
) -> BatchScoringResult:
    """Predict a batch with a model version, detect drift, and write and record the predictions.

    Args:
        spec: The path of the spec, whose related tables are read as they are now.
        data: The base directory of the spec's relative paths. Default: the spec's directory.
        rows: The rows to predict. Default: the spec's population or test table.
        tables: Related tables, by name, that replace those of the spec.
        out: A Parquet or CSV path or URL, or the keys of `scoring.out` as a mapping. Default:
            `scoring.out`, or else a file in `scores/` beside the spec.
        cutoff: The cutoff of every row. Default: the rows' own, or else the end of the data.
        version: The model version. Default: the current one.
        explain: Whether to add each row's largest SHAP values. Default: `scoring.explain`.

    Raises:
        StaleDataError: If a table is stale. Nothing is written.
    """
    now = datetime.now(UTC)
    spec_file = SpecFile.read(spec)
    if spec_file.spec.scoring.stale_after:
        check_scoring(spec_file.spec)
    data_directory = spec_file.get_data_directory(data)
    # The scores of other rows than the spec's own must not replace those of a scheduled run.
    has_given_rows = rows is not None
    is_ad_hoc = has_given_rows and bool(spec_file.spec.population or spec_file.spec.test)
    destination = select_destination(spec_file, out, is_ad_hoc)
    registry = spec_file.model_registry
    if version is None:
        version = registry.require_current_version_number()
    version_record = registry.read_version(version)
    model = load_model(registry.get_version_directory(version))
    if rows is None:
        rows = _get_default_rows(spec_file, data_directory)
    table_inputs = resolve_model_tables(spec_file.spec, model.manifest, data_directory)
    table_inputs |= tables or {}
    history = BatchHistory(registry)
    loader = BatchLoader(
        spec_file.spec, registry, version, model, table_inputs, history.read_records(), now
    )
    inputs = loader.load(rows, cutoff)

    settings = model.manifest.rows
    cutoff_name = format_cutoff_name(inputs, settings.timezone)
    is_identified_by_cutoff = inputs.has_common_cutoff and not has_given_rows
    key_digest = None if is_identified_by_cutoff else hash_row_keys(inputs.main)
    if destination is None:
        file_digest = key_digest if is_ad_hoc else None
        destination = make_default_destination(spec_file, cutoff_name, file_digest, now)
    destination = fill_cutoff_placeholder(destination, cutoff_name)
    guard = _build_guard(spec_file, model, data_directory, {**table_inputs, "rows": rows})
    guard.check_destination(destination)

    should_explain = spec_file.spec.scoring.explain if explain is None else explain
    table, drift = _predict_batch(model, version_record, inputs, should_explain)
    scores = build_score_table(table, inputs.main, settings, inputs.cutoff, version)
    record = BatchRecord(
        cutoff=inputs.cutoff and format_cutoff(inputs.cutoff, settings.timezone),
        cutoff_value=inputs.cutoff and inputs.cutoff.values[0],
        axis=inputs.main.cutoffs.kind if inputs.main.cutoffs else None,
        model_version=version,
        row_count=len(table),
        scored_at=now,
        key=list(inputs.main.key),
        dialect=settings.dialect,
        tables=inputs.table_states,
        drift=drift,
        key_digest=key_digest,
        is_ad_hoc=is_ad_hoc,
    )
    predictions = table.select(get_prediction_column_names(model.predictor.target))
    batch_rows = build_batch_rows(spec_file.spec, inputs.main, predictions)
    is_unchanged = write_and_record(
        partial(write_scores, scores, destination), history, record, batch_rows
    )
    return BatchScoringResult(
        path=get_local_path(destination),
        version=version,
        row_count=len(table),
        drift=drift,
        cutoff=record.cutoff,
        is_training_cutoff=inputs.is_training_cutoff,
        destination=format_destination(destination),
        is_unchanged=is_unchanged,
        table=scores.table,
    )


def _get_default_rows(spec_file: SpecFile, data_directory: Path) -> TableInput | None:
    """Return the spec's test table, or None if its population supplies the rows."""
    if spec_file.spec.test is not None:
        return resolve_source_path(spec_file.spec.test, data_directory)
    if spec_file.spec.population is None:
        raise UsageError(
            'the spec has no "population" or "test" table. Pass the rows to score with --rows.'
        )
    return None


def _build_guard(
    spec_file: SpecFile,
    model: SavedModel,
    data_directory: Path,
    table_inputs: Mapping[str, TableInput | None],
) -> InputGuard:
    guard = InputGuard()
    guard.add_spec(spec_file.spec, spec_file.path, data_directory)
    for name, table_input in table_inputs.items():
        if table_input is not None and (source := as_source(table_input, name)):
            guard.add_sources({name: source})
    guard.add_model(model)
    guard.add_files(spec_file.model_registry.directory.rglob("*"), "a file of a model version")
    return guard


def _predict_batch(
    model: SavedModel, version: ModelVersion, inputs: BatchInputs, explain: bool
) -> tuple[pa.Table, list[ColumnDrift]]:
    """Return the predictions of `inputs`, and the columns that drifted from `version`."""
    main, predictor = inputs.main, model.predictor
    features = predictor.compute_shared_features(main, inputs.related, get_cpu_count())
    table = predictor.predict(main, inputs.related, get_cpu_count(), features, explain=explain)
    if not len(main):
        return table, []
    predictions = build_prediction_matrix(
        extract_predicted_values(table, predictor.target), predictor.target
    )
    histograms = [Histogram(**stored) for stored in version.profile]
    columns = features | {PREDICTIONS_BLOCK_NAME: predictions}
    return table, detect_drift(histograms, columns, main.cutoffs.values if main.cutoffs else None)
