"""`foldloom serve` in the background, and runs of its deployments."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

COMMAND = str(Path(sys.executable).with_name("foldloom"))
PORT = 4277
API = f"http://127.0.0.1:{PORT}/api"
PASSWORD = f"benchmark:{secrets.token_urlsafe()}"


@contextmanager
def serve_in_background(spec: Path) -> Iterator["subprocess.Popen[bytes]"]:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    os.environ["PREFECT_API_AUTH_STRING"] = PASSWORD  # for `serve` and for the caller's runs
    with tempfile.NamedTemporaryFile() as log:
        command = [COMMAND, "serve", spec, "--port", str(PORT)]
        process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            while "Serving" not in Path(log.name).read_text():
                assert process.poll() is None, Path(log.name).read_text()
                time.sleep(0.2)
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()


def run_deployment(deployment: str, **parameters: object) -> None:
    run = wait_for_state(start_run(deployment, **parameters), "COMPLETED")
    assert run["state_type"] == "COMPLETED", run["state"]


def start_run(deployment: str, **parameters: object) -> str:
    """Return the id of a new flow run."""
    deployment_record = _request("GET", f"deployments/name/{deployment}")
    run = _request(
        "POST", f"deployments/{deployment_record['id']}/create_flow_run", parameters=parameters
    )
    return str(run["id"])


def wait_for_state(run_id: str, state_type: str) -> dict[str, Any]:
    """Return the flow run once it has `state_type` or has ended."""
    waiting = {"SCHEDULED", "PENDING", "RUNNING"} - {state_type}
    while (run := _request("GET", f"flow_runs/{run_id}"))["state_type"] in waiting:
        time.sleep(0.2)
    return run


def _request(method: str, path: str, **body: object) -> dict[str, Any]:
    """Send an API request, and retry while the server's database is busy."""
    user, _, password = PASSWORD.partition(":")
    while True:
        response = httpx.request(method, f"{API}/{path}", json=body, auth=(user, password))
        if response.status_code != 503:
            return dict(response.raise_for_status().json())
        time.sleep(0.1)
