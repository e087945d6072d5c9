"""Define the result of evaluating one scored batch against its outcomes."""

from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import Any

from foldloom.diagnostics.drift import ColumnDrift
from foldloom.versions.batch_history import BatchRecord


class BatchStatus(StrEnum):
    """Enumerates the results of evaluating a batch. The values appear in `monitor --json`."""

    PENDING = "pending"  # some labels are not complete
    HEALTHY = "healthy"
    DEGRADED = "degraded"
    IN_SAMPLE = "in_sample"  # the version was trained on these outcomes
    INCONCLUSIVE = "inconclusive"  # there is no score, or nothing to compare it with


@dataclass(frozen=True)
class BatchEvaluation:
    """Hold the figures of one batch. The field names are the keys of `monitor --json`."""

    cutoff: str | None
    model_version: int
    row_count: int
    scored_at: datetime
    is_ad_hoc: bool = False  # the caller passed the rows, although the spec has its own
    score: float | None = None  # None until all labels are complete
    status: BatchStatus = BatchStatus.PENDING
    metric: str | None = None
    score_low: float | None = None  # with `score_high`, the 95% interval
    score_high: float | None = None
    expected_score: float | None = None
    degradation_threshold: float | None = None  # the worst score that is normal
    prior_score: float | None = None
    provisional_score: float | None = None  # of the rows of a pending batch that have labels
    labelled_row_count: int = 0
    pending_row_count: int = 0
    # Over the labelled rows, if there are any. None for more than two classes.
    label_mean: float | None = None
    prediction_mean: float | None = None
    drift: list[ColumnDrift] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_record(cls, record: BatchRecord) -> "BatchEvaluation":
        """Return what is known of the batch `record` without its outcomes."""
        return cls(
            record.cutoff,
            record.model_version,
            record.row_count,
            record.scored_at,
            record.is_ad_hoc,
            drift=record.drift,
        )

    @property
    def is_judged(self) -> bool:
        """Whether the score was compared with the expected one."""
        return self.status in (BatchStatus.HEALTHY, BatchStatus.DEGRADED)

    @property
    def period(self) -> str:
        """The cutoff, or for a model without one, the time of scoring."""
        return self.cutoff or f"{self.scored_at:%Y-%m-%dT%H:%M:%S}"

    def describe_comparison(self) -> str:
        """Return one sentence with the scores of a batch that `is_judged`."""
        return (
            f"The batch of {self.period} is {self.status}: the {self.metric} of version "
            f"{self.model_version} is {self.score:.4g} on {self.labelled_row_count:,} rows; "
            f"{self.expected_score:.4g} was expected, and the threshold is "
            f"{self.degradation_threshold:.4g}."
        )

    def to_json(self) -> dict[str, Any]:
        """Return the evaluation as a JSON object."""
        return asdict(self) | {"scored_at": self.scored_at.isoformat(), "status": self.status.value}

    def to_table_row(self) -> dict[str, Any]:
        """Return the fields as scalars: `cutoff` is the `period`, and `drift` a column count."""
        row = self.to_json() | {"cutoff": self.period, "drift": len(self.drift)}
        return row | {"notes": " ".join(self.notes)}

    def mark_inconclusive(self, note: str) -> "BatchEvaluation":
        """Return a copy that is inconclusive, for the reason `note`."""
        return replace(self, status=BatchStatus.INCONCLUSIVE, notes=[*self.notes, note])
