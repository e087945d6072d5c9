"""An ephemeral Prefect server, which exists for the duration of one run.

Prefect takes over a second to import, so nothing here imports it before it is needed.
"""

import logging
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

from foldloom.flows.server.connection import bypass_proxy
from foldloom.flows.server.handle import ServerHandle, generate_password, is_healthy

BOOT_TIMEOUT_SECONDS = 90.0
HEALTH_TIMEOUT_SECONDS = 30.0
_HEALTH_INTERVAL_SECONDS = 2.0
_FLUSH_TIMEOUT_SECONDS = 60.0  # for the client's queues, and again for the server's write
_FLUSH_TIMEOUT_SECONDS_AFTER_INTERRUPT = 2.0


class EphemeralServer:
    """A private API server on loopback, with a password that only this process knows.

    The constructor starts it in the background:

        with EphemeralServer() as server:
            ...  # import Prefect, prepare data
            with server.connect():
                flow()
    """

    def __init__(self) -> None:
        self._auth_string = generate_password()
        self.handle = ServerHandle(self._auth_string, _get_context_database_variables())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.handle.kill()  # the records were flushed when `connect` exited

    @contextmanager
    def connect(self) -> Iterator[None]:
        """Point Prefect at this server, or raise `ServerError` if it does not start.

        On leaving, the server has stopped, and every run made inside is in the database unless
        `handle.get_failure()` says otherwise. After a failure, API requests fail without delay.
        """
        from prefect.settings import temporary_settings

        api_url = self.handle.wait_until_ready(BOOT_TIMEOUT_SECONDS)
        updates: dict[Any, object] = {
            "api.url": api_url,
            "api.auth_string": self._auth_string,
            "ui_url": "",  # there is no UI to link to
            "client.csrf_support_enabled": False,
            "client.server_version_check_enabled": False,
        }
        # Prefect's workers keep the URL that they started with, so stop any earlier ones.
        drain_workers(timeout=0)
        disconnected = threading.Event()
        watchdog = threading.Thread(
            target=self._replace_on_failure, args=(api_url, disconnected), daemon=True
        )
        watchdog.start()
        with bypass_proxy(api_url), temporary_settings(updates):
            timeout = _FLUSH_TIMEOUT_SECONDS
            try:
                yield
            except KeyboardInterrupt:
                timeout = _FLUSH_TIMEOUT_SECONDS_AFTER_INTERRUPT
                raise
            finally:
                try:
                    drain_workers(timeout)
                finally:
                    disconnected.set()
                self.handle.stop(timeout)
                watchdog.join(timeout)

    def _replace_on_failure(self, api_url: str, disconnected: threading.Event) -> None:
        """Kill the server if it hangs. Once it has exited, run the null server on its port."""
        while not self.handle.wait_for_exit(_HEALTH_INTERVAL_SECONDS):
            if disconnected.is_set() or is_healthy(api_url, HEALTH_TIMEOUT_SECONDS):
                continue
            # The health check also fails if the server has just stopped or died.
            if not disconnected.is_set() and not self.handle.wait_for_exit(1):
                self.handle.kill(f"it did not answer within {HEALTH_TIMEOUT_SECONDS:g} s")
        if disconnected.is_set():
            return
        from foldloom.flows.server.null_server import run_null_server

        with ExitStack() as stack:
            with suppress(OSError):  # the port was taken meanwhile
                stack.enter_context(run_null_server(api_url))
            disconnected.wait()


def _get_context_database_variables() -> dict[str, str]:
    """Return the database of a `temporary_settings` or `use_profile` block as a variable.

    A child process does not inherit these contexts.
    """
    context = sys.modules.get("prefect.context")
    if context is None or context.get_settings_context() is context.GLOBAL_SETTINGS_CONTEXT:
        return {}
    url = context.get_settings_context().settings.server.database.connection_url
    return {"PREFECT_SERVER_DATABASE_CONNECTION_URL": url.get_secret_value()}


def drain_workers(timeout: float) -> None:
    """Flush the client's event and log queues within `timeout`, and stop their workers."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    logging.getLogger("EventsWorker").addFilter(_is_not_backlog_notice)
    # On threads because, under a running event loop (a notebook), drain_all would not wait.
    with ThreadPoolExecutor() as pool:
        pool.submit(EventsWorker.drain_all, timeout)
        pool.submit(APILogWorker.drain_all, timeout)


def _is_not_backlog_notice(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith("Still processing items")
