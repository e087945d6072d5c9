"""Evaluate all scored batches of a spec against the outcomes that have become known."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from foldloom.errors import Mistake
from foldloom.pipeline.input_guard import InputGuard
from foldloom.store.destinations import parse_output_path, translate_access_errors
from foldloom.utils.files import write_atomically
from foldloom.versions.batch_evaluation import BatchEvaluation, BatchStatus
from foldloom.versions.batch_history import BatchHistory, BatchRecord
from foldloom.versions.monitoring_page import render_monitoring_page
from foldloom.versions.outcome_history import OutcomeHistory
from foldloom.versions.outcomes import OutcomeReader
from foldloom.versions.registry import ModelVersion
from foldloom.versions.spec_file import SpecFile
from foldloom.versions.version_evaluator import VersionEvaluator

_PAGE_FILE_NAME = "monitoring.html"


@dataclass(frozen=True)
class MonitoringResult:
    """Hold the evaluation of each scored batch, sorted by cutoff and then by version."""

    name: str
    current_version: int | None
    batches: list[BatchEvaluation]
    page: Path | None = None  # the HTML file; None if there is no batch and no `out`

    @property
    def degraded_batch(self) -> BatchEvaluation | None:
        """The latest batch that could be judged, if it is degraded."""
        batch = self._find_latest_judged_batch()
        return batch if batch and batch.status == BatchStatus.DEGRADED else None

    @property
    def summary(self) -> str:
        """One sentence on the latest batch that could be judged."""
        if batch := self._find_latest_judged_batch():
            return batch.describe_comparison()
        if not self.batches:
            return f'No batch of "{self.name}" has been scored yet.'
        return "No batch can be compared with its expected score yet."

    def to_json(self) -> dict[str, Any]:
        """Return the object that `foldloom monitor --json` prints."""
        return {
            "batches": [batch.to_json() for batch in self.batches],
            "name": self.name,
            "current_version": self.current_version,
            "is_degraded": self.degraded_batch is not None,
            "page": self.page and str(self.page),
        }

    def _find_latest_judged_batch(self) -> BatchEvaluation | None:
        judged = [batch for batch in self.batches if batch.is_judged]
        # Of several batches of the latest cutoff, the spec's rows and the current version decide.
        latest = [batch for batch in judged if batch.cutoff == judged[-1].cutoff]
        return max(
            latest,
            key=lambda batch: (
                not (batch.cutoff and batch.is_ad_hoc),
                batch.model_version == self.current_version,
                batch.scored_at,
            ),
            default=None,
        )


def monitor_batches(
    spec: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> MonitoringResult:
    """Join past scores to their outcomes, compare them with the expected ones, and write a page.

    Args:
        spec: The path of the spec, whose tables are read as they are now.
        data: The base directory of the spec's relative paths. Default: the spec's directory.
        out: The HTML file to write. Default: `monitoring.html` among the spec's versions.
    """
    spec_file = SpecFile.read(spec)
    data_directory = spec_file.get_data_directory(data)
    registry = spec_file.model_registry
    page = registry.directory / _PAGE_FILE_NAME
    if out is not None:
        path = parse_output_path(out)
        guard = InputGuard()
        guard.add_spec(spec_file.spec, spec_file.path, data_directory)
        stored_files = (file for file in registry.directory.rglob("*") if file != page)
        guard.add_files(stored_files, "a file of a model version or a batch")
        guard.check_output_file(path)
        page = path
    current_version = registry.get_current_version_number()
    batches = _evaluate_batches(spec_file, data_directory, current_version)
    result = MonitoringResult(spec_file.spec.name, current_version, batches)
    if out is None and not batches:
        return result
    html = render_monitoring_page(result.name, result.summary, batches, result.degraded_batch)
    with (
        translate_access_errors(page.parent, "Give another path with --out."),
        write_atomically(page) as temporary_path,
    ):
        temporary_path.write_text(html, encoding="utf-8")
    return replace(result, page=page)


def _evaluate_batches(
    spec_file: SpecFile, data_directory: Path, current_version: int | None
) -> list[BatchEvaluation]:
    registry = spec_file.model_registry
    history = BatchHistory(registry)
    versions = registry.read_versions()
    outcome_reader = OutcomeReader(spec_file.spec, data_directory)
    outcome_history = OutcomeHistory(history)

    @cache
    def get_evaluator(number: int) -> VersionEvaluator:
        return VersionEvaluator(
            versions[number],
            registry.get_version_directory(number),
            spec_file.directory,
            outcome_reader,
            outcome_history,
            spec_file.spec.monitor.tolerance,
        )

    def evaluate_batch(record: BatchRecord) -> BatchEvaluation:
        number = record.model_version
        is_deleted = _is_version_deleted(record, versions)
        if is_deleted:
            number = min(versions, key=lambda other: abs(other - number), default=number)
        unevaluated = BatchEvaluation.from_record(record)
        deletion_note = f"Version {record.model_version} was deleted."
        try:
            rows = history.read_rows(record)
            if is_deleted and not (versions and get_evaluator(number).can_evaluate(record, rows)):
                return unevaluated.mark_inconclusive(deletion_note)
            evaluation = get_evaluator(number).evaluate_batch(
                record, rows, is_own_batch=not is_deleted
            )
        except Mistake as error:
            # An earlier version may need a table or a column that no longer exists.
            if number == current_version and not is_deleted:
                raise
            return unevaluated.mark_inconclusive(f"Its outcomes cannot be read: {error}")
        if not is_deleted:
            return evaluation
        note = f"{deletion_note} The label and the metric are those of version {number}."
        return replace(evaluation, notes=[note, *evaluation.notes])

    return [evaluate_batch(record) for record in history.read_records()]


def _is_version_deleted(record: BatchRecord, versions: Mapping[int, ModelVersion]) -> bool:
    """Return whether the version of `record` is gone. A later one may have taken its number."""
    version = versions.get(record.model_version)
    return version is None or datetime.fromisoformat(version.time) > record.scored_at
