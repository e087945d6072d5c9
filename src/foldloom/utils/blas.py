"""Single-threaded BLAS for steps that run outside foldloom's own worker processes."""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_lock = threading.Lock()
_limits = ExitStack()
_user_count = 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread, as workers do, because the thread count changes rounding errors.

    The limit is process-wide, so it is lifted only when the last concurrent caller has left.
    """
    global _user_count
    with _lock:
        # Every caller sets it, because another BLAS library may have been loaded meanwhile.
        _limits.enter_context(_find_thread_pools(len(sys.modules)).limit(limits=1, user_api="blas"))
        _user_count += 1
    try:
        yield
    finally:
        with _lock:
            _user_count -= 1
            if not _user_count:
                _limits.close()


@functools.lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> Any:
    """Scan the loaded libraries. That is slow, so only a new `module_count` repeats it."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
