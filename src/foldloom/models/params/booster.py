"""Validation of a booster's `params` against its typed settings, the task and the loss."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from foldloom.dataset.labels import Target
from foldloom.errors import Mistake
from foldloom.metrics.losses import Loss
from foldloom.models.base import Examples, Model
from foldloom.models.params.classes import Params, resolve_class_weights
from foldloom.models.params.table import (
    Objective,
    ParameterTable,
    StoppingMetric,
    build_parameter_error,
    strip_options,
    unwrap_singleton_list,
)
from foldloom.models.preprocessing.target_transform import TargetTransformFunction
from foldloom.spec.schema import ProblemType
from foldloom.spec.validation import validate_settings

# foldloom applies these itself, or converts them before passing them on.
_INTERPRETED_NAMES = ("objective", "metric", "early_stopping_rounds", "class_weight", "num_class")
_LABEL_RANGES = {"log": (0.0, np.inf), "logit": (0.0, 1.0)}  # of a numeric target, by link


class BoosterParams(Model):
    """A model whose `params` keys each take effect or are rejected, as early as possible.

    `check_entry` knows only the spec, `check_labels` also the task, and `check_training` all.
    """

    parameter_table: ClassVar[ParameterTable]

    params: Params = {}  # any other parameter of the library, under any of its names

    def select_default_objective(self, task: ProblemType, loss: Loss) -> str:
        """Return the objective for `task` and `loss`, to use where `params` has none."""
        raise NotImplementedError

    def get_robust_width_key(self) -> str | None:
        """Return the key of `params` that gives a Huber or Fair loss's width, in label units."""
        raise NotImplementedError

    def parse_robust_width(self, value: Any) -> float:
        """Return the width in `value`, the parameter that `get_robust_width_key` names."""
        return float(value)

    def get_param_key(self, name: str) -> str | None:
        """Return the key under which `params` sets the parameter with this canonical name."""
        canonical_names = self.parameter_table.canonical_names
        keys = (key for key, value in self.params.items() if value is not None)
        return next((key for key in keys if canonical_names.get(key) == name), None)

    def get_param(self, name: str) -> Any:
        """Return the value in `params` of the parameter with the canonical `name`, or None."""
        key = self.get_param_key(name)
        return None if key is None else unwrap_singleton_list(self.params[key])

    def get_library_params(self) -> dict[str, Any]:
        """Return those of `params` that go to the library unchanged, by canonical name."""
        keys = self.parameter_table.map_keys(self.params)
        return {
            name: self.params[key] for name, key in keys.items() if name not in _INTERPRETED_NAMES
        }

    def get_objective_name(self, task: ProblemType, loss: Loss) -> str:
        """Return the canonical objective in `params`, or the default for `task` and `loss`."""
        user_objective = self.get_param("objective")
        return self.parameter_table.get_objective_name(
            user_objective or self.select_default_objective(task, loss)
        )

    def get_objective(self, name: str | None) -> Objective:
        """Return the properties of the objective `name`. None stands for a default objective."""
        objective = self.parameter_table.objectives.get(name or "", Objective())
        metric = self.get_stopping_metric()
        return replace(objective, needs_raw_labels=True) if metric.needs_raw_labels else objective

    def get_stopping_metric(self) -> StoppingMetric:
        """Return the properties of the early stopping metric."""
        name = strip_options(self.get_param("metric"))
        return self.parameter_table.metrics.get(name, StoppingMetric())

    def allows_automatic_transform(self) -> bool:
        objective = self._get_user_objective()
        needs_label_units = objective.needs_raw_labels or self.get_robust_width_key() is not None
        return objective.link == "identity" and not needs_label_units

    def can_fit_deviance(self) -> bool:
        return self.get_param_key("objective") is None or self._get_user_objective().link == "log"

    def can_predict_mean(self) -> bool:
        return self._get_user_objective().predicts_mean

    def merge_settings(
        self, entry: Mapping[str, Any], settings: Mapping[str, Any]
    ) -> dict[str, Any]:
        return self.parameter_table.merge_params(entry, settings)

    def check_entry(self, code_directory: Path | None) -> Self:
        for name, key in self._map_setting_keys().items():
            is_set = name in self.model_fields_set and getattr(self, name) is not None
            if is_set and getattr(self, name) != self.params[key]:
                raise build_parameter_error(
                    key,
                    f'in params and the setting "{name}" are the same parameter. Give only one.',
                )
        for name, other_key in (
            ("seed", self.get_param_key("seed") or self.get_param_key("random_seed")),
            ("robust_width", self.get_robust_width_key()),
        ):
            if other_key is not None and self._is_changed(name):
                raise build_parameter_error(
                    other_key, f'in params overrides the setting "{name}". Give only one.'
                )
        return self._resolve_params()

    def check_labels(self, task: ProblemType, min_label: float) -> None:
        super().check_labels(task, min_label)
        self._resolve_params(task)
        if self.target != "auto" and self.target != "unskew":
            min_label = float(
                TargetTransformFunction(self.target, self.shift).apply(np.array(min_label))
            )
        if task == "regression":
            self._check_label_range(min_label, min_label)

    def check_training(self, train: Examples, loss: Loss) -> Self:
        """Reject `params` that do not suit `train` and `loss`, and return the model to train."""
        if not self.params:
            return self
        target = train.labels.target
        values = train.labels.values
        model = self._resolve_params(target.task, loss)
        if target.task == "regression":
            self._check_label_range(values.min(), values.max())
        self._check_class_count(target)
        return model

    def apply_class_weights(self, examples: Examples, train: Examples) -> Examples:
        """Multiply the row weights of `examples` by the class weights that `train` implies."""
        if (key := self.get_param_key("class_weight")) is None:
            return examples
        labels = examples.labels
        factors = resolve_class_weights(key, self.params[key], train.labels)[labels.values]
        return replace(examples, labels=replace(labels, weights=labels.weights * factors))

    def _get_user_objective(self) -> Objective:
        user_objective = self.get_param("objective")
        name = self.parameter_table.get_objective_name(user_objective) if user_objective else None
        return self.get_objective(name)

    def _is_changed(self, setting: str) -> bool:
        return bool(getattr(self, setting) != type(self).model_fields[setting].default)

    def _map_setting_keys(self) -> dict[str, str]:
        """Return the key of `params` for each typed setting that it sets."""
        settings = type(self).model_fields.keys() - Model.model_fields.keys()
        for key in self.params:
            if key in type(self).model_fields and key not in self.parameter_table.canonical_names:
                raise build_parameter_error(
                    key, 'is a setting of the model, so move it out of "params".'
                )
        keys = self.parameter_table.map_keys(self.params)
        return {name: key for name, key in keys.items() if name in settings}

    def _resolve_params(self, task: ProblemType | None = None, loss: Loss | None = None) -> Self:
        """Validate `params`, and return a copy that has their aliases of settings as settings."""
        if not self.params:
            return self
        model = self
        table = self.parameter_table
        for name, key in self._map_setting_keys().items():
            params = {other: value for other, value in model.params.items() if other != key}
            changes = {name: self.params[key], "params": params}
            try:
                model = validate_settings(
                    type(self), model.model_dump(exclude_unset=True) | changes
                )
            except Mistake as error:
                raise build_parameter_error(key, f"is invalid: {error}") from None
        keys = table.map_keys(self.params)
        for name, key in keys.items():
            table.check_value(name, key, self.params[key])
        values = dict(model) | {name: self.params[key] for name, key in keys.items()}
        if task is not None:
            values["task"] = task
            if loss is not None or task != "regression":
                values["objective"] = model.get_objective_name(task, loss or "log")
        changed = {name: name for name in type(self).model_fields if model._is_changed(name)}
        model._check_objective_and_metric(task, values.get("objective"))
        table.check_dependencies(changed | keys, values)
        return model

    def _check_objective_and_metric(self, task: ProblemType | None, objective: Any) -> None:
        table = self.parameter_table
        metric = self.get_stopping_metric()
        for name, tasks in (
            ("objective", self._get_user_objective().tasks),
            ("metric", metric.tasks),
        ):
            key = self.get_param_key(name)
            if task is not None and key and task not in tasks:
                raise build_parameter_error(
                    key, f'is "{self.params[key]}", which does not suit a {task} task.'
                )
        key = self.get_param_key("metric")
        if objective is None or metric.link is None or key is None:
            return
        if self.get_objective(table.get_objective_name(objective)).link != metric.link:
            raise build_parameter_error(
                key,
                f'is "{self.params[key]}", which {table.library} computes correctly only for an '
                f'objective with the {metric.link} link, not for "{objective}".',
            )

    def _check_label_range(self, min_label: float, max_label: float) -> None:
        key = self.get_param_key("objective")
        minimum, maximum = _LABEL_RANGES.get(self._get_user_objective().link, (-np.inf, np.inf))
        if key is not None and (min_label < minimum or max_label > maximum):
            invalid_label = min_label if min_label < minimum else max_label
            description = f"{invalid_label:g}"
            if self.target in ("log", "root"):
                description += f' after "target: {self.target}"'
            raise build_parameter_error(
                key,
                f'is "{self.params[key]}", which needs labels from {minimum:g} to {maximum:g}, '
                f"but one is {description}.",
            )

    def _check_class_count(self, target: Target) -> None:
        key = self.get_param_key("num_class")
        if key and self.params[key] != target.output_count:
            raise build_parameter_error(
                key, f"is {self.params[key]}, but the target has {target.output_count} classes."
            )
