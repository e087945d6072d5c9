"""Register the model of a run as a version, which becomes current if it passes the gate."""

import math
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.engine.executor import StepExecutor
from foldloom.engine.scheduler import Scheduler, StepResults, open_local_scheduler
from foldloom.ensemble.oof import OutOfFoldIndex
from foldloom.pipeline.registration_result import RegistrationOutcome, RegistrationResult
from foldloom.pipeline.training_run import COMMON_MODEL_FILES, TrainingRun
from foldloom.store.version_files import (
    OOF_PREDICTIONS_FILE_NAME,
    REPORT_FILE_NAME,
    TRAINING_CUTOFFS_FILE_NAME,
)
from foldloom.versions.candidate import CandidateModel
from foldloom.versions.degradation import summarize_validation
from foldloom.versions.drift_reference import build_reference_histograms
from foldloom.versions.gate import GateEvaluation, GateResult, evaluate_first_version
from foldloom.versions.registry import ModelRegistry, ModelVersion, format_current_time
from foldloom.versions.table_activity import find_table_ends


def check_registration(run: TrainingRun) -> None:
    """Raise `Mistake` if `run` has the option `release` but could not register its model."""
    if not run.options.release:
        return
    registry = ModelRegistry(run.project.spec_directory, run.project.spec.name)
    registry.require_writable()
    next_number = max(registry.list_version_numbers(), default=0) + 1
    directory = registry.get_version_directory(next_number)
    run.input_guard.check_paths(
        [directory / name for name in COMMON_MODEL_FILES],
        "Versions are stored in the spec's directory: move the table to a separate directory.",
    )


def register_model(
    run: TrainingRun, step_results: StepResults, *, in_process: bool = False
) -> RegistrationResult:
    """Release the model in the `step_results` of the published `run`, without an orchestrator.

    With `in_process`, the gate's steps are computed in this process instead of in workers.
    """
    return ModelRelease(run, step_results, in_process=in_process).register()


class ModelRelease:
    """Release the model of the published `run`. The parameters are those of `register_model`."""

    def __init__(
        self, run: TrainingRun, step_results: StepResults, *, in_process: bool = False
    ) -> None:
        self._run = run
        self._step_results = step_results
        self._in_process = in_process
        self._candidate = CandidateModel(run, step_results)
        self._registry = ModelRegistry(run.project.spec_directory, run.project.spec.name)
        self._evaluations: dict[int, GateEvaluation] = {}  # by the version that was current

    def prepare_comparison(self, scheduler: Scheduler) -> list[str]:
        """Train the current version's settings on `scheduler`, if the gate needs them.

        Returns:
            The names of the steps whose predictions the gate will read.
        """
        current = self._registry.get_current_version_number()
        if current is None or self._find_settled_version(current) is not None:
            return []
        evaluation = GateEvaluation(self._candidate, self._registry, current)
        evaluation.retrain_current_settings(scheduler)
        self._evaluations[current] = evaluation
        return [evaluation.retrained_steps.final_step] if evaluation.retrained_steps else []

    def register(self) -> RegistrationResult:
        """Apply the gate, and add the model to the registry unless a version equals it."""
        with self._run.project.store.acquire_shared_lock():
            # Training does not hold the lock, so it is repeated if another version became current.
            while (result := self._try_register()) is None:
                self._prepare_comparison_locally()
            decision = _describe_decision(result.version, self._registry)
            self._run.publish_version_report(
                self._step_results, version=result.version, decision=decision
            )
        return result

    def _prepare_comparison_locally(self) -> None:
        project = self._run.project
        executor = StepExecutor(
            project.store, project.spec.name, project.spec_directory, in_process=self._in_process
        )
        with open_local_scheduler(executor) as scheduler:
            scheduler.step_results = self._step_results
            self.prepare_comparison(scheduler)

    def _try_register(self) -> RegistrationResult | None:
        """Register the model, or return None if the comparison has to be prepared first."""
        with self._registry.acquire_lock():
            current = self._registry.get_current_version_number()
            if current is None:
                gate_result = evaluate_first_version(self._candidate)
            elif (number := self._find_settled_version(current)) is not None:
                status = "the current one" if number == current else "not the current one"
                reason = f"The model is the same as version {number}, which is {status}."
                return self._build_result(RegistrationOutcome.UNCHANGED, number, current, reason)
            elif current in self._evaluations:
                gate_result = self._evaluations[current].decide()
            else:
                return None
            return self._apply_decision(gate_result, current)

    def _apply_decision(self, gate_result: GateResult, current: int | None) -> RegistrationResult:
        number = self._find_equal_version()
        is_new = number is None
        if number is None:
            number = self._add_version(gate_result)
        elif gate_result.passed:
            self._registry.record_gate_promotion(number, gate_result.reason)
        remedy = f'"foldloom promote SPEC {number}" makes it current anyway.'
        if gate_result.passed:
            outcome = RegistrationOutcome.PROMOTED
            reason = f"Version {number} is now the current one: {gate_result.reason}."
        elif is_new:
            outcome = RegistrationOutcome.REFUSED
            reason = (
                f"Version {number} is kept but not made current: {gate_result.reason}. {remedy}"
            )
        else:
            outcome = RegistrationOutcome.UNCHANGED
            reason = (
                f"The model is the same as version {number}, which is still refused: "
                f"{gate_result.reason}. {remedy}"
            )
        return self._build_result(outcome, number, current, reason, gate_result)

    def _find_equal_version(self) -> int | None:
        """Return the version that has the candidate's model and problem, if there is one."""
        identity = (self._candidate.digest, self._candidate.problem_definition)
        for number, record in self._registry.read_versions().items():
            if (record.digest, record.problem) == identity:
                return number
        return None

    def _find_settled_version(self, current: int) -> int | None:
        """Return the equal version if it is `current`, or if the user has replaced it by that."""
        number = self._find_equal_version()
        if number is None or not (number == current or self._registry.is_overridden(number)):
            return None
        return number

    def _add_version(self, gate_result: GateResult) -> int:
        record = _build_version(self._candidate, gate_result)
        with (
            self._registry.add_version(record) as (number, directory),
            self._run.stage_model_files(self._step_results) as model_files,
        ):
            _write_version_files(directory, model_files, self._candidate)
            self._run.write_version_report(
                self._step_results,
                directory / REPORT_FILE_NAME,
                version=number,
                decision=_format_decision(gate_result.passed, gate_result.reason),
            )
        return number

    def _build_result(
        self,
        outcome: RegistrationOutcome,
        version: int,
        previous_version: int | None,
        reason: str,
        gate_result: GateResult | None = None,
    ) -> RegistrationResult:
        candidate = self._candidate
        return RegistrationResult(
            outcome=outcome,
            version=version,
            previous_version=previous_version,
            reason=reason,
            metric=candidate.project.spec.metric,
            score=_get_finite_score(candidate),
            prior_score=candidate.prior_score,
            bound=candidate.project.spec.gate.bound,
            setting_changes=gate_result.setting_changes if gate_result else (),
            comparison=gate_result.comparison if gate_result else None,
        )


