"""Define the task that scores a batch of rows with a registered model."""

from datetime import datetime
from typing import Any

from prefect import get_run_logger

from foldloom.tasks.policy import define_task
from foldloom.versions.scoring import BatchScoringResult, score_batch


@define_task(run_name="score", tags=["scoring"])
def score_rows(
    spec: str,
    *,
    data: str | None,
    rows: str | None,
    out: str | dict[str, Any] | None,
    cutoff: datetime | str | None,
    version: int | None,
    explain: bool | None,
) -> BatchScoringResult:
    """Score a batch and log the columns that drifted. The parameters are `score_batch`'s."""
    batch = score_batch(
        spec, data=data, rows=rows, out=out, cutoff=cutoff, version=version, explain=explain
    )
    logger = get_run_logger()
    logger.info("%s.", batch.format_summary())
    for drift in batch.drift:
        logger.warning("%s has drifted: %s", drift.column, drift.detail)
    return batch
