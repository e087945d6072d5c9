"""Real servers for tests: `prefect server start`, and `foldloom serve`."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
from prefect_api import PrefectApiClient, find_free_port, wait_until
from support import CLI_EXECUTABLE

from foldloom.flows.server.settings import disable_telemetry

STARTUP_TIMEOUT_SECONDS = 180
SERVER_MODULE = "foldloom.flows.server.server_process"


@contextmanager
def run_prefect_server(home: Path) -> Iterator[str]:
    """Serve the database in `home` on a free loopback port, and yield the API's URL."""
    home.mkdir(parents=True, exist_ok=True)
    port = find_free_port()
    api_url = f"http://127.0.0.1:{port}/api"
    disable_telemetry()
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    env |= {"PREFECT_HOME": str(home), "PREFECT_API_URL": api_url}
    command = [sys.executable, "-m", "prefect", "server", "start", "--no-ui", "--analytics-off"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    with tempfile.TemporaryFile() as log:
        server = psutil.Popen(
            command, env=env, cwd=home, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            while not _is_healthy(api_url):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"Prefect's server did not start:\n{log.read().decode()}")
                time.sleep(0.2)
            yield api_url
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [*server.children(recursive=True), server]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            server.wait()


def _is_healthy(api_url: str) -> bool:
    try:
        return httpx.get(f"{api_url}/health", trust_env=False, verify=False).is_success
    except httpx.TransportError:
        return False


class ServeProcess:
    """`foldloom serve` in the background. Leaving the block kills it and all its descendants."""

    def __init__(self, spec, *options, cwd=None, **environment):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115  (closed on exit)
        self.process = psutil.Popen(
            [CLI_EXECUTABLE, "serve", spec, *map(str, options)],
            env=os.environ | environment,
            cwd=cwd or spec.parent,
            stdout=self._log,
            stderr=self._log,
        )

    def __enter__(self):
        try:
            wait_until(lambda: "Serving" in self.read_output() or self.process.poll() is not None)
            assert "Serving" in self.read_output(), self.read_output()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self.kill_all()
        self._log.close()

    def read_output(self):
        return Path(self._log.name).read_text()

    def find_children(self, module):
        return [child for child in self.process.children() if module in child.cmdline()]

    def kill_all(self):
        """Suspend, then kill the process tree, so that no process reacts to the exit of another."""
        with suppress(psutil.NoSuchProcess):
            process_tree = [self.process, *self.process.children(recursive=True)]
            for action in (psutil.Process.suspend, psutil.Process.kill):
                for process in process_tree:
                    with suppress(psutil.NoSuchProcess):
                        action(process)
        self.process.wait()


def create_client_from_export_line(output):
    """Return a `PrefectApiClient` for the variables that the `export` line in `output` sets."""
    [export] = [line for line in output.splitlines() if line.startswith("export ")]
    script = f'{export}; echo "$PREFECT_API_URL" "$PREFECT_API_AUTH_STRING"'
    return PrefectApiClient(*subprocess.check_output(script, shell=True, text=True).split())
