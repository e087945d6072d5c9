"""Decide whether a newly trained model passes the spec's gate and is promoted."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foldloom.engine.scheduler import Scheduler
from foldloom.errors import Mistake, StepFailed
from foldloom.inference.saved_model import load_model
from foldloom.pipeline.registration_result import ComparisonMethod, GateComparison
from foldloom.store.version_files import OOF_PREDICTIONS_FILE_NAME
from foldloom.tracking.oof_predictions import OutOfFoldSnapshot
from foldloom.versions.candidate import CandidateModel
from foldloom.versions.comparison import (
    compare_predictions,
    compare_with_saved_model,
    compute_score_difference,
)
from foldloom.versions.registry import ModelRegistry
from foldloom.versions.retraining import RetrainedSteps, retrain_settings
from foldloom.versions.settings import TrainingSettings
from foldloom.versions.trained_rows import read_training_cutoffs

_MAX_LISTED_CHANGES = 4
_SCORE_SOURCES = {
    ComparisonMethod.RETRAINED: "the settings of version {} trained on the same data",
    ComparisonMethod.STORED_PREDICTIONS: "the out-of-fold predictions of version {}",
    ComparisonMethod.SAVED_MODEL: "the model of version {}, which never saw them",
}
_CONCLUSIONS = {1: "clearly better", 0: "not clearly worse", -1: "clearly worse"}


@dataclass(frozen=True)
class GateResult:
    """Hold the gate's decision and its explanation."""

    passed: bool
    reason: str  # a lower-case clause, printed after the registration status
    setting_changes: tuple[str, ...] = ()
    comparison: GateComparison | None = None


def evaluate_first_version(candidate: CandidateModel) -> GateResult:
    """Check `candidate` when no version is current."""
    reason = f"{_describe_score(candidate)}, and no version was current"
    return _check_bound(candidate) or GateResult(math.isfinite(candidate.score), reason)


