"""Run notes on the columns that a block drops by default."""

from collections.abc import Mapping
from typing import Literal

UnusedColumnReason = Literal[
    "nearly unique, like ids",
    "ids",
    "dates other than the table's time",
    "constant or empty",
    "duplicates of other features",
    "text, ids or dates",
]

_MAX_LISTED_NAMES = 100


def describe_unused_columns(
    subject: str, table: str, reasons: Mapping[str, UnusedColumnReason]
) -> list[str]:
    """Return one note for each distinct reason in `reasons`, keyed by column of `table`."""
    notes = []
    for reason in dict.fromkeys(reasons.values()):
        names = [f'"{name}"' for name in reasons if reasons[name] == reason]
        count_text = "1 column" if len(names) == 1 else f"{len(names):,} columns"
        remainder_text = (
            f" and {len(names) - _MAX_LISTED_NAMES:,} more"
            if len(names) > _MAX_LISTED_NAMES
            else ""
        )
        names_text = ", ".join(names[:_MAX_LISTED_NAMES]) + remainder_text
        notes.append(f'{subject} leave out {count_text} of "{table}" ({reason}): {names_text}.')
    return notes
