"""Make a child process exit with its parent, even after SIGKILL."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

_POLL_INTERVAL_SECONDS = 0.3


def exit_with_parent(parent_pid: int, before_exit: Callable[[], object] | None = None) -> None:
    """Start a thread that calls `before_exit` and exits once process `parent_pid` has ended."""
    threading.Thread(target=_wait_and_exit, args=(parent_pid, before_exit), daemon=True).start()


def is_alive(process: psutil.Process) -> bool:
    """Return whether `process` is running and is not a zombie."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _wait_and_exit(parent_pid: int, before_exit: Callable[[], object] | None) -> None:
    try:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent_pid)
            while is_alive(process):
                time.sleep(_POLL_INTERVAL_SECONDS)
        if before_exit:
            before_exit()
    finally:
        os._exit(1)
