"""Compiles the engine's kernels with Numba."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

# Without `fastmath`, the compiler keeps the order and the rounding of floating-point operations, so
# results do not depend on Numba's version, which is therefore in no cache key.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compile_function(function: FunctionT) -> FunctionT:
    """Compile `function` into the kernels that call it.

    Numba invalidates a kernel's cache by the defining file alone, so `function` must be in the same
    module as its callers.
    """
    options = {"forceinline": True, "no_cpython_wrapper": True}
    return cast(FunctionT, numba.njit(**_OPTIONS, **options)(function))


def compile_kernel(function: FunctionT) -> FunctionT:
    """Compile `function` on its first call from Python, and cache the machine code on disk.

    Arrays are passed as contiguous read-only views, so that one compilation serves all callers.
    """
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package's nor the user's cache directory is writable
        compiled = numba.njit(**_OPTIONS)(function)

    @functools.wraps(function)
    def call_compiled(*arguments: Any) -> Any:
        return compiled(*map(_make_read_only, arguments))

    return cast(FunctionT, call_compiled)


def _make_read_only(argument: Any) -> Any:
    if not isinstance(argument, np.ndarray):
        return argument
    view = np.ascontiguousarray(argument).view()
    view.flags.writeable = False
    return view
