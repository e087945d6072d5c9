"""Defines the rules by which times and SQL expressions are interpreted."""

from collections.abc import Mapping
from typing import Any

from foldloom.spec.base import Settings


class Dialect(Settings):
    """Holds the spec's time zone, and the rules that a saved model was trained under.

    Attributes:
        timezone: The zone of times that have none.
        utc_calendar: Days, months and calendar parts are those of UTC whatever `timezone` is.
            Set only for models of formats 1 to 3.
        raw_expressions: Expressions run as written, so `0/0` is NaN and `1/0` is infinite.
            Set only for models of formats 1 to 3.
        ties_in_file_order: Child rows with equal times keep the order of the file, whatever their
            `known_at` is. Set only for models of formats 1 to 3.
        sql_trends: The `trend` of a short window has the rounding errors of DuckDB. Set only for
            models of format 4.
    """

    timezone: str | None = None
    utc_calendar: bool = False
    raw_expressions: bool = False
    ties_in_file_order: bool = False
    sql_trends: bool = False

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Dialect":
        """Return the dialect that `to_json` converted to `stored`."""
        return cls(
            timezone=stored["timezone"],
            utc_calendar=stored["utc_calendar"],
            raw_expressions=stored["raw_expressions"],
            ties_in_file_order=stored["ties_in_file_order"],
            sql_trends=stored["sql_trends"],
        )

    def to_json(self) -> dict[str, Any]:
        """Return the dialect as a JSON object with the stored keys."""
        return {
            "timezone": self.timezone,
            "utc_calendar": self.utc_calendar,
            "raw_expressions": self.raw_expressions,
            "ties_in_file_order": self.ties_in_file_order,
            "sql_trends": self.sql_trends,
        }

    @property
    def zone(self) -> str | None:
        """Return the zone of the calendar, or None for UTC."""
        return None if self.utc_calendar else self.timezone


DEFAULT_DIALECT = Dialect()
