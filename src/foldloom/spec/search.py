"""Defines the search space of hyperparameter tuning."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, FiniteFloat, JsonValue, StrictInt, model_validator

from foldloom.spec.base import Settings, make_validation_error


class ParameterRange(Settings):
    """Specifies a list of `choices`, or a range. Integer bounds give integer values."""

    choices: tuple[JsonValue, ...] = ()
    low: StrictInt | FiniteFloat | None = None
    high: StrictInt | FiniteFloat | None = None
    log: bool = False
    steps: int = Field(3, ge=2, le=100)  # the points that a grid takes from a range

    @model_validator(mode="after")
    def _validate_choices_or_range(self) -> Self:
        if self.choices and self.low is None and self.high is None:
            return self
        if self.choices or self.low is None or self.high is None:
            raise make_validation_error('give a list of values, or "low" and "high".')
        if self.low >= self.high:
            raise make_validation_error('"low" must be below "high".', "low")
        if self.log and self.low <= 0:
            raise make_validation_error('with "log", "low" must be above 0.', "low")
        return self

    @property
    def is_integer_range(self) -> bool:
        """Return whether both bounds are integers."""
        return isinstance(self.low, int) and isinstance(self.high, int)


def _parse_choices(raw_value: Any) -> Any:
    return {"choices": raw_value} if isinstance(raw_value, list | tuple) else raw_value


# By setting. `params.NAME` is an entry of the model's `params`.
SearchSpace = Annotated[
    dict[str, Annotated[ParameterRange, BeforeValidator(_parse_choices)]], Field(min_length=1)
]


def make_numeric_range(low: float, high: float, *, log: bool = False) -> ParameterRange:
    """Return the range from `low` to `high`, sampled on a logarithmic scale with `log`."""
    return ParameterRange(low=low, high=high, log=log)


def make_choice_range(*choices: JsonValue) -> ParameterRange:
    """Return a categorical range of `choices`."""
    return ParameterRange(choices=choices)


def override_settings(model: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entry `model` updated with `settings`. The name `a.b` sets key `b` of `a`."""
    overridden = dict(model)
    for name, value in settings.items():
        key, _, nested_key = name.partition(".")
        if nested_key:
            overridden[key] = {**(overridden.get(key) or {}), nested_key: value}
        else:
            overridden[key] = value
    return overridden
