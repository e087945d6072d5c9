"""Mark runs whose process has died as Crashed, and free their concurrency slots.

Prefect keeps a deployment's count of occupied slots in its database, and by default the leases
that would expire in its server's memory. Nothing in Prefect ends a run whose runner has died.
"""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from uuid import UUID

import psutil
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound

from foldloom.flows.runtime.liveness import HEARTBEAT_LABEL, is_process_alive
from foldloom.flows.server.crashing import crash_unfinished_runs

HEARTBEAT_TIMEOUT_SECONDS = 20.0
_POLL_INTERVAL_SECONDS = 4.0
_ACTIVE_STATE_TYPES = ["PENDING", "RUNNING", "CANCELLING"]
_CRASH_MESSAGE = "Its process was killed, or its machine restarted."

log = logging.getLogger("foldloom")


@contextmanager
def recover_runs(deployment_ids: list[UUID], print_line: Callable[[str], None]) -> Iterator[None]:
    """Poll `CrashRecovery` once before the block, then in the background until it ends.

    `deployment_ids` and `print_line` are passed to it.
    """
    stop = threading.Event()
    recovery = CrashRecovery(deployment_ids, print_line)

    def poll_until_stopped() -> None:
        with get_client(sync_client=True) as client:
            while not stop.wait(_POLL_INTERVAL_SECONDS):
                try:
                    recovery.poll(client)
                except Exception:  # the runner reports a server that stays unreachable
                    log.debug("Could not check for crashed runs.", exc_info=True)

    with get_client(sync_client=True) as client:
        recovery.poll(client)
    threading.Thread(target=copy_context().run, args=(poll_until_stopped,), daemon=True).start()
    try:
        yield
    finally:
        stop.set()


class CrashRecovery:
    """Detect dead runs and mark them as Crashed.

    A run is dead if its process on this host has exited. If the process is not visible, a run of
    `deployment_ids` is dead after `HEARTBEAT_TIMEOUT_SECONDS` on `clock` without a heartbeat or a
    state change. `print_line` receives a message for each dead run.
    """

    def __init__(
        self,
        deployment_ids: list[UUID],
        print_line: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._deployment_ids = deployment_ids
        self._print_line = print_line
        self._clock = clock
        self._active_ids: set[UUID] = set()
        self._first_seen: dict[Hashable, float] = {}  # by run, state and heartbeat
        self._last_poll_time = clock()

    def poll(self, client: SyncPrefectClient) -> None:
        """Crash the dead runs and free leaked concurrency slots, through `client`."""
        runs = client.read_flow_runs(
            flow_filter=FlowFilter.model_validate({"name": {"like_": "foldloom "}}),
            flow_run_filter=_filter_by_state(_ACTIVE_STATE_TYPES),
        )
        now = self._clock()
        if now - self._last_poll_time > HEARTBEAT_TIMEOUT_SECONDS / 2:
            self._first_seen = {}  # while the server was unreachable, no heartbeat could arrive
        self._last_poll_time = now
        self._first_seen = {
            activity_key: self._first_seen.get(activity_key, now)
            for activity_key in map(_get_activity_key, runs)
        }
        for run in runs:
            if self._is_dead(run, now):
                crash_unfinished_runs(client, [run.id], _CRASH_MESSAGE)
                self._print_line(f'The process of the run "{run.name}" ({run.id}) has died.')
        # The runner ends a flow run whose process was killed, but not its task runs.
        for run_id in self._active_ids - {run.id for run in runs}:
            with suppress(ObjectNotFound):
                state = client.read_flow_run(run_id).state
                if state and state.is_crashed():
                    crash_unfinished_runs(client, [run_id], _CRASH_MESSAGE)
        self._active_ids = {run.id for run in runs}
        for deployment_id in self._deployment_ids:
            _free_leaked_slots(client, deployment_id)

    def _is_dead(self, run: FlowRun, now: float) -> bool:
        if run.deployment_id in self._deployment_ids and _is_child_process(run.id):
            return False
        # A run that is retried keeps the labels of its last process until it is Running.
        is_pending = run.state is not None and run.state.is_pending()
        is_alive = None if is_pending else is_process_alive(run.labels)
        if is_alive is not None:
            return not is_alive
        inactive_seconds = now - self._first_seen[_get_activity_key(run)]
        is_served_here = run.deployment_id in self._deployment_ids
        return is_served_here and inactive_seconds >= HEARTBEAT_TIMEOUT_SECONDS


def _get_activity_key(run: FlowRun) -> Hashable:
    return run.id, run.state_id, run.labels.get(HEARTBEAT_LABEL)


def _is_child_process(flow_run_id: UUID) -> bool:
    """Return whether a child of this process has `flow_run_id` in its environment."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if str(flow_run_id) in child.environ().values():
                return True
    return False


def _free_leaked_slots(client: SyncPrefectClient, deployment_id: UUID) -> None:
    """Lower the count of occupied slots to the number of runs that can hold one."""
    limit = client.read_deployment(deployment_id).global_concurrency_limit
    if limit is None or not limit.active_slots:
        return
    holder_filter = _filter_by_state([*_ACTIVE_STATE_TYPES, "PAUSED"], deployment_id)
    holder_count = len(client.read_flow_runs(flow_run_filter=holder_filter))
    if holder_count >= limit.active_slots:
        return
    # If a run started or ended between the two reads, the counts cannot be compared.
    if client.read_deployment(deployment_id).global_concurrency_limit == limit:
        update = GlobalConcurrencyLimitUpdate(active_slots=holder_count)
        client.update_global_concurrency_limit(limit.name, update)


def _filter_by_state(state_types: list[str], deployment_id: UUID | None = None) -> FlowRunFilter:
    return FlowRunFilter.model_validate(
        {
            "state": {"type": {"any_": state_types}},
            "deployment_id": None if deployment_id is None else {"any_": [deployment_id]},
        }
    )
