"""Execute one step of the graph inside a task run, and report its state to Prefect."""

from contextlib import nullcontext
from typing import Any, TypeAlias

from prefect import get_run_logger
from prefect.client.schemas.objects import State
from prefect.states import Cancelled

from foldloom.engine.executor import StepExecutor, StepResult
from foldloom.engine.step import Step
from foldloom.engine.worker_pool import StepCancelledError
from foldloom.tasks.dask_partitions import create_dask_executor
from foldloom.tasks.policy import add_task_run_tag, define_task
from foldloom.tasks.reporting import complete_with_interval, omit_final_log_record
from foldloom.utils.parallel import use_cluster_executor

StepTaskResult: TypeAlias = "StepResult | State[Any]"


class StepPayload:
    """Hold the arguments of a step's task: `step`, its `executor` and its `upstream_results`.

    Payloads are plain classes, because Prefect and Dask traverse and rebuild every dataclass,
    tuple and list in a task's parameters.
    """

    def __init__(
        self, step: Step, executor: StepExecutor, upstream_results: list[StepResult]
    ) -> None:
        self.step = step
        self.executor = executor
        self.upstream_results = upstream_results


define_step_task = define_task(run_name="{payload.step.name}")


def run_step(payload: StepPayload) -> StepTaskResult:
    """Return the result of `payload.step`, in the state `Cached` if the artifact store had it."""
    add_task_run_tag(payload.step.stage)
    # Only the worker of the step loads the user's current modules.
    cluster = None if payload.step.user_code else create_dask_executor()
    try:
        with use_cluster_executor(cluster) if cluster else nullcontext():
            result = payload.executor.run(payload.step, payload.upstream_results)
    except StepCancelledError as error:
        return Cancelled(message=str(error))
    omit_final_log_record()
    if result.cache_miss_reason is None:
        return complete_with_interval(result, result.interval, state_name="Cached")
    logger = get_run_logger()
    logger.info(
        "%s. Computed in %.1f s because %s.",
        result.metadata.summary,
        result.metadata.seconds,
        result.cache_miss_reason,
    )
    if cluster and cluster.partition_counts:
        shares = [f"{count} on {worker}" for worker, count in cluster.partition_counts.items()]
        logger.info("Partitions: %s.", ", ".join(shares))
    for note in result.metadata.notes:
        logger.warning("%s", note)
    return complete_with_interval(result, result.interval)
