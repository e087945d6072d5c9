"""The memory that foldloom may use, and the part of it that one thread may work in."""

import functools

from foldloom.utils.cgroups import read_memory_limit
from foldloom.utils.cpu import get_cpu_count, read_positive_variable

MEMORY_VARIABLE = "FOLDLOOM_MEMORY_GB"
_DEFAULT_MEMORY_FRACTION = 0.7
# Concurrent steps run up to two threads per core, which together get half of the budget.
_WORKING_MEMORY_FRACTION = 0.25


def get_memory_budget() -> float:
    """Return `FOLDLOOM_MEMORY_GB` in bytes, or 70% of the machine's or container's memory."""
    if gigabytes := read_positive_variable(MEMORY_VARIABLE):
        return gigabytes * 2**30
    return _DEFAULT_MEMORY_FRACTION * _read_total_memory()


def get_working_memory(thread_count: int = 1) -> float:
    """Return the bytes that a step's `thread_count` threads may use for the partitions in flight.

    The rest of the budget is left for other steps, for results and for the libraries.
    """
    core_share = min(thread_count / get_cpu_count(), 1)
    return get_memory_budget() * _WORKING_MEMORY_FRACTION * core_share


def format_bytes(byte_count: float) -> str:
    """Return `byte_count` as text, in the gigabytes of `FOLDLOOM_MEMORY_GB` or in megabytes."""
    if byte_count >= 2**30:
        return f"{byte_count / 2**30:,.1f} GB"
    return f"{byte_count / 2**20:,.1f} MB"


@functools.cache
def _read_total_memory() -> float:
    import psutil

    return float(min(psutil.virtual_memory().total, read_memory_limit()))
