"""Limit the cores and memory that the concurrent steps of a process use."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from foldloom.utils.cpu import get_cpu_count
from foldloom.utils.memory import get_memory_budget


class ResourceBudget:
    """Admit reservations up to a total of `core_count` cores and `memory_bytes` bytes."""

    def __init__(self, core_count: int, memory_bytes: float) -> None:
        self.core_count = core_count
        self.memory_bytes = memory_bytes
        self._reserved_cores = 0
        self._reserved_bytes = 0.0
        self._condition = threading.Condition()

    @contextmanager
    def reserve(self, core_count: int, memory_bytes: float) -> Iterator[None]:
        """Block until `core_count` and `memory_bytes` are available, then hold them.

        A reservation that exceeds the budget is admitted when there is no other.
        """

        def is_available() -> bool:
            return not self._reserved_cores or (
                self._reserved_cores + core_count <= self.core_count
                and self._reserved_bytes + memory_bytes <= self.memory_bytes
            )

        with self._condition:
            self._condition.wait_for(is_available)
            self._reserved_cores += core_count
            self._reserved_bytes += memory_bytes
        try:
            yield
        finally:
            with self._condition:
                self._reserved_cores -= core_count
                self._reserved_bytes -= memory_bytes
                self._condition.notify_all()


@functools.cache
def get_shared_budget() -> ResourceBudget:
    """Return the budget of this process. `FOLDLOOM_MEMORY_GB` overrides its memory."""
    return ResourceBudget(get_cpu_count(), get_memory_budget())
