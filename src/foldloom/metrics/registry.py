"""Resolving the spec's `metric` to a built-in metric or a user's function."""

from pathlib import Path

from foldloom.metrics.builtin import Metric, find_builtin_metric
from foldloom.metrics.custom import load_user_metric


def find_metric(name: str, code_directory: Path | None = None) -> Metric:
    """Return the metric `name`. A `module:function` is imported from `code_directory` first."""
    return load_user_metric(name, code_directory) if ":" in name else find_builtin_metric(name)
