"""Define the task that evaluates scored batches against their outcomes."""

from prefect import get_run_logger

from foldloom.tasks.policy import define_task
from foldloom.versions.monitoring import MonitoringResult, monitor_batches


@define_task(run_name="evaluate batches", tags=["monitoring"])
def evaluate_batches(spec: str, data: str | None) -> MonitoringResult:
    """Evaluate the batches and log the summary. The parameters are `monitor_batches`'s."""
    result = monitor_batches(spec, data=data)
    get_run_logger().info("%s", result.summary)
    return result
