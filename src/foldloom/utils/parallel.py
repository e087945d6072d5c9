"""Applies a function to the partitions of a step, in threads or on a cluster, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Condition
from typing import Protocol, TypeVar

from foldloom.utils.memory import get_working_memory
from foldloom.utils.progress import report_progress

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


class ClusterExecutor(Protocol):
    """Computes partitions in other processes, which share this one's file system."""

    def count_threads(self) -> int:
        """Return the number of partitions that the cluster can compute at a time."""

    def map_items(
        self, function: Callable[[ItemT], ResultT], items: Sequence[ItemT]
    ) -> Iterator[ResultT]:
        """Yield the result of `function` for each of `items`, in order."""


_cluster: ContextVar[ClusterExecutor | None] = ContextVar("cluster_executor", default=None)


@contextmanager
def use_cluster_executor(executor: ClusterExecutor) -> Iterator[None]:
    """Make this thread's calls of `map_in_parallel` use `executor` inside the block."""
    token = _cluster.set(executor)
    try:
        yield
    finally:
        _cluster.reset(token)


def count_cluster_threads() -> int:
    """Return the number of threads of the cluster that this step runs on, or 0 without one."""
    cluster = _cluster.get()
    return cluster.count_threads() if cluster else 0


def map_in_parallel(
    function: Callable[[ItemT], ResultT],
    items: Sequence[ItemT],
    thread_count: int,
    *,
    phase: str,
    item_bytes: Sequence[float] | None = None,
    is_portable: bool = False,
) -> Iterator[ResultT]:
    """Yield the result of `function` for each of `items`, in order, and report the progress.

    Only a few results are computed ahead of the consumer.

    Args:
        function: The work on one item.
        items: The partitions of the work.
        thread_count: The maximum number of threads.
        phase: The name of the work in progress reports, such as "sorting".
        item_bytes: The peak memory of each item. The items in flight stay within
            `get_working_memory(thread_count)`, and a larger item runs alone.
        is_portable: Whether a cluster may compute the items. `function` and `items` must then be
            picklable and refer to their data by path, and a repeated or concurrent call of
            `function` on the same item must be harmless.
    """
    if len(items) == 1:
        yield function(items[0])
        return
    cluster = _cluster.get()
    if is_portable and cluster and cluster.count_threads() > 1:
        results = cluster.map_items(function, items)
    elif thread_count == 1:
        results = (function(item) for item in items)
    else:
        results = _map_in_threads(function, items, thread_count, item_bytes or [0] * len(items))
    report_progress(phase, 0, len(items))
    for completed_count, result in enumerate(results, 1):
        report_progress(phase, completed_count, len(items))
        yield result


def _map_in_threads(
    function: Callable[[ItemT], ResultT],
    items: Sequence[ItemT],
    thread_count: int,
    item_bytes: Sequence[float],
) -> Iterator[ResultT]:
    gate = _MemoryGate(get_working_memory(thread_count))

    def compute_item(index: int) -> ResultT:
        with gate.reserve(index, item_bytes[index]):
            return function(items[index])

    # A finished item holds only its result, which is a fraction of its peak memory.
    max_pending_bytes = 2 * gate.capacity_bytes
    pending: deque[Future[ResultT]] = deque()
    pool = ThreadPoolExecutor(thread_count)
    try:
        for index in range(len(items)):
            while len(pending) >= 2 * thread_count or (
                pending and sum(item_bytes[index - len(pending) : index]) > max_pending_bytes
            ):
                yield pending.popleft().result()
            pending.append(pool.submit(compute_item, index))
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class _MemoryGate:
    """Admits items in the order of their indices, while they fit into `capacity_bytes`."""

    def __init__(self, capacity_bytes: float) -> None:
        self.capacity_bytes = capacity_bytes
        self._next_index = 0
        self._bytes_by_index: dict[int, float] = {}
        self._condition = Condition()

    @contextmanager
    def reserve(self, index: int, byte_count: float) -> Iterator[None]:
        def is_admitted() -> bool:
            reserved = self._bytes_by_index
            fits = not reserved or sum(reserved.values()) + byte_count <= self.capacity_bytes
            return index == self._next_index and fits

        with self._condition:
            self._condition.wait_for(is_admitted)
            self._bytes_by_index[index] = byte_count
            self._next_index += 1
            self._condition.notify_all()
        try:
            yield
        finally:
            with self._condition:
                del self._bytes_by_index[index]
                self._condition.notify_all()
