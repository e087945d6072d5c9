"""Spread the partitions of a step that runs on a Dask worker over the cluster's other workers.

The step keeps its thread and computes partitions itself. It waits only for a worker that has
nothing but partitions to compute, so it cannot deadlock with steps that wait for its resources,
and it computes whatever a busy or dead worker does not.
"""

import logging
import pickle
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar
from uuid import uuid4

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

_KEY_PREFIX = "foldloom-partition-"
_PRIORITY = 10  # above that of steps, which would hold more memory if they started first
_QUEUED_PER_THREAD = 2
_MAX_LOCAL_RESULTS = 4  # computed ahead of the consumer
_POLL_INTERVAL_SECONDS = 0.1
_TRANSFER_TIMEOUT_SECONDS = 10

logger = logging.getLogger("foldloom.dask")


@dataclass
class _PendingItem(Generic[ResultT]):
    index: int
    future: Any = None  # None once the item is computed here
    result: ResultT | None = None


class DaskPartitionExecutor:
    """Implement `ClusterExecutor` for a step that runs on the worker at `address`.

    Attributes:
        partition_counts: The number of partitions that each worker has computed, by address.
    """

    def __init__(self, address: str) -> None:
        self.partition_counts: Counter[str] = Counter()
        self._address = address

    def count_threads(self) -> int:
        """Return the number of threads of the other workers, plus the step's own."""
        return 1 + sum(self._list_other_workers().values())

    def map_items(
        self, function: Callable[[ItemT], ResultT], items: Sequence[ItemT]
    ) -> Iterator[ResultT]:
        """Yield the result of `function` for each of `items`, in order."""
        workers = self._list_other_workers()
        max_queued_count = _QUEUED_PER_THREAD * sum(workers.values())
        try:
            pickled_function = pickle.dumps(function)
        except (pickle.PicklingError, AttributeError, TypeError):  # such as a closure
            pickled_function, max_queued_count = b"", 0
        pending: deque[_PendingItem[Any]] = deque()
        next_index = 0

        def compute_here(item: _PendingItem[Any]) -> None:
            item.future = None  # Dask cancels a task that has no future
            item.result = function(items[item.index])
            self.partition_counts[self._address] += 1

        while pending or next_index < len(items):
            unfinished = [item for item in pending if item.future and not item.future.done()]
            local_count = sum(item.future is None for item in pending)
            has_room = len(pending) < 2 * max_queued_count + _MAX_LOCAL_RESULTS
            # The last item is left for this thread, which would otherwise be idle.
            if has_room and len(unfinished) < max_queued_count and next_index < len(items) - 1:
                future = self._submit_item(pickled_function, items[next_index], list(workers))
                pending.append(_PendingItem(next_index, future))
                next_index += 1
            elif pending and not (unfinished and unfinished[0] is pending[0]):
                item = pending.popleft()
                if item.future and not self._fetch_result(item):
                    compute_here(item)
                yield item.result  # type: ignore[misc]
            elif next_index < len(items) and local_count < _MAX_LOCAL_RESULTS:
                pending.append(_PendingItem(next_index))
                next_index += 1
                compute_here(pending[-1])
            elif not self._wait_for_item(pending[0].future):
                compute_here(pending[0])

    @cached_property
    def _client(self) -> Any:
        from distributed import get_client

        return get_client()

    def _list_other_workers(self) -> dict[str, int]:
        """Return the number of threads of each other worker, by address."""
        thread_counts = self._client.nthreads()
        return {key: count for key, count in thread_counts.items() if key != self._address}

    def _submit_item(self, pickled_function: bytes, item: object, workers: list[str]) -> Any:
        # As bytes, the arguments are neither traversed by Dask nor unpickled by its scheduler.
        return self._client.submit(
            _compute_pickled_item,
            pickled_function,
            pickle.dumps(item),
            key=_KEY_PREFIX + uuid4().hex,
            workers=workers,
            priority=_PRIORITY,
        )

    def _wait_for_item(self, future: Any) -> bool:
        """Wait briefly for `future`. Return whether it is done or certain to be computed soon."""
        from distributed import wait

        with suppress(TimeoutError):
            wait([future], _POLL_INTERVAL_SECONDS)  # type: ignore[no-untyped-call]
        for keys in self._client.processing().values():
            if future.key in keys:
                return all(str(key).startswith(_KEY_PREFIX) for key in keys)
        return bool(future.done())

    def _fetch_result(self, item: _PendingItem[Any]) -> bool:
        """Set `item.result` from its finished future. Return False if it failed or was lost."""
        try:
            address, pickled_result = item.future.result(_TRANSFER_TIMEOUT_SECONDS)
        except Exception as error:  # an error in the data recurs when the item is computed here
            logger.info("Computing partition %d again after %r", item.index, error)
            return False
        item.result = pickle.loads(pickled_result)
        self.partition_counts[address] += 1
        return True


def create_dask_executor() -> DaskPartitionExecutor | None:
    """Return an executor if this thread runs a task of a Dask worker, and otherwise None."""
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    try:
        return DaskPartitionExecutor(get_worker().address)
    except ValueError:
        return None


def _compute_pickled_item(pickled_function: bytes, pickled_item: bytes) -> tuple[str, bytes]:
    """Return the address of this worker, and the pickled result."""
    from distributed import get_worker

    result = pickle.loads(pickled_function)(pickle.loads(pickled_item))
    return get_worker().address, pickle.dumps(result, pickle.HIGHEST_PROTOCOL)
