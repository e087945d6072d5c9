"""Parses a spec's durations: "30 days", "6 months", or a plain number."""

import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

from foldloom.spec.base import make_validation_error

_SECONDS_PER_UNIT = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "year": 12}
_DURATION_PATTERN = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]*?)s?")


@dataclass(frozen=True)
class TimeSpan:
    """Holds a duration as an `amount` of a `unit`."""

    amount: float
    unit: str  # empty where times are plain numbers

    @classmethod
    def parse(cls, text: str) -> "TimeSpan":
        """Parse `text`, such as "30 days". Raise a validation error if it is not a duration."""
        match = _DURATION_PATTERN.fullmatch(text.strip().lower())
        if not match or match[2] not in ("", *_SECONDS_PER_UNIT, *_MONTHS_PER_UNIT):
            raise make_validation_error(
                f'"{text}" is not a duration. Write a number and one of seconds, minutes, '
                "hours, days, weeks, months, quarters or years; or a number alone where the "
                "times are numbers."
            )
        span = cls(float(match[1]), match[2])
        if span.months != int(span.months):
            raise make_validation_error(f'"{text}" is not a whole number of months.')
        return span

    @property
    def months(self) -> float:
        """Return the length in months, or 0 if the unit is shorter than a month."""
        return self.amount * _MONTHS_PER_UNIT.get(self.unit, 0)

    @property
    def seconds(self) -> float:
        """Return the length in seconds, or 0 if the unit is a month or longer."""
        return self.amount * _SECONDS_PER_UNIT.get(self.unit, 0)

    @property
    def is_calendar_based(self) -> bool:
        """Return whether the span counts calendar days or months, whose elapsed time varies."""
        return self.amount > 0 and self.unit in ("day", "week", *_MONTHS_PER_UNIT)

    def __str__(self) -> str:
        plural = "s" if self.unit and self.amount != 1 else ""
        return f"{self.amount:.12g} {self.unit}{plural}".strip()


def parse_row_window(window: str) -> int | None:
    """Return the number of rows in a `window` such as "5 rows", or None for any other window."""
    match = re.fullmatch(r"([1-9]\d*) rows?", window)
    return int(match[1]) if match else None


def _normalize_window(text: str) -> str:
    if text == "all" or parse_row_window(text):
        return text
    return str(TimeSpan.parse(text))


Duration = Annotated[str, AfterValidator(lambda text: str(TimeSpan.parse(text)))]
# A lookback window before the cutoff: a duration, a number of rows ("5 rows"), or "all".
Window = Annotated[str, AfterValidator(_normalize_window)]
