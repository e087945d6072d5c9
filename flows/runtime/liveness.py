"""Record the liveness of a flow run's process, in labels that `deploy.recovery` reads."""

import functools
import hashlib
import itertools
import logging
import os
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
import psutil
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import PrefectException

from foldloom.flows.server.crashing import crash_unfinished_runs
from foldloom.utils.processes import exit_with_parent, is_alive

SERVE_PID_VARIABLE = "FOLDLOOM_SERVE_PID"
HEARTBEAT_LABEL = "foldloom.heartbeat"
_HOST_LABEL = "foldloom.host"
_PID_LABEL = "foldloom.pid"
_START_LABEL = "foldloom.process-start"
_START_TIME_TOLERANCE_SECONDS = 2
_HEARTBEAT_INTERVAL_SECONDS = 4
_REPORT_TIMEOUT_SECONDS = 2


def register_process(flow: Any, flow_run: FlowRun, state: Any) -> None:
    """Label `flow_run` with this process. The signature is that of an `on_running` hook.

    A run that `foldloom serve` started also sends heartbeats, and exits when `serve` does.
    """
    serve_pid = os.environ.pop(SERVE_PID_VARIABLE, None) if flow_run.deployment_id else None
    if serve_pid:
        exit_with_parent(int(serve_pid), before_exit=lambda: _report_crash(flow_run.id))
        threading.Thread(target=_send_heartbeats, args=(flow_run.id,), daemon=True).start()
    with get_client(sync_client=True) as client:
        client.update_flow_run_labels(flow_run.id, build_process_labels(psutil.Process()))


def _is_not_hook_notice(record: logging.LogRecord) -> bool:
    """Reject the two records with which Prefect announces `register_process` in every run."""
    return record.levelno > logging.INFO or f"{register_process.__name__!r}" not in str(record.msg)


logging.getLogger("prefect.flow_runs").addFilter(_is_not_hook_notice)


def build_process_labels(process: psutil.Process) -> dict[str, Any]:
    """Return the labels that identify `process`: its host, its pid and its start time."""
    return {
        _HOST_LABEL: _get_host_id(),
        _PID_LABEL: process.pid,
        _START_LABEL: round(process.create_time()),
    }


def is_process_alive(labels: Mapping[str, Any]) -> bool | None:
    """Return whether the process that `labels` name is alive, or None if this host cannot tell."""
    if labels.get(_HOST_LABEL) != _get_host_id():
        return None
    try:
        process = psutil.Process(int(labels[_PID_LABEL]))
        if not is_alive(process):
            return False
        if abs(process.create_time() - labels[_START_LABEL]) < _START_TIME_TOLERANCE_SECONDS:
            return True
        return None  # the pid was reused, or the clock was set, which shifts every start time
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return None


@functools.cache
def _get_host_id() -> str:
    """Return an id that is equal for all processes of one pid namespace, also after a reboot."""
    identifiers = []
    with suppress(OSError):
        identifiers.append(Path("/etc/machine-id").read_text())
    with suppress(OSError):
        identifiers.append(str(Path("/proc/self/ns/pid").readlink()))
    digest = hashlib.sha256("".join(identifiers).encode()).hexdigest()[:8]
    return f"{socket.gethostname()}-{digest}"


def _send_heartbeats(flow_run_id: UUID) -> None:
    with get_client(sync_client=True) as client:
        for heartbeat_count in itertools.count(1):
            time.sleep(_HEARTBEAT_INTERVAL_SECONDS)
            with suppress(httpx.HTTPError, PrefectException):  # the server may be restarting
                client.update_flow_run_labels(flow_run_id, {HEARTBEAT_LABEL: heartbeat_count})


def _report_crash(flow_run_id: UUID) -> None:
    """Mark the flow run as crashed. If the server died too, the next `serve` does so."""

    def send_crash_state() -> None:
        with suppress(Exception), get_client(sync_client=True) as client:
            crash_unfinished_runs(client, [flow_run_id], "`foldloom serve` was killed.")

    thread = threading.Thread(target=send_crash_state, daemon=True)
    thread.start()
    thread.join(_REPORT_TIMEOUT_SECONDS)