def _describe_decision(version: int, registry: ModelRegistry) -> str:
    """Return the gate's latest decision that changed the status of `version`."""
    for promotion in reversed(registry.read_promotions()):
        if promotion.version == version and promotion.source == "gate":
            return _format_decision(True, promotion.reason)
    record = registry.read_version(version)
    return _format_decision(record.passed, record.reason)


def _format_decision(passed: bool, reason: str) -> str:
    return f"The gate {'promoted' if passed else 'refused'} it: {reason}."


def _get_finite_score(candidate: CandidateModel) -> float | None:
    return candidate.score if math.isfinite(candidate.score) else None


def _write_version_files(
    directory: Path, model_files: dict[str, Path], candidate: CandidateModel
) -> None:
    for name, source in model_files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, directory / name)
    candidate.oof_snapshot.save(directory / OOF_PREDICTIONS_FILE_NAME)
    if cutoffs := candidate.main_table.cutoffs:
        table = pa.table({"cutoff": cutoffs.values[candidate.original_row_indices]})
        pq.write_table(table, directory / TRAINING_CUTOFFS_FILE_NAME)


def _build_version(candidate: CandidateModel, gate_result: GateResult) -> ModelVersion:
    cutoffs = candidate.main_table.cutoffs
    histograms = build_reference_histograms(candidate)
    oof_index = OutOfFoldIndex.from_folds(candidate.labels, candidate.folds)
    validation = summarize_validation(
        candidate.project.metric,
        oof_index.labels,
        candidate.oof.values,
        oof_index.find_cross_fitted_rows(),
    )
    return ModelVersion(
        time=format_current_time(),
        digest=candidate.digest,
        metric=candidate.project.spec.metric,
        score=_get_finite_score(candidate),
        passed=gate_result.passed,
        reason=gate_result.reason,
        problem=candidate.problem_definition,
        axis=cutoffs.kind if cutoffs else None,
        profile=[histogram.model_dump(exclude_defaults=True) for histogram in histograms],
        settings=candidate.settings,
        table_ends=find_table_ends(candidate.open_related_tables()),
        validation=validation,
        prior_score=candidate.prior_score,
    )
