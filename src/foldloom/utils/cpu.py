"""The number of CPU cores that foldloom may use."""

import functools
import math
import os

from foldloom.errors import UsageError
from foldloom.utils.cgroups import read_cpu_limit


@functools.cache
def get_cpu_count() -> int:
    """Return `FOLDLOOM_CORES` if set, else the cores that affinity and cgroup quotas allow."""
    from loky import cpu_count  # reads the CPU affinity, but only the root cgroup's quota

    available = math.ceil(min(cpu_count(), read_cpu_limit()))
    return max(1, int(read_positive_variable("FOLDLOOM_CORES") or available))


def read_positive_variable(variable: str) -> float | None:
    """Return the environment variable `variable` as a positive number, or None if unset."""
    text = os.environ.get(variable)
    if not text:
        return None
    if not (text.replace(".", "", 1).isdecimal() and float(text) > 0):
        raise UsageError(f'{variable} must be a number above 0, but is "{text}".')
    return float(text)
