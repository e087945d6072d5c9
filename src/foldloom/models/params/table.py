"""The schema of a boosting library's parameters: aliases, dependencies and allowed values.

The tables are static, so a spec is checked without importing a library, which takes seconds.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from foldloom.errors import SpecError, suggest_name
from foldloom.spec.schema import ProblemType
from foldloom.spec.search import override_settings

# The function that maps a prediction to the booster's raw score.
Link = Literal["identity", "log", "logit", "sqrt", "softmax", "one_vs_all"]

REGRESSION: tuple[ProblemType, ...] = ("regression",)
BINARY: tuple[ProblemType, ...] = ("binary",)
MULTICLASS: tuple[ProblemType, ...] = ("multiclass",)
CLASSIFICATION = (*BINARY, *MULTICLASS)


@dataclass(frozen=True)
class Objective:
    """The tasks that a training objective supports, and what it implies for the labels."""

    tasks: tuple[ProblemType, ...] = REGRESSION
    link: Link = "identity"
    predicts_mean: bool = True
    needs_raw_labels: bool = False  # its optimum changes if the labels are standardised


@dataclass(frozen=True)
class StoppingMetric:
    """A validation metric for early stopping."""

    tasks: tuple[ProblemType, ...] = REGRESSION
    greater_is_better: bool = False
    needs_raw_labels: bool = False
    link: Link | None = None  # the only link under which the library computes it correctly


@dataclass(frozen=True)
class Requirement:
    """The parameters in `names` act only if `is_met` holds for the value of `dependency`."""

    names: tuple[str, ...]
    dependency: str
    is_met: Callable[[Any], bool]
    description: str  # completes "has no effect without"


def require_value(names: str, dependency: str, *allowed: Any) -> Requirement:
    """Require that `dependency` is one of `allowed` for the space-separated parameters `names`."""
    options = " or ".join(str(value).lower() if value is True else str(value) for value in allowed)
    description = f"a {options} task" if dependency == "task" else f'"{dependency}": {options}'
    return Requirement(tuple(names.split()), dependency, allowed.__contains__, description)


def require_early_stopping(names: str) -> Requirement:
    """Require that `rounds` is unset for the space-separated parameters `names`."""
    description = 'early stopping, which a fixed "rounds" turns off'
    return Requirement(tuple(names.split()), "rounds", lambda rounds: rounds is None, description)


def check_requirements(
    requirements: Collection[Requirement], keys: Mapping[str, str], values: Mapping[str, Any]
) -> None:
    """Raise `SpecError` for the first of `requirements` that `values` violates.

    `keys` maps each parameter to check to the user's key for it. A requirement whose dependency is
    not in `values` cannot be decided yet, and is skipped.
    """
    for requirement in requirements:
        dependency = requirement.dependency
        for name in requirement.names:
            if name in keys and dependency in values and not requirement.is_met(values[dependency]):
                raise build_parameter_error(
                    keys[name], f"has no effect without {requirement.description}."
                )


def build_parameter_error(key: str, problem: str) -> SpecError:
    """Return the error that reports `problem` for the parameter `key`."""
    return SpecError(f'"{key}" {problem}', token=key)


def parse_aliases(text: str) -> dict[str, str]:
    """Map each name in `a=b=c d` to the first of its group: a, b and c to a, and d to d."""
    groups = [group.split("=") for group in re.sub(r"=\s+", "=", text).split()]
    return {alias: group[0] for group in groups for alias in group}


def expand_aliases(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Return `entries` with one entry for each of the space-separated names in a key."""
    return {name: value for names, value in entries.items() for name in names.split()}


