"""The entry point of the server process that `ServerHandle` starts.

    python -m foldloom.flows.server.server_process PARENT_PID [PORT]

With PORT it is the persistent server, with UI and scheduler. Without, it is the ephemeral server
of one run, which stops when it reads a line from standard input. Standard output carries JSON
lines: `{"url", "notice"}` once it listens, and `{"error"}` before it exits with a failure.
"""

import gc

if __name__ == "__main__":
    gc.disable()  # garbage collection during Prefect's import takes a third of the startup time

import asyncio
import json
import logging
import os
import re
import socket
import sqlite3
import sys
import threading
import time
from typing import Any, NoReturn
from uuid import UUID

import psutil
import sqlalchemy as sa
import uvicorn
from prefect.client.orchestration import get_client
from prefect.server.api.server import create_app
from prefect.settings import get_current_settings, temporary_settings

from foldloom.errors import UsageError
from foldloom.flows.server.crashing import crash_unfinished_runs
from foldloom.flows.server.database import prepare_database
from foldloom.flows.server.pages import PageMiddleware, get_page_directory
from foldloom.flows.server.start_times import backdate_flow_runs
from foldloom.utils.processes import exit_with_parent, is_alive

_REQUEST_TIMEOUT_SECONDS = 30
_DISCONNECT_TIMEOUT_SECONDS = 3
_ORPHAN_TIMEOUT_SECONDS = 10  # to record the end of a run whose process was killed
_STATE_PATH = re.compile(r"/flow_runs/([0-9a-f-]{36})/set_state$")
_MEMORY_BROKER = "prefect.server.utilities.messaging.memory"
_EPHEMERAL_SETTINGS: dict[Any, Any] = {
    "server.api.csrf_protection_enabled": False,
    "server.api.cors_allowed_origins": "",
    "server.log_retryable_errors": True,  # for `_ExitOnError`
    "server.register_blocks_on_start": False,
    "server.memoize_block_auto_registration": False,
    # A broker or queue shared with another server would exchange events and jobs with it.
    "server.events.messaging_broker": _MEMORY_BROKER,
    "server.events.messaging_cache": _MEMORY_BROKER,
    "server.docket.url": "memory://",
    "server.services.triggers.enabled": False,
    "server.services.db_vacuum.enabled": set(),
    # No batch fills up, so no message waits in the broker and the flush at shutdown has them all.
    "server.services.task_run_recorder.batch_size": 1_000_000,
    "server.services.task_run_recorder.flush_interval": 1,
    "server.services.event_persister.batch_size": 1_000_000,
    "server.services.event_persister.flush_interval": 1,
    "client.csrf_support_enabled": False,
    "client.server_version_check_enabled": False,
}

_listening = threading.Event()


class _RequestTracker:
    """ASGI middleware that tracks flow runs and open websockets, and times out requests."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self.flow_run_ids: set[UUID] = set()
        self.websocket_count = 0

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "websocket":
            self.websocket_count += 1
            try:
                await self._app(scope, receive, send)
            finally:
                self.websocket_count -= 1
            return
        message = f"its database did not answer within {_REQUEST_TIMEOUT_SECONDS} s"
        timer = asyncio.get_running_loop().call_later(
            _REQUEST_TIMEOUT_SECONDS, _exit_with_error, message
        )

        async def send_and_track(event: Any) -> None:
            if event.get("status") == 201:
                match = _STATE_PATH.search(scope["path"])
                if match:
                    self.flow_run_ids.add(UUID(match[1]))
            await send(event)

        try:
            await self._app(scope, receive, send_and_track)
        finally:
            timer.cancel()


class _ExitOnError(logging.Handler):
    """Exit the ephemeral server when a write fails, so that no client waits on retries."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, sa.exc.IntegrityError) or "is locked" in str(error):
            return  # a conflict with another writer, which Prefect resolves
        if isinstance(error, Exception):
            _exit_with_error(_describe_error(error))


