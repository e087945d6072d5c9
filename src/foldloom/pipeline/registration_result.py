"""Define the result of registering a model, which `TrainingResult` and the flows report."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from foldloom.metrics.confidence_intervals import ConfidenceInterval


class RegistrationOutcome(StrEnum):
    """Enumerate what a release does to the model registry."""

    PROMOTED = "promoted"  # the model became the current version
    REFUSED = "refused"  # the model is a new version, but it failed the gate
    UNCHANGED = "unchanged"  # the model equals an existing version, and the registry is as it was


class ComparisonMethod(StrEnum):
    """Enumerate the sources of the predictions that represent the current version."""

    RETRAINED = "retrained"  # its settings, trained on the candidate's rows and folds
    STORED_PREDICTIONS = "stored predictions"  # its out-of-fold predictions
    SAVED_MODEL = "saved model"  # its model, on rows that it was not trained on


@dataclass(frozen=True)
class GateComparison:
    """Hold the scores of a candidate and of `version` on the same `row_count` rows."""

    version: int
    method: ComparisonMethod
    row_count: int
    candidate_score: float
    current_score: float
    difference: "ConfidenceInterval"  # `candidate_score` minus `current_score`, paired


@dataclass(frozen=True)
class RegistrationResult:
    """Hold the outcome of a release, its reason, and the figures that the gate used."""

    outcome: RegistrationOutcome
    version: int  # of the run's model
    previous_version: int | None  # the version that was current before the release
    reason: str  # complete sentences
    metric: str
    score: float | None  # out of fold
    prior_score: float | None = None  # of the prior, on the same rows
    bound: float | None = None
    setting_changes: tuple[str, ...] = ()  # relative to `previous_version`
    comparison: GateComparison | None = None  # None if the gate needed none, or could make none

    @property
    def current_version(self) -> int | None:
        """Return the version that is current after the release."""
        is_promoted = self.outcome is RegistrationOutcome.PROMOTED
        return self.version if is_promoted else self.previous_version

    @property
    def is_current(self) -> bool:
        """Return whether the run's model is the current version."""
        return self.version == self.current_version
