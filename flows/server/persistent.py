"""The persistent server of `foldloom serve`: Prefect's API, UI and scheduler, with a password."""

import logging
import os
import shlex
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from prefect.settings import get_current_settings, temporary_settings

from foldloom.errors import Mistake, UsageError
from foldloom.flows.server.connection import bypass_proxy, require_reachable
from foldloom.flows.server.handle import ServerError, ServerHandle, generate_password, is_healthy

BOOT_TIMEOUT_SECONDS = 180.0
_HEALTH_TIMEOUT_SECONDS = 2.0
_HEALTH_TIMEOUT_SECONDS_WHILE_BOOTING = 30.0
_SUPERVISION_INTERVAL_SECONDS = 2.0
_STOP_TIMEOUT_SECONDS = 3.0

log = logging.getLogger("foldloom")


@contextmanager
def connect_persistent_server(port: int, print_line: Callable[[str], None]) -> Iterator[str]:
    """Point this process and its children at a server on `port`, and yield the API's URL.

    A server that is already running on the port is reused. `print_line` receives the instructions
    for connecting.
    """
    ui_url = f"http://127.0.0.1:{port}"
    api_url = f"{ui_url}/api"
    password, password_path = _choose_password()
    client_settings: dict[Any, str] = {
        "api.url": api_url,
        "api.auth_string": password,
        "ui_url": ui_url,
    }
    supervisor = _Supervisor(port, api_url, password)
    with bypass_proxy(api_url), temporary_settings(client_settings), supervisor.run():
        require_reachable(api_url)
        os.environ.update(PREFECT_API_URL=api_url, PREFECT_API_AUTH_STRING=password)
        print_line(f"The UI is at {ui_url}")
        export_command = f"export PREFECT_API_URL={api_url}"
        if password_path:  # the password itself would end up in log files
            print_line(f"Its password is in {password_path}. In other shells, run:")
            quoted_path = shlex.quote(str(password_path))
            print_line(f'{export_command} PREFECT_API_AUTH_STRING="$(cat {quoted_path})"')
        else:
            print_line("In other shells, set PREFECT_API_AUTH_STRING to your password and run:")
            print_line(export_command)
        yield api_url


def _choose_password() -> tuple[str, Path | None]:
    """Return the password that the user set, or else the generated one and its file."""
    settings = get_current_settings()
    for secret in (settings.server.api.auth_string, settings.api.auth_string):
        if secret and secret.get_secret_value():
            return secret.get_secret_value(), None
    path = settings.home.absolute() / "foldloom" / "password"
    try:
        return load_or_create_password(path), path
    except OSError as error:
        raise UsageError(
            f"cannot store the server's password in {path}: {error.strerror}. Set PREFECT_HOME to "
            "a writable directory with free space."
        ) from None


def load_or_create_password(path: Path) -> str:
    """Return the password in `path`, which is generated once and readable only by its owner."""
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with FileLock(path.with_suffix(".lock"), timeout=30):
        path.touch(mode=0o600)
        path.chmod(0o600)
        if not path.read_text(encoding="utf-8").strip():
            path.write_text(f"{generate_password()}\n", encoding="utf-8")
        return path.read_text(encoding="utf-8").rstrip("\r\n")


def _build_server_environment(port: int, api_url: str) -> dict[str, str]:
    server_settings = get_current_settings().server
    environment = {"PREFECT_API_URL": api_url}  # the server passes it to the UI
    if "cors_allowed_origins" not in server_settings.api.model_fields_set:
        origins = f"http://127.0.0.1:{port},http://localhost:{port}"
        environment["PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS"] = origins
    if "lease_storage" not in server_settings.concurrency.model_fields_set:
        storage = "prefect.server.concurrency.lease_storage.filesystem"  # survives a restart
        environment["PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE"] = storage
    return environment


class _Supervisor:
    """Start a server on the port whenever none is running there."""

    def __init__(self, port: int, api_url: str, password: str) -> None:
        self._port = port
        self._api_url = api_url
        self._password = password
        self._environment = _build_server_environment(port, api_url)
        self._handle: ServerHandle | None = None
        self._stop = threading.Event()

    @contextmanager
    def run(self) -> Iterator[None]:
        try:
            self._ensure_server()
            threading.Thread(target=self._supervise, daemon=True).start()
            yield
        finally:
            self._stop.set()
            if self._handle:
                self._handle.terminate(_STOP_TIMEOUT_SECONDS)

    def _supervise(self) -> None:
        while not self._stop.wait(_SUPERVISION_INTERVAL_SECONDS):
            try:
                self._ensure_server()
            except Mistake as error:
                log.warning("%s", error)
                self._stop.wait(5 * _SUPERVISION_INTERVAL_SECONDS)

    def _ensure_server(self) -> None:
        if self._handle:
            if not self._handle.wait_for_exit(0) or self._stop.is_set():
                return
            cause = self._handle.get_failure() or "it was terminated"
            log.warning("Restarting Prefect's server: %s.", cause.rstrip("."))
            self._handle = None
        if is_healthy(self._api_url, _HEALTH_TIMEOUT_SECONDS):
            return
        handle = ServerHandle(self._password, self._environment, self._port)
        self._handle = handle
        try:
            handle.wait_until_ready(BOOT_TIMEOUT_SECONDS)
        except ServerError as error:
            self._handle = None
            # Another `serve` may have taken the port first, and its server may still be booting.
            if not is_healthy(self._api_url, _HEALTH_TIMEOUT_SECONDS_WHILE_BOOTING):
                cause = str(error).rstrip(".")
                raise UsageError(
                    f"Prefect's server did not start on port {self._port}: {cause}."
                ) from None
        if handle.database_notice:
            log.warning("%s", handle.database_notice)
