"""A user's function as a metric. Undeclared properties are inferred on synthetic rows."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import StrictBool

from foldloom.dataset.labels import Labels, Target
from foldloom.errors import SpecError, annotate_errors
from foldloom.metrics.builtin import Metric, find_builtin_metric
from foldloom.metrics.losses import Loss
from foldloom.plugins.importing import import_object
from foldloom.spec.base import Settings, as_list
from foldloom.spec.schema import ProblemType
from foldloom.spec.validation import validate_settings
from foldloom.utils.arrays import Array

_PROBE_ROW_COUNT = 60


class _MetricAttributes(Settings):
    """The attributes that a metric's function may have."""

    greater_is_better: StrictBool | None = None
    tasks: tuple[ProblemType, ...] = ()
    takes: Literal["probabilities", "classes"] | None = None
    train_for: str | None = None  # the built-in metric whose loss the models minimise


@dataclass(frozen=True)
class _FunctionAdapter:
    """Calls a function in the shapes that scikit-learn's metrics take."""

    function: Callable[..., Any]
    takes_classes: bool

    def __call__(self, labels: Labels, predictions: Array) -> float:
        optional = {"sample_weight": labels.weights}
        if self.takes_classes:
            predictions = predictions.argmax(axis=1)
        elif labels.target.task == "multiclass":
            optional["labels"] = np.arange(labels.target.output_count)  # a fold may lack a class
        else:
            predictions = predictions[:, -1]
        accepted = inspect.signature(self.function).parameters
        # Copies, because the function may change its arguments.
        keywords = {name: value.copy() for name, value in optional.items() if name in accepted}
        return float(self.function(labels.values.copy(), predictions.copy(), **keywords))


def load_user_metric(reference: str, code_directory: Path | None) -> Metric:
    """Return the metric `reference`, a `module:function` imported from `code_directory` first."""
    with annotate_errors(f'the metric "{reference}": ', spec_path=("metric",)):
        return _build_metric(reference, import_object(reference, code_directory))


def _build_metric(reference: str, function: Any) -> Metric:
    attributes = {
        key: getattr(function, key)
        for key in _MetricAttributes.model_fields
        if hasattr(function, key)
    }
    declared = validate_settings(
        _MetricAttributes, attributes | {"tasks": as_list(attributes.get("tasks", ()))}
    )
    adapters = _build_adapters(function, declared)
    greater_is_better = declared.greater_is_better
    if greater_is_better is None:
        gains = np.concatenate([_probe_gains(adapter, task) for task, adapter in adapters.items()])
        if not gains.any() or gains.min() < 0 < gains.max():
            raise SpecError(
                "cannot infer whether higher is better. Set "
                f"{reference.partition(':')[2]}.greater_is_better = True or False."
            )
        greater_is_better = bool(gains.max() > 0)
    return Metric(
        reference,
        tuple(adapters),
        _infer_loss(declared, adapters, greater_is_better),
        lambda labels, predictions: adapters[labels.target.task](labels, predictions),
        greater_is_better,
    )


def _build_adapters(
    function: Any, declared: _MetricAttributes
) -> dict[ProblemType, _FunctionAdapter]:
    """Return an adapter for each task that `function` supports."""
    if "regression" in declared.tasks and len(set(declared.tasks)) > 1:
        raise SpecError('its "tasks" may be regression, or binary and multiclass, but not both.')
    adapters: dict[ProblemType, _FunctionAdapter] = {}
    failures = []
    tasks: tuple[ProblemType, ...] = ("regression", "binary", "multiclass")
    if declared.takes:
        tasks = ("binary", "multiclass")
    for task in declared.tasks or tasks:
        takes_classes_options = [declared.takes == "classes"] if declared.takes else [False, True]
        options = [
            _FunctionAdapter(function, takes_classes)
            for takes_classes in ([False] if task == "regression" else takes_classes_options)
        ]
        if declared.tasks and len(options) == 1 and declared.greater_is_better is not None:
            adapters[task] = options[0]  # fully declared, so no probe is needed
            continue
        for adapter in options:
            try:
                if _probe_gains(adapter, task).any():
                    adapters[task] = adapter
                    break
                failures.append("it scores good and poor predictions alike")
            except Exception as error:  # how a function rejects another task's labels
                failures.append(f"{type(error).__name__}: {error}")
        if "regression" in adapters:
            break
    if not adapters or set(declared.tasks) - set(adapters):
        raise SpecError(
            f"it failed when tried as function(y_true, y_pred) on synthetic rows ({failures[-1]}). "
            'To skip the trial, give it the attributes "tasks", "greater_is_better" and, for '
            'classes, "takes".'
        )
    return adapters


def _probe_gains(adapter: _FunctionAdapter, task: ProblemType) -> Array:
    """Return the score of good predictions minus that of each of several poor ones."""
    labels = _make_probe_labels(task)
    targets = labels.as_columns()
    if task == "regression":
        good = targets * (1 + 0.001 * np.cos(np.arange(_PROBE_ROW_COUNT))[:, None])
        poor = [good * 3, good / 3, good[::-1]]
    else:
        class_count = labels.target.output_count
        good = 0.97 * targets + 0.03 / class_count
        poor = [
            np.roll(good, 1, axis=1),
            *(np.tile(row, (len(good), 1)) for row in good[:class_count]),
        ]
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        best, *others = (adapter(labels, predictions) for predictions in (good, *poor))
    if not np.isfinite(best):
        raise ValueError(f"good predictions score {best}")
    gains = best - np.array(others)
    return np.where(np.abs(gains) > 1e-9 * abs(best), gains, 0)


def _make_probe_labels(task: ProblemType) -> Labels:
    if task == "regression":  # skewed, so that their mean and their median differ
        return Labels.from_values(Target(task, []), np.geomspace(1.5, 900.5, _PROBE_ROW_COUNT))
    count = 2 if task == "binary" else 3
    return Labels.from_values(Target(task, list(range(count))), np.arange(_PROBE_ROW_COUNT) % count)


def _infer_loss(
    declared: _MetricAttributes,
    adapters: dict[ProblemType, _FunctionAdapter],
    greater_is_better: bool,
) -> Loss:
    if declared.train_for is not None:
        builtin = find_builtin_metric(declared.train_for)
        if not set(adapters) <= set(builtin.tasks):
            raise SpecError(
                f'"train_for" is {builtin.name}, which does not suit {next(iter(adapters))}.'
            )
        return builtin.loss
    if "regression" not in adapters:
        return "log"
    labels = _make_probe_labels("regression")
    try:
        with warnings.catch_warnings(action="ignore"):
            at_median, at_mean = (
                adapters["regression"](
                    labels, np.full((_PROBE_ROW_COUNT, 1), statistic(labels.values))
                )
                for statistic in (np.median, np.mean)
            )
    except Exception:  # a function that declares the rest need not accept the probe rows
        return "squared"
    gain = at_median - at_mean if greater_is_better else at_mean - at_median
    return "absolute" if gain > 1e-9 * abs(at_mean) else "squared"