async def run_ephemeral_server(parent: psutil.Process) -> None:
    """Serve the API on a free port until a stop is requested or `parent` exits."""

    listener = _open_listener(0)
    with temporary_settings(_EPHEMERAL_SETTINGS):
        database = await prepare_database()
        with temporary_settings(_build_settings(database.url, listener)):
            app = create_app(ephemeral=True)
            logging.getLogger("prefect.server").addHandler(_ExitOnError(logging.ERROR))
            tracker = _RequestTracker(app)
            async with app.router.lifespan_context(app):  # leaving it flushes the recorders
                server_task = _start_serving(tracker, listener, database.fallback_notice)
                await _wait_for_stop(parent, server_task)
                deadline = time.monotonic() + _DISCONNECT_TIMEOUT_SECONDS
                while tracker.websocket_count and time.monotonic() < deadline:
                    await asyncio.sleep(0.005)
                await asyncio.sleep(0.005)  # for the in-memory broker to deliver
            await backdate_flow_runs(list(tracker.flow_run_ids))
            await asyncio.to_thread(_crash_interrupted_runs, list(tracker.flow_run_ids))
            os._exit(0)


async def run_persistent_server(port: int) -> None:
    """Serve the API, the UI and the background services on `port` until terminated."""

    listener = _open_listener(port)
    database = await prepare_database()
    with temporary_settings(_build_settings(database.url, listener)):
        app = create_app()
        async with app.router.lifespan_context(app):
            app_with_pages = PageMiddleware(app, get_page_directory())
            await _start_serving(app_with_pages, listener, database.fallback_notice)
        os._exit(0)


def _open_listener(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or 40 ms per request
    return listener


def _get_api_url(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}/api"


def _build_settings(database_url: str, listener: socket.socket) -> dict[Any, Any]:
    return {
        "api.url": _get_api_url(listener),
        "server.api.base_path": "/api",
        "server.database.connection_url": database_url,
        "server.database.migrate_on_start": False,
    }


def _start_serving(app: Any, listener: socket.socket, notice: str | None) -> "asyncio.Task[None]":
    gc.freeze()
    gc.enable()
    config = uvicorn.Config(app, lifespan="off", log_config=None, access_log=False)
    _listening.set()
    _print_status(url=_get_api_url(listener), notice=notice)
    return asyncio.create_task(uvicorn.Server(config).serve([listener]))


async def _wait_for_stop(parent: psutil.Process, server_task: "asyncio.Task[None]") -> None:
    loop = asyncio.get_running_loop()
    stop_requested = loop.create_future()

    def read_stop_request() -> None:
        sys.stdin.readline()
        loop.call_soon_threadsafe(stop_requested.set_result, None)

    threading.Thread(target=read_stop_request, daemon=True).start()
    while is_alive(parent) and not (stop_requested.done() or server_task.done()):
        await asyncio.wait(
            [stop_requested, server_task], timeout=0.2, return_when=asyncio.FIRST_COMPLETED
        )
    if server_task.done():
        server_task.result()
        _exit_with_error("it was terminated")


def _crash_interrupted_runs(flow_run_ids: list[UUID]) -> None:
    if flow_run_ids:
        with get_client(sync_client=True) as client:
            crash_unfinished_runs(client, flow_run_ids, "Interrupted.")


def _describe_error(error: BaseException) -> str:
    cause = getattr(error, "orig", None) or error  # SQLAlchemy appends the statement
    message = (str(cause).strip() or type(cause).__name__).splitlines()[0]
    if isinstance(cause, sqlite3.Error):  # its message does not name the file
        return f"{message} (PREFECT_HOME is {get_current_settings().home})"
    return message


def _print_status(**fields: str | None) -> None:
    print(json.dumps(fields), flush=True)


def _exit_with_error(message: str) -> NoReturn:
    try:
        _print_status(error=message)
    finally:
        os._exit(1)  # immediately, because a migration may be running on a thread


async def main(parent_pid: int, port: int | None = None) -> None:
    """Run the persistent server on `port`, or else an ephemeral one, until `parent_pid` exits."""

    try:
        if port is None:
            exit_with_parent(parent_pid, before_exit=_wait_for_orphan_shutdown)
            await run_ephemeral_server(psutil.Process(parent_pid))
        else:
            exit_with_parent(parent_pid)
            await run_persistent_server(port)
    except Exception as error:
        _exit_with_error(_describe_error(error))


def _wait_for_orphan_shutdown() -> None:
    if _listening.is_set():
        time.sleep(_ORPHAN_TIMEOUT_SECONDS)


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