def unwrap_singleton_list(value: Any) -> Any:
    """Return the item of `value` if it is a list of one, else `value`."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def strip_options(value: Any) -> str:
    """Return the name of an objective or metric such as `Huber:delta=1` or `error@0.7`."""
    return re.sub(r"(@|:(?=\w+=)).*", "", str(value))


@dataclass(frozen=True)
class ParameterTable:
    """The parameters of one library. A typed setting's name takes precedence as canonical name."""

    library: str
    canonical_names: Mapping[str, str]  # by every accepted name
    unsupported: Mapping[str, str]  # the reason, by name
    allowed_values: Mapping[str, tuple[Any, ...]]  # where others are valid only in the library
    defaults: Mapping[str, Any]  # of the dependencies in `requirements`
    requirements: tuple[Requirement, ...]
    objectives: Mapping[str, Objective]
    metrics: Mapping[str, StoppingMetric]
    objective_aliases: Mapping[str, str]
    neutral_values: Mapping[str, Any] = field(default_factory=dict)  # exempt from requirements
    # Returns the values of the dependencies that other parameters imply.
    derive_values: Callable[[Mapping[str, Any]], dict[str, Any]] = lambda values: {}

    def map_keys(self, params: Mapping[str, Any]) -> dict[str, str]:
        """Return the key of `params` for each canonical name. A null value means the default."""
        keys: dict[str, str] = {}
        for key, value in params.items():
            if key in self.unsupported:
                raise build_parameter_error(key, f"is not supported: {self.unsupported[key]}.")
            if key not in self.canonical_names:
                hint = suggest_name(key, self.canonical_names)
                raise build_parameter_error(key, f"is not a parameter of {self.library}. {hint}")
            name = self.canonical_names[key]
            if name in keys:
                raise build_parameter_error(
                    key, f'and "{keys[name]}" are the same parameter. Give only one.'
                )
            if value is not None:
                keys[name] = key
        return keys

    def check_dependencies(self, keys: Mapping[str, str], values: Mapping[str, Any]) -> None:
        """Reject each of `keys` that has no effect under `values`. Both are by canonical name."""
        values = {**self.defaults, **values}
        if "objective" in values:
            values["objective"] = self.get_objective_name(values["objective"])
        active_keys = {
            name: key for name, key in keys.items() if values[name] != self.neutral_values.get(name)
        }
        check_requirements(self.requirements, active_keys, values | self.derive_values(values))

    def merge_params(self, entry: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return `entry` with `settings` replacing both its values and their aliases."""
        names = {self.canonical_names.get(key.removeprefix("params.")) for key in settings} - {None}
        merged = {key: value for key, value in entry.items() if key not in names}
        if params := entry.get("params"):
            merged["params"] = {
                key: value
                for key, value in params.items()
                if self.canonical_names.get(key) not in names
            }
        return override_settings(merged, settings)

    def get_objective_name(self, value: Any) -> str:
        """Return the canonical name of the objective `value`, without its options."""
        name = strip_options(value)
        return self.objective_aliases.get(name, name)

    def check_value(self, name: str, key: str, value: Any) -> None:
        """Reject an unsupported `value` of the parameter `name`, which the user wrote as `key`."""
        allowed: Collection[Any]
        if name == "objective":
            allowed = self.objectives
            value = self.get_objective_name(value)
        elif name == "metric":
            value = unwrap_singleton_list(value)
            if isinstance(value, list) or "," in str(value):
                raise build_parameter_error(
                    key, f"must name one metric for early stopping, not {value}."
                )
            allowed = self.metrics
            value = strip_options(value)
        else:
            allowed = self.allowed_values.get(name, (value,))
        if value not in allowed:
            raise build_parameter_error(
                key, f'cannot be "{value}". {suggest_name(str(value), allowed)}'
            )


FILES_REASON = "foldloom reads and writes the data and the model itself"
COLUMNS_REASON = 'columns come from the feature blocks; for categories, set "categories"'
RANKING_REASON = "foldloom has no ranking or survival tasks"
PREDICTION_REASON = "it does not affect training, and foldloom sets the options of prediction"
LOGGING_REASON = "foldloom does not keep the library's evaluation log"