class GateEvaluation:
    """Check `candidate` against the version `current` of `registry`.

    Call `retrain_current_settings`, which can take as long as a training run, then `decide`.
    """

    def __init__(self, candidate: CandidateModel, registry: ModelRegistry, current: int) -> None:
        self._candidate = candidate
        self._metric = candidate.project.metric
        self._registry = registry
        self._current = current
        self._record = registry.read_version(current)
        self._directory = registry.get_version_directory(current)
        self.retrained_steps: RetrainedSteps | None = None
        self._retraining_error = "they were not trained"

    def retrain_current_settings(self, scheduler: Scheduler) -> None:
        """Train the current version's settings on `scheduler`, if the decision depends on them."""
        if self._result_without_comparison is not None:
            return
        candidate = self._candidate
        try:
            settings = self._record.settings or TrainingSettings.from_manifest(
                load_model(self._directory).manifest, candidate.settings
            )
            self.retrained_steps = retrain_settings(
                candidate.run, candidate.settings, settings, scheduler, f"version {self._current}"
            )
        except (Mistake, StepFailed) as error:
            self._retraining_error = _describe_error(error)

    def decide(self) -> GateResult:
        """Return whether the candidate replaces the current version."""
        result = self._result_without_comparison or self._compare()
        has_prior_check = result.passed and self._candidate.project.spec.gate.compare
        if has_prior_check and (failure := self._describe_lack_of_skill()):
            result = replace(result, passed=False, reason=failure)
        return replace(result, setting_changes=(*self._model_changes, *self._evaluation_changes))

    @cached_property
    def _model_changes(self) -> list[str]:
        settings = self._record.settings
        return self._candidate.settings.list_model_changes(settings) if settings else []

    @cached_property
    def _evaluation_changes(self) -> list[str]:
        settings = self._record.settings
        return self._candidate.settings.list_evaluation_changes(settings) if settings else []

    @cached_property
    def _result_without_comparison(self) -> GateResult | None:
        """Return the result before the check against the prior, unless it needs a comparison."""
        candidate = self._candidate
        if change := self._describe_problem_change():
            return GateResult(False, f"{change}, so version {self._current} is not comparable")
        bound_result = _check_bound(candidate)
        if bound_result and not (bound_result.passed and candidate.project.spec.gate.compare):
            return bound_result
        if failure := self._describe_older_data():
            return GateResult(False, failure)
        if self._record.settings is None or self._model_changes:
            return None
        reason = f"it has the settings of version {self._current}"
        if self._evaluation_changes:
            reason += f" except for {_format_changes(self._evaluation_changes)}"
        reason += f", and {bound_result.reason if bound_result else _describe_score(candidate)}"
        if candidate.prior_score is not None:
            reason += f", better than the prior's {candidate.prior_score:.5g}"
        return GateResult(True, reason)

    def _describe_problem_change(self) -> str | None:
        for name, new_value in self._candidate.problem_definition.items():
            old_value = self._record.problem.get(name)
            if old_value != new_value:
                return f"its {name} changed from {json.dumps(old_value)} to {json.dumps(new_value)}"
        cutoffs = self._candidate.main_table.cutoffs
        if self._record.axis != (cutoffs.kind if cutoffs else None):
            return "its kind of cutoff changed"
        return None

    def _describe_older_data(self) -> str | None:
        cutoffs = self._candidate.main_table.cutoffs
        trained_cutoffs = read_training_cutoffs(self._directory)
        # Another holdout, calendar or filter can legitimately end the training rows earlier.
        has_same_rows = self._record.settings is not None and not self._evaluation_changes
        if cutoffs is None or not has_same_rows or trained_cutoffs is None:
            return None
        if cutoffs.values.max() < trained_cutoffs.max():
            return f"its training rows end before those of version {self._current}"
        return None

    def _describe_lack_of_skill(self) -> str | None:
        """Return why the candidate is no better than the prior, or None if it is better.

        On noise, about half of all models beat the prior by chance. So a gain that is within its
        interval counts only if the score is nearer to the current version's than to the prior's.
        """
        candidate = self._candidate
        score, prior_score = candidate.score, candidate.prior_score
        if not math.isfinite(score):
            return _describe_score(candidate)
        if prior_score is None:
            return None
        sign = self._metric.sign
        failure = f"{_describe_score(candidate)}, no better than the prior's {prior_score:.5g}"
        if sign * score >= sign * prior_score:
            return failure
        current_score = self._record.score
        if current_score is None or self._record.metric != candidate.project.spec.metric:
            return None
        if sign * score <= sign * (prior_score + current_score) / 2:
            return None
        prior_values = candidate.prior_predictions.values
        gain = compute_score_difference(candidate, np.arange(len(prior_values)), prior_values)
        if gain.get_change_direction(self._metric) > 0:
            return None
        return f"{failure} beyond chance, with a difference of {gain:+.3g}"

    def _compare(self) -> GateResult:
        candidate = self._candidate
        if self._record.settings is None:
            context = f"version {self._current} has only the settings that its model records"
        else:
            context = f"it changes {_format_changes(self._model_changes)}"
        if self.retrained_steps is None:
            context += f", and the current settings cannot be trained ({self._retraining_error})"
            return self._compare_without_retraining(context)
        snapshot = candidate.build_oof_snapshot(
            self.retrained_steps.label_step, self.retrained_steps.final_step
        )
        comparison = compare_predictions(
            candidate, snapshot, self._current, ComparisonMethod.RETRAINED
        )
        result = self._judge_comparison(context, comparison)
        if result.passed or not self._was_refused_before():
            return result
        return self._compare_with_aging_model(result)

    def _compare_without_retraining(self, context: str) -> GateResult:
        """Compare with the current version's stored predictions, or else with its model."""
        candidate = self._candidate
        comparison = None
        path = self._directory / OOF_PREDICTIONS_FILE_NAME
        # Predictions from other folds may have used later rows, or rows of the same group.
        has_same_folds = not any(name.startswith("folds") for name in self._evaluation_changes)
        if has_same_folds:
            with suppress(OSError, ValueError):  # the file is absent or damaged
                snapshot = OutOfFoldSnapshot.load(path)
                method = ComparisonMethod.STORED_PREDICTIONS
                comparison = compare_predictions(candidate, snapshot, self._current, method)
        try:
            comparison = comparison or compare_with_saved_model(
                candidate, self._directory, self._current
            )
        except Exception as error:  # a model that cannot predict is worse than any that can
            failure = f"version {self._current} cannot predict the rows ({_describe_error(error)})"
            return GateResult(True, f"{context}; {failure}")
        return self._judge_comparison(context, comparison)

    def _was_refused_before(self) -> bool:
        """Return whether the gate refused the same settings on other data since `current`."""
        candidate = self._candidate
        return any(
            number > self._current
            and not record.passed
            and record.digest != candidate.digest
            and record.settings is not None
            and not candidate.settings.list_model_changes(record.settings)
            for number, record in self._registry.read_versions().items()
        )

    def _compare_with_aging_model(self, refusal: GateResult) -> GateResult:
        """Return `refusal`, unless the candidate is clearly better than the model that is in use.

        While a refused edit stays in the spec, nothing retrains the current version.
        """
        try:
            comparison = compare_with_saved_model(self._candidate, self._directory, self._current)
        except Exception:  # the retrained settings have shown that the candidate is worse
            comparison = None
        if comparison and comparison.difference.get_change_direction(self._metric) > 0:
            context = f"its settings are worse, but version {self._current} is out of date"
            return self._judge_comparison(context, comparison)
        reason = (
            f"{refusal.reason}; version {self._current}, of {self._record.time[:10]}, is not "
            "retrained until the change is reverted"
        )
        return GateResult(False, reason, comparison=refusal.comparison)

    def _judge_comparison(self, context: str, comparison: GateComparison | None) -> GateResult:
        spec = self._candidate.project.spec
        if comparison is None:
            reason = (
                f"{context}; a comparison needs {spec.gate.min_rows:,} rows that both can predict "
                f"without having been trained on them, and on which {spec.metric} is defined"
            )
            return GateResult(False, reason)
        direction = comparison.difference.get_change_direction(self._metric)
        source = _SCORE_SOURCES[comparison.method].format(comparison.version)
        reason = (
            f"{context}; on {comparison.row_count:,} rows its {spec.metric} is "
            f"{comparison.candidate_score:.5g} against {comparison.current_score:.5g} for "
            f"{source}, a difference of {comparison.difference:+.3g}, which is "
            f"{_CONCLUSIONS[direction]}"
        )
        return GateResult(direction >= 0, reason, comparison=comparison)


def _check_bound(candidate: CandidateModel) -> GateResult | None:
    """Return whether the score of `candidate` is within the gate's bound, if it has one."""
    bound = candidate.project.spec.gate.bound
    if bound is None:
        return None
    sign = candidate.project.metric.sign
    passed = sign * candidate.score <= sign * bound
    relation = "within" if passed else "outside"
    return GateResult(passed, f"{_describe_score(candidate)}, {relation} the bound of {bound:g}")


def _describe_score(candidate: CandidateModel) -> str:
    return f"its out-of-fold {candidate.project.spec.metric} is {candidate.score:.5g}"


def _describe_error(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__


def _format_changes(changes: list[str]) -> str:
    text = ", ".join(changes[:_MAX_LISTED_CHANGES])
    omitted_count = len(changes) - _MAX_LISTED_CHANGES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
