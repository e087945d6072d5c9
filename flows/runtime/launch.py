"""Run a flow for the Python API: on the configured Prefect server, on a private one, or on none."""

import logging
import pkgutil
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar, cast

from foldloom.engine.executor import TimeInterval
from foldloom.engine.scheduler import StepCallback, run_steps_locally
from foldloom.errors import Mistake, StepFailed, UsageError, iterate_exception_chain
from foldloom.flows.runtime.call_context import CallContext, ProgressCallback, use_call_context
from foldloom.flows.runtime.parameters import build_input_parameters
from foldloom.flows.server.connection import (
    bypass_proxy,
    describe_server_error,
    find_server_error,
    require_reachable,
)
from foldloom.flows.server.ephemeral import EphemeralServer
from foldloom.flows.server.handle import ServerError
from foldloom.flows.server.settings import disable_telemetry, get_configured_api_url
from foldloom.pipeline.run_options import RunOptions
from foldloom.pipeline.training_run import TrainingRun
from foldloom.pipeline.workflow import Workflow
from foldloom.project.inputs import TableOverrides
from foldloom.project.project import ResolvedProject, SpecInput, annotate_spec_errors
from foldloom.utils.retries import retry_transient
from foldloom.versions.registration import register_model

R = TypeVar("R")

logger = logging.getLogger("foldloom")


def launch_flow(
    flow_reference: str,
    parameters: dict[str, Any],
    *,
    spec: SpecInput,
    tables: TableOverrides | None,
    options: RunOptions,
    create_workflow: Callable[[ResolvedProject], Workflow[R]],
    progress: ProgressCallback | None,
) -> R:
    """Run a flow and return its result. Without a configured server, a cached run skips Prefect.

    Args:
        flow_reference: The flow as "module:name". Its import takes a second, so it is deferred.
        parameters: The flow's parameters, except those that describe `spec` and `tables`.
        spec: The spec, as a path or a mapping.
        tables: Replacements for tables of the spec.
        options: The options of the run.
        create_workflow: Creates a workflow equal to the flow's. It reports errors before Prefect
            is imported, and executes the steps that run outside the flow.
        progress: Called after each step.
    """
    context = CallContext(progress, started_at=options.created_at)
    project = ResolvedProject.locate(
        spec, tables, options.data, options.preset, input_cache=context.input_cache
    )
    warn_if_preset_is_unused(project)
    parameters = parameters | build_input_parameters(project, spec, tables)
    api_url = get_configured_api_url()
    with project.store.acquire_shared_lock(), annotate_spec_errors(project.document):
        if api_url or _is_inside_flow():
            if not project.remote_tables:  # otherwise the flow's tasks have to fetch them first
                workflow = create_workflow(project.complete())
                if not options.dask:
                    workflow.prestart_workers("general")
            with (
                _use_configured_server(api_url, context),
                _import_flow(flow_reference, context) as flow,
            ):
                flow(**parameters)
            return cast(R, context.result)

        _fetch_remote_tables(project, context)
        workflow = create_workflow(project.complete())
        step_callback = context.attach_workflow(workflow)
        if workflow.is_cached() and not options.release:
            return workflow.execute_locally(step_callback)
        if options.dask not in (None, "local"):
            raise UsageError(
                "a Dask cluster's workers need a Prefect server to report to: set PREFECT_API_URL."
            )
        with _start_private_server() as server:
            if not options.dask:
                _prepare_during_startup(workflow, step_callback, flow_reference)
            with server.connect(), _import_flow(flow_reference, context) as flow:
                flow(**parameters)
        if context.result is None:
            return _execute_without_server(workflow, step_callback)
        return cast(R, context.result)


def warn_if_preset_is_unused(project: ResolvedProject) -> None:
    """Log a warning if `project` has a non-default preset that its spec fully overrides."""
    spec_data = project.document.data
    has_fold_count = "count" in (spec_data.get("folds") or ())
    if project.preset_name != "standard" and spec_data.get("models") and has_fold_count:
        logger.warning(
            'The preset "%s" has no effect: the spec sets models and folds.count.',
            project.preset_name,
        )


