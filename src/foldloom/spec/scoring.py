"""Defines the spec's `scoring` settings: the destination of scores, and staleness limits."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from foldloom.spec.base import Settings, make_validation_error
from foldloom.spec.credentials import reject_literal_credentials
from foldloom.spec.durations import TimeSpan

NEVER_STALE: Literal["never"] = "never"


def _parse_limit(raw_value: Any) -> str:
    if raw_value is False or raw_value in (NEVER_STALE, "off"):
        return NEVER_STALE
    return str(TimeSpan.parse(str(raw_value)))


def _parse_limits(raw_value: Any) -> Any:
    if isinstance(raw_value, dict):
        return {name: _parse_limit(limit) for name, limit in raw_value.items()}
    return _parse_limit(raw_value)


class Destination(Settings):
    """Specifies where scores are written: a file, or a database table. A path alone is valid."""

    model_config = ConfigDict(hide_input_in_errors=True)

    path: str | None = Field(None, min_length=1)
    storage_options: dict[str, Any] = {}
    database: str | None = Field(None, min_length=1)
    table: str | None = Field(None, min_length=1)  # `name` or `schema.name`

    @model_validator(mode="wrap")
    @classmethod
    def _accept_bare_path(cls, raw_value: Any, validate: Any) -> Any:
        raw_value = {"path": raw_value} if isinstance(raw_value, str) else raw_value
        reject_literal_credentials(raw_value)
        return validate(raw_value)

    @model_validator(mode="after")
    def _validate_location(self) -> Self:
        if (self.path is None) == (self.database is None):
            raise make_validation_error('give either "path" or "database".')
        if (self.database is None) != (self.table is None):
            key = "database" if self.database else "table"
            raise make_validation_error("database and table go together: give both.", key)
        if self.storage_options and not any(mark in (self.path or "") for mark in ("://", "${")):
            raise make_validation_error(
                "storage_options need a path that is a URL.", "storage_options"
            )
        return self


class Scoring(Settings):
    """Holds the spec's `scoring` settings. They are in no cache key."""

    out: Destination | None = None
    explain: bool = False
    # A duration or "never": for all tables, or by table name.
    stale_after: Annotated[str | dict[str, str], BeforeValidator(_parse_limits)] = {}

    def get_staleness_limit(self, table_name: str) -> str | None:
        """Return the duration or `NEVER_STALE` that is set for `table_name`, if any."""
        limits = self.stale_after
        return limits if isinstance(limits, str) else limits.get(table_name)
