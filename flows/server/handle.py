"""Start and stop `server_process`, with a timeout on every wait. Prefect is not imported."""

import json
import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPException
from urllib.request import ProxyHandler, build_opener

from foldloom.flows.server.settings import disable_telemetry

_MAX_OUTPUT_CHARACTERS = 300


class ServerError(RuntimeError):
    """A server that foldloom starts did not become ready. The message is the cause."""


class ServerHandle:
    """A server process, which starts in the background and exits with this process.

    It is the persistent server on `port`, or an ephemeral server on a free port if `port` is None.
    It requires `password`, and `environment` is added to the inherited variables.
    """

    def __init__(
        self, password: str, environment: Mapping[str, str], port: int | None = None
    ) -> None:
        disable_telemetry()
        self.url: str | None = None
        self.database_notice: str | None = None  # set if a fallback database is in use
        self._error: str | None = None
        self._last_output = ""
        self._started_or_exited = threading.Event()
        # In a new process group, Ctrl-C reaches only the parent, which still needs the server.
        creation_flags = 0
        if sys.platform == "win32":
            creation_flags = subprocess.CREATE_NEW_PROCESS_GROUP
        # With -P, no module in the working directory shadows a library.
        command = [
            sys.executable,
            "-P",
            "-m",
            "foldloom.flows.server.server_process",
            str(os.getpid()),
        ]
        if port is not None:
            command.append(str(port))
        credentials = {
            "PREFECT_SERVER_API_AUTH_STRING": password,
            "PREFECT_API_AUTH_STRING": password,  # automations act through the API
        }
        self._process = subprocess.Popen(
            command,
            env=os.environ | dict(environment) | credentials,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            creationflags=creation_flags,
        )
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def wait_until_ready(self, timeout: float) -> str:
        """Return the API's URL, or kill the process and raise `ServerError` after `timeout`."""
        if not self._started_or_exited.wait(timeout):
            self.kill(f"it was not ready after {timeout:g} s")
        elif self.url:
            return self.url
        self.kill()
        raise ServerError(self.get_failure())

    def wait_for_exit(self, timeout: float) -> bool:
        """Return whether the process has exited within `timeout` seconds."""
        self._reader.join(timeout)
        return not self._reader.is_alive()

    def stop(self, timeout: float) -> None:
        """Make an ephemeral server flush its records and exit. Kill it after `timeout` seconds."""
        assert self._process.stdin is not None
        with suppress(OSError):  # it has exited already
            self._process.stdin.write(b"\n")
            self._process.stdin.flush()
        if not self.wait_for_exit(timeout):
            self.kill(f"it had not stopped after {timeout:g} s")

    def terminate(self, timeout: float) -> None:
        """Send SIGTERM to a persistent server, and kill it after `timeout` seconds."""
        self._process.terminate()
        self.wait_for_exit(timeout)
        self.kill()

    def kill(self, cause: str | None = None) -> None:
        """Kill the process, and record `cause` for `get_failure` unless one is recorded."""
        assert self._process.stdin is not None
        self._error = self._error or cause
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()

    def get_failure(self) -> str | None:
        """Return why the process exited, or None if it is running or stopped on request."""
        exit_code = self._process.poll()
        if self._error or not exit_code:
            return self._error
        if exit_code < 0:
            return f"it was killed by signal {-exit_code}"
        return f"it exited with code {exit_code}: {self._last_output}".removesuffix(": ")

    def _read_output(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            for raw_line in output:
                line = raw_line.decode(errors="replace").strip()
                if line.startswith('{"error": '):
                    self._error = json.loads(line)["error"]
                elif line.startswith('{"url": '):
                    status = json.loads(line)
                    self.url = status["url"]
                    self.database_notice = status["notice"]
                    self._started_or_exited.set()
                elif line:
                    self._last_output = line[:_MAX_OUTPUT_CHARACTERS]
        self._process.wait()
        self._started_or_exited.set()


def generate_password() -> str:
    """Return a random Prefect auth string, in the form `user:password`."""
    return f"foldloom:{secrets.token_urlsafe()}"


def is_healthy(api_url: str, timeout: float) -> bool:
    """Return whether the loopback server at `api_url` responds within `timeout` seconds."""
    try:
        with build_opener(ProxyHandler({})).open(f"{api_url}/health", timeout=timeout) as response:
            return bool(response.read(10) == b"true")
    except (OSError, HTTPException):
        return False
