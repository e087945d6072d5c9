"""Define the Prefect flow that scores a batch of rows with the current model version."""

import foldloom.flows.runtime.telemetry  # noqa: F401

# isort: split
from dataclasses import asdict
from typing import Any, cast

from prefect import flow
from prefect.runtime import flow_run

from foldloom.errors import UsageError
from foldloom.flows.runtime.artifacts import create_drift_artifact
from foldloom.flows.runtime.liveness import register_process
from foldloom.flows.runtime.outcomes import conclude_scoring, conclude_stale
from foldloom.flows.runtime.run_names import get_flow_run_name
from foldloom.tasks.scoring import score_rows
from foldloom.versions.scoring import BatchScoringResult
from foldloom.versions.staleness import StaleDataError


@flow(
    name="foldloom score",
    flow_run_name=get_flow_run_name,
    persist_result=False,
    on_running=[register_process],
)
def score_flow(
    spec: str,
    data: str | None = None,
    rows: str | None = None,
    out: str | dict[str, Any] | None = None,
    cutoff: str | None = None,
    cutoff_from_schedule: bool = False,
    version: int | None = None,
    explain: bool | None = None,
    cause: str | None = None,
) -> BatchScoringResult:
    """Score a batch of rows, and report the columns that have drifted from training.

    Args:
        spec: The absolute path of the YAML spec.
        data: The base directory of the spec's paths. Default: the spec's directory.
        rows: The file or URL of the rows to score. Default: the spec's population or test table.
        out: A .parquet or .csv path or URL, or an object with the keys of the spec's scoring.out.
            Write credentials as ${NAME}. Default: scoring.out, or a file in scores/.
        cutoff: One cutoff for all rows. Default: the rows' own, or the end of the data.
        cutoff_from_schedule: Use the time that this run was scheduled for as the cutoff.
        version: The model version to use. Default: the current one.
        explain: Add each row's top feature contributions. Default: the spec's scoring.explain.
        cause: What started the run. It is shown in the run's name.
    """
    if cutoff and cutoff_from_schedule:
        raise UsageError('pass "cutoff" or "cutoff_from_schedule", not both.')
    try:
        batch: BatchScoringResult = score_rows(
            spec,
            data=data,
            rows=rows or None,
            out=out or None,
            cutoff=flow_run.scheduled_start_time if cutoff_from_schedule else cutoff or None,
            version=version,
            explain=explain,
        )
    except StaleDataError as error:
        payload = {"tables": [asdict(table) for table in error.tables]}
        return cast(BatchScoringResult, conclude_stale(error, cutoff=error.cutoff, payload=payload))
    create_drift_artifact(batch)
    return conclude_scoring(
        batch,
        f"{batch.format_summary()}.",
        version=batch.version,
        cutoff=batch.cutoff,
        is_unchanged=batch.is_unchanged,
        payload={
            "row_count": batch.row_count,
            "destination": batch.destination,
            "drifted_columns": [drift.column for drift in batch.drift],
        },
    )
