"""Defines the base class of all settings in a spec."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator
from pydantic_core import PydanticCustomError

from foldloom.errors import suggest_name


class Settings(BaseModel):
    """Holds typed, frozen settings. An unknown key is an error that suggests a valid one."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, raw_value: Any) -> Any:
        if not isinstance(raw_value, dict):
            return raw_value
        for key in raw_value:
            if key not in cls.model_fields:
                suggestion = suggest_name(str(key), cls.model_fields)
                raise make_validation_error(f'unknown key "{key}". {suggestion}', key)
        return raw_value

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes` replaced, without validating them."""
        return self.model_copy(update=changes)


def make_validation_error(message: str, *relative_path: str | int) -> PydanticCustomError:
    """Return a pydantic error with `message`, for the key at `relative_path` in the model."""
    return PydanticCustomError(
        "invalid", "{message}", {"message": message, "relative_path": relative_path}
    )


def as_list(raw_value: Any) -> Any:
    """Return `raw_value` if it is a list or a tuple, and otherwise a list that contains it."""
    return raw_value if isinstance(raw_value, list | tuple) else [raw_value]


# One name or several: `key: id` and `key: [driver, date]` are both valid.
NameTuple = Annotated[tuple[str, ...], BeforeValidator(as_list)]
