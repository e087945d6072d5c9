"""Submit the steps of a graph as Prefect task runs, with their edges."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

from prefect import Flow, Task, flow, get_run_logger
from prefect.client.schemas.objects import TaskRunResult
from prefect.context import FlowRunContext
from prefect.task_runners import ThreadPoolTaskRunner

from foldloom.engine.executor import StepResult
from foldloom.engine.scheduler import Future, Scheduler, StepResults, get_max_concurrency
from foldloom.engine.step import Step
from foldloom.flows.runtime.call_context import CallContext
from foldloom.flows.runtime.dask import connect_dask_cluster
from foldloom.flows.runtime.liveness import register_process
from foldloom.flows.runtime.parameters import SpecParameter, TableParameters, parse_table_parameters
from foldloom.flows.runtime.run_names import get_flow_run_name
from foldloom.pipeline.run_options import RunOptions
from foldloom.pipeline.training_run import FINAL_STEPS
from foldloom.pipeline.workflow import Workflow
from foldloom.project.project import ResolvedProject, annotate_spec_errors
from foldloom.tasks.execution import StepPayload
from foldloom.tasks.registry import get_step_task
from foldloom.tasks.results import WorkflowPayload
from foldloom.tasks.tables import FetchPayload, fetch_table
from foldloom.utils.progress import Progress

P = ParamSpec("P")
R = TypeVar("R")


def define_flow(name: str) -> Callable[[Callable[P, R]], Flow[P, R]]:
    """Return a decorator that creates the flow "foldloom `name`", with runs named by the spec."""
    task_runner: Any = ThreadPoolTaskRunner(max_workers=get_max_concurrency())
    return flow(
        name=f"foldloom {name}",
        flow_run_name=get_flow_run_name,
        task_runner=task_runner,
        persist_result=False,
        on_running=[register_process],
    )


class TaskSubmitter:
    """Create the task runs of the current flow run, using the caches of `call_context`."""

    def __init__(self, call_context: CallContext) -> None:
        flow_context = FlowRunContext.get()
        assert flow_context is not None
        self._call_context = call_context
        self._thread_runner = flow_context.task_runner
        self._step_run_ids: dict[str, UUID] = {}  # by step name
        self._fetch_run_ids: dict[Path, UUID] = {}  # by fetched file

    @contextmanager
    def open_project(
        self,
        spec: SpecParameter,
        spec_directory: str | None,
        tables: TableParameters | None,
        options: RunOptions,
    ) -> Iterator[ResolvedProject]:
        """Yield the project of these flow parameters, after a task run for each remote table.

        Inside the block, the store is locked against garbage collection, and errors get their
        line in the spec.
        """
        project = ResolvedProject.locate(
            spec,
            parse_table_parameters(tables),
            options.data,
            options.preset,
            spec_directory=None if spec_directory is None else Path(spec_directory),
            input_cache=self._call_context.input_cache,
        )
        with project.store.acquire_shared_lock(), annotate_spec_errors(project.document):
            # Fetches precede the graph, whose cache keys depend on the fetched contents. They run
            # on this thread, so that Ctrl-C interrupts a download.
            for table in project.remote_tables:
                interval = self._call_context.fetch_intervals.get(table.name)
                state = fetch_table(FetchPayload(project, table, interval), return_state=True)
                for path in state.result():
                    self._fetch_run_ids[path] = state.state_details.task_run_id
            yield project.complete()

    @contextmanager
    def open_scheduler(self, workflow: Workflow[Any], dask: str | None) -> Iterator[Scheduler]:
        """Yield a scheduler that runs each step of `workflow` as the task of its operation.

        Args:
            workflow: The workflow whose executor computes the steps.
            dask: "local" or the address of a Dask scheduler, for the steps that are not cached.
        """
        executor = workflow.executor
        step_callback = self._call_context.attach_workflow(workflow)
        max_concurrency = get_max_concurrency()
        dask_runner = None

        def submit_step(step: Step, upstream_results: list[StepResult]) -> Future:
            task_runner = self._thread_runner
            if dask_runner is not None and not executor.has_result(step, upstream_results):
                task_runner = dask_runner
            future = task_runner.submit(
                get_step_task(step),
                {"payload": StepPayload(step, executor, upstream_results)},
                dependencies=_declare_edges(self._get_upstream_run_ids(step)),
            )
            self._step_run_ids[step.name] = future.task_run_id
            return future

        with ExitStack() as stack:
            if dask:
                dask_runner, thread_count = stack.enter_context(connect_dask_cluster(dask))
                max_concurrency = max(max_concurrency, thread_count + 1)
            yield Scheduler(
                executor, submit_step, step_callback, max_concurrency, self._log_progress
            )

    def run_final_task(
        self,
        task: Task[..., Any],
        workflow: Workflow[Any],
        step_results: StepResults,
        upstream_names: Sequence[str] = (),
        **parameters: Any,
    ) -> Any:
        """Run `task` on `workflow` in this process, downstream of the final `step_results`.

        It also gets edges from the steps `upstream_names`, and `parameters` beside its payload.
        """
        step_names = (*FINAL_STEPS, *upstream_names)
        run_ids = [self._step_run_ids[name] for name in step_names if name in step_results]
        future = self._thread_runner.submit(
            task,
            {"payload": WorkflowPayload(workflow, step_results), **parameters},
            dependencies=_declare_edges(run_ids),
        )
        return future.result()

    def _log_progress(self, step_name: str, progress: Progress) -> None:
        """Add `progress` to the logs of the task run of `step_name`, wherever that runs."""
        task_run = {"task_run_id": str(self._step_run_ids[step_name]), "task_run_name": step_name}
        get_run_logger().info("%s: %s", step_name, progress, extra=task_run)

    def _get_upstream_run_ids(self, step: Step) -> list[UUID]:
        run_ids = [self._step_run_ids[name] for name in step.upstream_names]
        fetched_paths = step.source_digests.keys() & self._fetch_run_ids.keys()
        return run_ids + [self._fetch_run_ids[path] for path in fetched_paths]


def _declare_edges(task_run_ids: list[UUID]) -> dict[str, set[Any]]:
    """Return edges as `dependencies`. Prefect would resolve futures in parameters one by one."""
    return {"payload": {TaskRunResult(id=task_run_id) for task_run_id in task_run_ids}}
