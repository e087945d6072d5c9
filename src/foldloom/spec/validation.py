"""Validates settings with pydantic, and converts its first error to a `SpecError`."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from foldloom.errors import (
    SpecError,
    SpecPath,
    suggest_name,
)

SettingsT = TypeVar("SettingsT", bound=BaseModel)


def validate_settings(
    settings_class: type[SettingsT], raw_value: Any, spec_path: SpecPath = ()
) -> SettingsT:
    """Return `raw_value`, which is at `spec_path` in the spec, validated as `settings_class`."""
    try:
        return settings_class.model_validate(raw_value)
    except ValidationError as error:
        details = error.errors(include_url=False)[0]
    context = details.get("ctx", {})
    path = (*spec_path, *details["loc"])
    if details["type"] == "invalid":
        message = context["message"]
    elif details["type"] == "missing":
        message = f'the key "{path[-1]}" is required.'
        path = path[:-1]
    elif details["type"] == "too_long":
        message = (
            f"there are {len(details['input']):,} entries; the limit is {context['max_length']}."
        )
    elif details["type"] == "literal_error":
        allowed = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        value = str(details["input"])
        message = f'"{value}" is not allowed here. {suggest_name(value, allowed)}'
    else:
        rule = details["msg"].replace("Input should", "should").removeprefix("Value error, ")
        message = f"{rule}, but is {details['input']!r:.80}."
    setting = ".".join(str(part) for part in path)
    error_path = (*path, *context.get("relative_path", ())) or ("",)
    raise SpecError(f"{setting}: {message}" if setting else message, error_path)
