"""Register the training, scoring and monitoring deployments of a spec, and execute their runs."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments import run_deployment
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import TerminationSignal
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType

from foldloom.errors import UsageError
from foldloom.flows.deploy.options import ServeOptions
from foldloom.flows.deploy.recovery import recover_runs
from foldloom.flows.monitoring import monitor_flow
from foldloom.flows.runtime.events import RETRAIN_LABEL, EventName, build_resource_id
from foldloom.flows.runtime.liveness import SERVE_PID_VARIABLE
from foldloom.flows.runtime.names import build_deployment_prefix
from foldloom.flows.runtime.run_names import read_spec_name
from foldloom.flows.scoring import score_flow
from foldloom.flows.training import train_flow
from foldloom.project.file_watcher import FileWatcher

_POLL_INTERVAL_SECONDS = 2
log = logging.getLogger("foldloom")


def serve_deployments(serve_options: ServeOptions, print_line: Callable[[str], None]) -> None:
    """Register the deployments of `serve_options` and execute their runs until interrupted.

    `print_line` receives status messages.
    """
    runner = Runner(limit=None, query_seconds=_POLL_INTERVAL_SECONDS)
    deployment_ids = _register_deployments(serve_options, runner)
    training_name, scoring_name, monitoring_name = deployment_ids
    os.environ[SERVE_PID_VARIABLE] = str(os.getpid())  # for the processes of the runs
    stop = threading.Event()
    if serve_options.watch:
        watcher = FileWatcher(serve_options.spec_file, serve_options.data_directory)
        threading.Thread(
            target=copy_context().run,  # the context holds the server's URL and password
            args=(_run_on_change, watcher, deployment_ids[training_name], stop, print_line),
            daemon=True,
        ).start()
    try:
        with (
            suppress(KeyboardInterrupt, TerminationSignal),
            recover_runs(list(deployment_ids.values()), print_line),
        ):
            print_line(
                f'Serving "{training_name}", "{scoring_name}" and "{monitoring_name}". '
                "Ctrl-C stops."
            )
            asyncio.run(runner.start())
    finally:
        stop.set()


def _register_deployments(serve_options: ServeOptions, runner: Runner) -> dict[str, UUID]:
    """Return the ids of the training, scoring and monitoring deployments, by their full names."""
    spec_name = read_spec_name(serve_options.spec_file)
    prefix = build_deployment_prefix(spec_name)
    common_parameters = {
        "spec": str(serve_options.spec_file),
        "data": _format_path(serve_options.data_directory),
    }
    timezone = serve_options.timezone or "UTC"
    training_schedules = _build_schedules(serve_options.cron, timezone)
    scoring_schedules = _build_schedules(serve_options.score_cron, timezone)
    monitoring_schedules = _build_schedules(serve_options.monitor_cron, timezone)
    deployment_ids: dict[str, UUID] = {}

    def register_deployment(flow: Any, name: str, **options: Any) -> UUID:
        deployment = flow.to_deployment(
            name,
            concurrency_limit=serve_options.concurrency_limit,
            entrypoint_type=EntrypointType.MODULE_PATH,
            **options,
        )
        deployment_ids[deployment.full_name] = cast(UUID, runner.add_deployment(deployment))
        return deployment_ids[deployment.full_name]

    # The event's label holds the spec's `monitor.retrain`, so an edit of that needs no restart.
    degradation_trigger = DeploymentEventTrigger(
        name=f"{prefix}: retrain on degradation",
        expect={EventName.MODEL_DEGRADED.value},
        match={"prefect.resource.id": build_resource_id(spec_name), RETRAIN_LABEL: "true"},
        parameters={"cause": "degradation"},
    )
    training_id = register_deployment(
        train_flow,
        f"{prefix}-training",
        schedules=training_schedules,
        parameters=common_parameters
        | {
            "out": _format_path(serve_options.output_directory),
            "preset": serve_options.preset,
            "release": True,
            "dask": serve_options.dask,
        },
        triggers=[degradation_trigger],
    )
    release_trigger = _build_trigger(
        f"{prefix}: score after training", EventName.MODEL_RELEASED, training_id, "after training"
    )
    scoring_id = register_deployment(
        score_flow,
        f"{prefix}-scoring",
        schedules=scoring_schedules,
        parameters=common_parameters | {"cutoff_from_schedule": serve_options.cutoff_from_schedule},
        triggers=[release_trigger] if serve_options.score_after_training else [],
    )
    scoring_trigger = _build_trigger(
        f"{prefix}: monitor after scoring", EventName.BATCH_SCORED, scoring_id, "after scoring"
    )
    register_deployment(
        monitor_flow,
        f"{prefix}-monitoring",
        schedules=monitoring_schedules,
        parameters=common_parameters,
        triggers=[scoring_trigger],
    )
    return deployment_ids


def _build_trigger(
    name: str, event: EventName, source_deployment_id: UUID, cause: str
) -> DeploymentEventTrigger:
    """Return a trigger that starts a run for `cause` when the source deployment emits `event`."""
    return DeploymentEventTrigger(
        name=name,
        expect={event.value},
        match_related={"prefect.resource.id": f"prefect.deployment.{source_deployment_id}"},
        parameters={"cause": cause},
    )


def _format_path(path: Path | None) -> str | None:
    return None if path is None else str(path)


def _build_schedules(cron: str | None, timezone: str) -> list[Schedule]:
    if not cron:
        return []
    try:
        CronSchedule(cron=cron, timezone=timezone)  # `Cron` does not validate the zone
        return [Cron(cron, timezone=timezone)]
    except ValueError as error:
        message = f'cannot schedule "{cron}" in the time zone {timezone}: {error}'
        raise UsageError(message) from None


def _run_on_change(
    watcher: FileWatcher,
    deployment_id: UUID,
    stop: threading.Event,
    print_line: Callable[[str], None],
) -> None:
    for changed_paths in watcher.watch_changes(stop):
        names = ", ".join(Path(path).name for path in changed_paths[:5])
        parameters = {"cause": f"changed {names}"}
        while not stop.is_set():
            try:
                run_deployment(deployment_id, parameters=parameters, timeout=0, tags=["watch"])
            except Exception as error:  # the server may be restarting; the change must not be lost
                log.warning("Could not start a run, and will try again: %s", error)
                stop.wait(5 * _POLL_INTERVAL_SECONDS)
            else:
                print_line(f"{names} changed: a run is queued.")
                break
