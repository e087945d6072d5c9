"""Defines the options that control how a table is read."""

from typing import Literal, Self

from pydantic import field_validator, model_validator

from foldloom.spec.base import NameTuple, Settings, make_validation_error

ColumnType = Literal["integer", "number", "text", "boolean", "date", "timestamp", "zoned timestamp"]


class ReadOptions(Settings):
    """Holds the read options of a table. Each is needed only if the file is ambiguous."""

    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    thousands: Literal["", ",", ".", " ", "'"] | None = None
    date_format: NameTuple = ()
    encoding: str | None = None
    sheet: str | None = None
    skip: int | None = None
    missing: NameTuple | None = None
    types: dict[str, ColumnType] = {}
    columns: NameTuple | None = None

    @field_validator("separator")
    @classmethod
    def _validate_separator(cls, value: str | None) -> str | None:
        if value in ("tab", r"\t"):
            return "\t"
        if value is not None and (len(value) != 1 or value in '"\r\n'):
            raise make_validation_error(
                f'a separator is one character, such as ";", or tab; got "{value}"'
            )
        return value

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, value: str | None) -> str | None:
        try:
            "".encode(value or "utf-8")
        except (LookupError, ValueError):
            raise make_validation_error(
                f'unknown encoding "{value}". Try cp1252, latin-1 or utf-16.'
            ) from None
        return value

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.decimal is not None and self.decimal == self.thousands:
            raise make_validation_error(
                f'decimal and thousands cannot both be "{self.decimal}"', "thousands"
            )
        if self.skip is not None and self.skip < 0:
            raise make_validation_error(
                f"skip counts the lines above the header; got {self.skip}", "skip"
            )
        if self.columns == ():
            raise make_validation_error("columns must name at least one column", "columns")
        return self
