"""Defines the promotion gate: the checks that a model version must pass to become current."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from foldloom.spec.base import Settings, make_validation_error


class Gate(Settings):
    """Holds the spec's `gate` settings."""

    bound: float | None = Field(None, allow_inf_nan=False)  # the worst score that passes
    compare: bool = True  # with the prior and with the current version's settings
    min_rows: int = Field(30, ge=1)  # the fewest rows on which a comparison counts

    @field_validator("compare", mode="before")
    @classmethod
    def _replace_null_by_default(cls, raw_value: Any) -> Any:
        return True if raw_value is None else raw_value

    @model_validator(mode="after")
    def _validate_has_check(self) -> Self:
        if not self.compare and self.bound is None:
            raise make_validation_error('a gate with "compare: false" needs a "bound".', "compare")
        return self
