"""Define the tasks that fetch and load the tables, and label the training rows."""

from pathlib import Path
from typing import Any

from prefect import get_run_logger
from prefect.client.schemas.objects import State

from foldloom.engine.executor import TimeInterval
from foldloom.project.inputs import RemoteTable
from foldloom.project.project import ResolvedProject
from foldloom.tasks.execution import StepPayload, StepTaskResult, define_step_task, run_step
from foldloom.tasks.policy import add_task_run_tag, define_task
from foldloom.tasks.reporting import complete_with_interval


class FetchPayload:
    """Hold the arguments of `fetch_table`: a remote `table` and its `project`.

    `interval` is set if the table was fetched before the flow run started.
    """

    def __init__(
        self, project: ResolvedProject, table: RemoteTable, interval: TimeInterval | None = None
    ) -> None:
        self.project = project
        self.table = table
        self.interval = interval


@define_task(run_name="fetch {payload.table.name}")
def fetch_table(payload: FetchPayload) -> "tuple[Path, ...] | State[Any]":
    """Copy a table from a database or a URL into the artifact store, and return its files.

    It is never cached, because only the contents show whether the source has changed.
    """
    add_task_run_tag("load")
    files = payload.project.fetch_table(payload.table)
    get_run_logger().info("Fetched %d file(s) from %s.", len(files), payload.table.source.location)
    return complete_with_interval(files, payload.interval) if payload.interval else files


@define_step_task
def load_train(payload: StepPayload) -> StepTaskResult:
    """Read the training table, infer its column types and apply its row filter."""
    return run_step(payload)


@define_step_task
def load_test(payload: StepPayload) -> StepTaskResult:
    """Read the test table with the column types of the training table."""
    return run_step(payload)


@define_step_task
def load_table(payload: StepPayload) -> StepTaskResult:
    """Read a related table, and apply its lookups, derived columns and row filter."""
    return run_step(payload)


@define_step_task
def build_population(payload: StepPayload) -> StepTaskResult:
    """List the active entities at each cutoff whose labels are complete."""
    return run_step(payload)


@define_step_task
def select_scoring_rows(payload: StepPayload) -> StepTaskResult:
    """List the entities that are active at the end of the data."""
    return run_step(payload)


@define_step_task
def label_rows(payload: StepPayload) -> StepTaskResult:
    """Compute the label of each training row, and separate the holdout rows."""
    return run_step(payload)


@define_step_task
def check_links(payload: StepPayload) -> StepTaskResult:
    """Validate the join keys of the related tables, and count the rows without a match."""
    return run_step(payload)
