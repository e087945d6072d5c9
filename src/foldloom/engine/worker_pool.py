"""Manage the long-lived worker processes, each of which runs one step at a time.

Processes isolate torch's global state and OpenMP runtime from those of the boosters, let Python
code use every core, and can be killed immediately on Ctrl-C.
"""

import atexit
import gc
import importlib
import os
import signal
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from foldloom.utils.memory import get_memory_budget
from foldloom.utils.processes import exit_with_parent

_Worker = Any  # a `loky.ProcessPoolExecutor` with one process

WORKER_BYTES = 0.6 * 2**30  # the libraries and caches of a worker that has run a step
_IDLE_TIMEOUT_SECONDS = 300
_CANCELLATION_MESSAGE = "the time limit expired, another step failed, or the run was interrupted"
_WORKER_ENVIRONMENT = {
    # Steps request threads explicitly. Implicit ones would oversubscribe the cores and make
    # floating-point sums nondeterministic.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    # loky would classify the import of torch as a memory leak, and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
}

_idle_workers: dict[str, list[_Worker]] = defaultdict(list)  # keyed by worker kind
_lock = threading.Lock()
atexit.register(_idle_workers.clear)  # while loky can still clean up after them


class StepCancelledError(Exception):
    """The run was stopped while this step was pending or running."""


class WorkerPool:
    """Run the calls of one run in workers, which return to a process-wide pool when idle."""

    def __init__(self) -> None:
        self._busy_workers: set[_Worker] = set()
        self._is_stopped = False

    def call(self, kind: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(*arguments)`, computed in an idle or new worker of `kind`."""
        from loky import BrokenProcessPool

        with _lock:
            if self._is_stopped:
                raise StepCancelledError(_CANCELLATION_MESSAGE)
            _discard_broken_workers(kind)
            worker = _idle_workers[kind].pop() if _idle_workers[kind] else _create_worker()
            self._busy_workers.add(worker)
            _discard_surplus_workers(kind, len(self._busy_workers))
            future = worker.submit(function, *arguments)
        try:
            return future.result()
        except Exception as error:
            if self._is_stopped:
                raise StepCancelledError(_CANCELLATION_MESSAGE) from None
            if isinstance(error, BrokenProcessPool):
                raise ChildProcessError(
                    "its process died; the usual cause is too little memory"
                ) from error
            raise
        finally:
            with _lock:
                self._busy_workers.discard(worker)
                if not self._is_stopped:
                    _idle_workers[kind].append(worker)

    def stop(self) -> None:
        """Kill the busy workers. Current and later calls raise `StepCancelledError`."""
        with _lock:
            self._is_stopped = True
            busy_workers = list(self._busy_workers)
        for worker in busy_workers:
            worker.shutdown(wait=False, kill_workers=True)


def prestart_workers(kind: str, count: int, modules: Sequence[str]) -> None:
    """Start workers of `kind` until `count` are idle, or the memory budget holds no more.

    They import `modules` in the background.
    """
    with _lock:
        _discard_broken_workers(kind)
        for _ in range(min(count - len(_idle_workers[kind]), _count_spare_workers())):
            worker = _create_worker()
            _idle_workers[kind].insert(0, worker)
            worker.submit(_import_modules, modules)


def shutdown_idle_workers() -> None:
    """Kill the idle workers. A normal exit takes up to a second to unload their libraries."""
    with _lock:
        for worker in chain.from_iterable(_idle_workers.values()):
            worker.shutdown(kill_workers=True)
        _idle_workers.clear()


def _discard_broken_workers(kind: str) -> None:
    _idle_workers[kind] = [worker for worker in _idle_workers[kind] if not worker._flags.broken]


def _count_spare_workers() -> int:
    """Return how many workers the memory budget holds beside the idle ones. It may be negative."""
    return int(get_memory_budget() / WORKER_BYTES) - sum(map(len, _idle_workers.values()))


def _discard_surplus_workers(kind: str, busy_count: int) -> None:
    """Kill idle workers, those of `kind` last, until the memory budget holds all workers."""
    for idle_kind in sorted(_idle_workers, key=lambda idle_kind: idle_kind == kind):
        while _idle_workers[idle_kind] and _count_spare_workers() < busy_count:
            _idle_workers[idle_kind].pop(0).shutdown(wait=False, kill_workers=True)


def _create_worker() -> _Worker:
    from loky import ProcessPoolExecutor

    return ProcessPoolExecutor(
        1,
        timeout=_IDLE_TIMEOUT_SECONDS,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
        env=_WORKER_ENVIRONMENT,
    )


def _import_modules(modules: Sequence[str]) -> None:
    for module in modules:
        importlib.import_module(module)


def _initialize_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    os.dup2(2, 1)  # standard output is reserved for the command, which may be printing JSON
    gc.set_threshold(50_000)  # avoids repeated scans of the libraries' many objects
    exit_with_parent(parent_pid)
