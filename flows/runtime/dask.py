"""Connect a flow run to a Dask cluster."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from foldloom.errors import UsageError
from foldloom.flows.server.ephemeral import drain_workers
from foldloom.utils.cpu import get_cpu_count

_CONNECT_TIMEOUT_SECONDS = 15
_FLUSH_TIMEOUT_SECONDS = 10


@contextmanager
def connect_dask_cluster(address: str) -> Iterator[tuple[Any, int]]:
    """Yield a task runner for a cluster, and the number of threads of its workers.

    `address` is the address of a scheduler, or "local" to start a cluster on this machine.
    """
    try:
        from prefect_dask.task_runners import DaskTaskRunner
    except ImportError:
        raise UsageError(
            'Dask needs an extra: run pip install ".[dask]" in a clone of foldloom.'
        ) from None
    local_cluster_options = {
        "n_workers": get_cpu_count(),
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "memory_limit": 0,  # Dask would restart a worker for using more than an equal share
        "silence_logs": logging.ERROR,
    }
    runner_options: dict[str, Any] = (
        {"cluster_kwargs": local_cluster_options} if address == "local" else {"address": address}
    )
    with DaskTaskRunner(
        **runner_options, client_kwargs={"timeout": _CONNECT_TIMEOUT_SECONDS}
    ) as task_runner:
        try:
            thread_count = sum(task_runner.client.nthreads().values())
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        yield task_runner, thread_count
        with suppress(OSError):  # the last task runs' events may still be queued in the workers
            task_runner.client.run(drain_workers, _FLUSH_TIMEOUT_SECONDS)