@contextmanager
def _use_configured_server(api_url: str | None, context: CallContext) -> Iterator[None]:
    """Turn a failed API request into a `UsageError`, or a warning if `context` has the result.

    `api_url` is None inside a user's flow for which Prefect started a temporary server.
    """
    if api_url is None:
        yield
        return
    disable_telemetry()
    with bypass_proxy(api_url):
        require_reachable(api_url)
        try:
            yield
        except Exception as error:
            cause = describe_server_error(_require_server_error(error), api_url)
            if context.result is None:
                raise UsageError(cause) from error
            logger.warning("Prefect's record of this run is incomplete: %s", cause)


@contextmanager
def _start_private_server() -> Iterator[EphemeralServer]:
    """Yield a server that is still starting. Its failure ends the block with only a warning."""
    request_error = None
    with EphemeralServer() as server:
        try:
            yield server
        except ServerError:
            pass  # `get_failure` returns the cause
        except Exception as error:
            request_error = str(_require_server_error(error)).partition("\n")[0]
        cause = server.handle.get_failure() or request_error
    if cause:
        logger.warning(
            "Prefect's record of this run is missing or incomplete, because its private server "
            "failed: %s. The result is not affected.",
            cause.rstrip("."),
        )
    elif server.handle.database_notice:
        logger.warning("%s", server.handle.database_notice)


def _require_server_error(error: Exception) -> Exception:
    """Return the failed API request behind `error`. If the run itself failed, raise its error."""
    server_error = find_server_error(error)
    if server_error is None:
        raise error
    # The request may have failed while it reported a failure of the run.
    for cause in iterate_exception_chain(server_error):
        if isinstance(cause, Mistake | StepFailed):
            raise cause from cause.__cause__
    return server_error


def _fetch_remote_tables(project: ResolvedProject, context: CallContext) -> None:
    """Fetch the tables of `project`, and record the times that their task runs will report."""
    for table in project.remote_tables:
        start_time = time.time()
        project.fetch_table(table)
        context.fetch_intervals[table.name] = TimeInterval(start_time, time.time())


def _prepare_during_startup(
    workflow: Workflow[Any], step_callback: StepCallback, flow_reference: str
) -> None:
    """Run the preparation steps while Prefect is imported and its server starts.

    This keeps the cores busy and reports errors early. The tasks of these steps then report the
    results from `CallContext.step_results`, with their times.
    """
    with ThreadPoolExecutor(1) as pool:
        preparation = pool.submit(
            run_steps_locally, workflow.preparation_steps, workflow.executor, step_callback
        )
        try:
            pkgutil.resolve_name(flow_reference)
            workflow.validate(preparation.result())
            workflow.prestart_workers("torch")
        except BaseException:
            workflow.executor.stop()
            raise


def _execute_without_server(workflow: Workflow[R], step_callback: StepCallback) -> R:
    """Run the remaining steps of `workflow` in this process, publish, and release if requested."""
    step_results = workflow.execute_and_publish_locally(step_callback)
    if isinstance(workflow, TrainingRun) and workflow.options.release:
        result = workflow.build_result(step_results)
        registration = retry_transient(lambda: register_model(workflow, step_results))
        notes = [*result.notes, registration.reason]
        return cast(R, replace(result, notes=notes, registration=registration))
    return workflow.build_result(step_results)


def _is_inside_flow() -> bool:
    context_module = sys.modules.get("prefect.context")
    return context_module is not None and context_module.FlowRunContext.get() is not None


@contextmanager
def _import_flow(flow_reference: str, context: CallContext) -> Iterator[Callable[..., Any]]:
    """Yield the flow. Inside the block, `context` is current and Prefect's console is silent."""
    flow = pkgutil.resolve_name(flow_reference)
    with use_call_context(context), _suppress_console_logs():
        yield flow


@contextmanager
def _suppress_console_logs() -> Iterator[None]:
    """Filter Prefect's log records from the console. They still reach its UI."""
    from prefect.logging.handlers import PrefectConsoleHandler

    def is_foreign_record(record: logging.LogRecord) -> bool:
        return not record.name.startswith("prefect")

    console_handlers = {
        handler
        for logger_name in (None, "prefect", "prefect.flow_runs", "prefect.task_runs")
        for handler in logging.getLogger(logger_name).handlers
        if isinstance(handler, PrefectConsoleHandler)
    }
    for handler in console_handlers:
        handler.addFilter(is_foreign_record)
    try:
        yield
    finally:
        for handler in console_handlers:
            handler.removeFilter(is_foreign_record)
