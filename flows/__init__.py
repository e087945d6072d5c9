"""Train, plan and compare runs from Python. Prefect is imported only when a flow has to run."""

import importlib
from typing import TYPE_CHECKING, Any

from foldloom.flows import secrets  # noqa: F401  (registers the reader of Prefect secrets)

if TYPE_CHECKING:
    from foldloom.flows.api import ablate, export_features, features, plan, train, tune
    from foldloom.flows.history import diff_runs, runs

__all__ = ["ablate", "diff_runs", "export_features", "features", "plan", "runs", "train", "tune"]


def __getattr__(name: str) -> Any:
    """Import the function `name` on first use. The server's process needs none of them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module_name = "history" if name in ("diff_runs", "runs") else "api"
    return getattr(importlib.import_module(f"{__name__}.{module_name}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
