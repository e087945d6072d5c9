"""Predict from related tables: features, fold-wise models and blends as a cached Prefect DAG.

`foldloom.flows.train` trains the models of a spec, and `foldloom.load_model` loads a saved model.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foldloom import flows
    from foldloom.dataset.labels import Labels, Target
    from foldloom.dataset.matrix import Column, Matrix
    from foldloom.engine.plan import ExecutionPlan
    from foldloom.errors import DataError, Mistake, SpecError, StepFailed, UsageError
    from foldloom.experiments.ablation import AblationResult, BlockEffect
    from foldloom.experiments.study import Trial
    from foldloom.experiments.tuning import TuningResult
    from foldloom.features.base import Block
    from foldloom.features.context import Rows
    from foldloom.features.relational.events import Events
    from foldloom.inference.saved_model import SavedModel
    from foldloom.metrics.confidence_intervals import ConfidenceInterval
    from foldloom.models.base import Examples, Fitting, Model
    from foldloom.pipeline.registration_result import (
        GateComparison,
        RegistrationOutcome,
        RegistrationResult,
    )
    from foldloom.pipeline.result import TrainingResult
    from foldloom.spec.schema import Source
    from foldloom.spec.search import ParameterRange
    from foldloom.tables.related_table import RelatedTable
    from foldloom.tables.times import TimeArray
    from foldloom.tracking.diff import RunDiff
    from foldloom.tracking.records import RunRecord
    from foldloom.versions.monitoring import MonitoringResult, monitor_batches
    from foldloom.versions.spec_file import load_model
    from foldloom.versions.staleness import StaleDataError

    __version__: str

__all__ = [
    "AblationResult",
    "Block",
    "BlockEffect",
    "Column",
    "ConfidenceInterval",
    "DataError",
    "Events",
    "Examples",
    "ExecutionPlan",
    "Fitting",
    "GateComparison",
    "Labels",
    "Matrix",
    "Mistake",
    "Model",
    "MonitoringResult",
    "ParameterRange",
    "RegistrationOutcome",
    "RegistrationResult",
    "RelatedTable",
    "Rows",
    "RunDiff",
    "RunRecord",
    "SavedModel",
    "Source",
    "SpecError",
    "StaleDataError",
    "StepFailed",
    "Target",
    "TimeArray",
    "TrainingResult",
    "Trial",
    "TuningResult",
    "UsageError",
    "__version__",
    "flows",
    "load_model",
    "monitor_batches",
]

# Each name is imported on first use, which keeps `import foldloom` and `foldloom --help` fast.
_MODULE_BY_NAME = {
    "AblationResult": "experiments.ablation",
    "Block": "features.base",
    "BlockEffect": "experiments.ablation",
    "Column": "dataset.matrix",
    "ConfidenceInterval": "metrics.confidence_intervals",
    "DataError": "errors",
    "Events": "features.relational.events",
    "Examples": "models.base",
    "ExecutionPlan": "engine.plan",
    "Fitting": "models.base",
    "GateComparison": "pipeline.registration_result",
    "Labels": "dataset.labels",
    "Matrix": "dataset.matrix",
    "Mistake": "errors",
    "Model": "models.base",
    "MonitoringResult": "versions.monitoring",
    "ParameterRange": "spec.search",
    "RegistrationOutcome": "pipeline.registration_result",
    "RegistrationResult": "pipeline.registration_result",
    "RelatedTable": "tables.related_table",
    "Rows": "features.context",
    "RunDiff": "tracking.diff",
    "RunRecord": "tracking.records",
    "SavedModel": "inference.saved_model",
    "Source": "spec.schema",
    "SpecError": "errors",
    "StaleDataError": "versions.staleness",
    "StepFailed": "errors",
    "Target": "dataset.labels",
    "TimeArray": "tables.times",
    "TrainingResult": "pipeline.result",
    "Trial": "experiments.study",
    "TuningResult": "experiments.tuning",
    "UsageError": "errors",
    "load_model": "versions.spec_file",
    "monitor_batches": "versions.monitoring",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("foldloom")
    if name == "flows":
        return importlib.import_module("foldloom.flows")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'foldloom' has no attribute {name!r}")
    return getattr(importlib.import_module(f"foldloom.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    """Return the public names, including those that have not been imported yet."""
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
