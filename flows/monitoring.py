"""Define the Prefect flow that compares past scores with their outcomes."""

import foldloom.flows.runtime.telemetry  # noqa: F401

# isort: split
from prefect import flow

from foldloom.flows.runtime.artifacts import create_page_link, create_table
from foldloom.flows.runtime.liveness import register_process
from foldloom.flows.runtime.outcomes import (
    conclude_degraded,
    conclude_monitoring,
    emit_degradation_once,
)
from foldloom.flows.runtime.run_names import get_flow_run_name
from foldloom.tasks.monitoring import evaluate_batches
from foldloom.versions.batch_evaluation import BatchStatus
from foldloom.versions.monitoring import MonitoringResult
from foldloom.versions.spec_file import SpecFile

_MAX_ARTIFACT_ROWS = 100
_ARTIFACT_FIELDS = (
    "cutoff",
    "model_version",
    "status",
    "row_count",
    "metric",
    "score",
    "expected_score",
    "degradation_threshold",
    "drift",
)


@flow(
    name="foldloom monitor",
    flow_run_name=get_flow_run_name,
    persist_result=False,
    on_running=[register_process],
)
def monitor_flow(spec: str, data: str | None = None, cause: str | None = None) -> MonitoringResult:
    """Compare past scores with their outcomes. End as Degraded if the latest complete batch is.

    Args:
        spec: The absolute path of the YAML spec.
        data: The base directory of the spec's paths. Default: the spec's directory.
        cause: Why the run started, for its name.
    """
    result: MonitoringResult = evaluate_batches(spec, data)
    _create_artifacts(result)
    retrain = SpecFile.read(spec).spec.monitor.retrain
    latest = result.degraded_batch
    for batch in result.batches:
        # A batch that a later one has superseded is announced too, but starts no retraining.
        if batch.status == BatchStatus.DEGRADED and not (latest and latest.period == batch.period):
            emit_degradation_once(
                batch.describe_comparison(),
                version=batch.model_version,
                cutoff=batch.period,
                payload=batch.to_table_row(),
            )
    if latest is None:
        return conclude_monitoring(result, result.summary)
    return conclude_degraded(
        result,
        result.summary,
        version=latest.model_version,
        cutoff=latest.period,
        payload=latest.to_table_row() | {"page": result.page},
        retrain=retrain,
    )


def _create_artifacts(result: MonitoringResult) -> None:
    rows = [batch.to_table_row() for batch in result.batches[::-1][:_MAX_ARTIFACT_ROWS]]
    if rows:
        rows = [{field: row[field] for field in _ARTIFACT_FIELDS} for row in rows]
        create_table("monitoring", rows, result.summary)
    if result.page:
        create_page_link("monitoring-page", result.page, "Scores, outcomes and drift by batch.")
