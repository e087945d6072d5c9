"""Parameters that name the target's labels, translated to the class codes that a library sees."""

import contextlib
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, JsonValue

from foldloom.dataset.labels import Labels, Target
from foldloom.errors import suggest_name
from foldloom.models.params.table import build_parameter_error
from foldloom.utils.arrays import Array

_BOOLEAN_NAMES = {"true": 1, "yes": 1, "false": 0, "no": 0}


def stringify_keys(value: Any) -> Any:
    """Convert the mapping keys in `value` to strings for JSON: YAML reads `{0: 1}` with an int."""
    if not isinstance(value, dict):
        return value
    return {
        str(key).lower() if isinstance(key, bool) else str(key): stringify_keys(item)
        for key, item in value.items()
    }


Params = Annotated[dict[str, JsonValue], BeforeValidator(stringify_keys)]


def find_class_code(key: str, label: Any, target: Target) -> int:
    """Return the code of the class that `label`, a value under the parameter `key`, names."""
    text = str(label)
    names = target.class_names
    if text in names:
        return names.index(text)
    with contextlib.suppress(ValueError):  # 1, 1.0 and true are one label, as in Python
        return target.classes.index(float(_BOOLEAN_NAMES.get(text.lower(), text)))
    raise build_parameter_error(
        key, f'names "{text}", which is not a label. {suggest_name(text, names)}'
    )


def order_by_code(key: str, values: list[Any], target: Target) -> Array:
    """Reorder `values`, the parameter `key`, from sorted label order to the codes of `target`."""
    if len(values) != target.output_count:
        raise build_parameter_error(
            key, f"has {len(values)} values, but there are {target.output_count} classes."
        )
    by_name = dict(zip(target.sorted_class_names, values, strict=True))
    return _convert_weights(key, [by_name[name] for name in target.class_names])


def resolve_class_weights(key: str, value: Any, labels: Labels) -> Array:
    """Return a weight for each class code of `labels` from the parameter `key`.

    `value` is a mapping by label, a list, a rule name or, for `scale_pos_weight`, a number.
    """
    target = labels.target
    if key == "scale_pos_weight":
        if target.task != "binary":
            raise build_parameter_error(key, "has no effect without a binary task.")
        return _convert_weights(key, [1, value])
    if isinstance(value, dict):
        weights = {find_class_code(key, label, target): weight for label, weight in value.items()}
        return _convert_weights(key, [weights.get(code, 1) for code in range(target.output_count)])
    if isinstance(value, list):
        return order_by_code(key, value, target)
    exponent = {"balanced": 1.0, "sqrtbalanced": 0.5, "none": 0.0}.get(str(value).lower())
    if exponent is None:
        raise build_parameter_error(
            key,
            f'must map labels to weights, or be a list, Balanced or SqrtBalanced, not "{value}".',
        )
    totals = np.bincount(labels.values, labels.weights, target.output_count)
    factors = np.where(totals > 0, totals, np.inf) ** -exponent
    return np.asarray(factors * totals.sum() / (factors @ totals))  # the total weight is unchanged


def _convert_weights(key: str, values: list[Any]) -> Array:
    if not all(isinstance(value, int | float) and value >= 0 for value in values):
        raise build_parameter_error(key, f"must hold numbers of 0 or more, not {values}.")
    return np.array(values, float)
