"""Match and validate column names, ignoring letter case."""

import re
from collections.abc import Collection

from foldloom.errors import DataError, suggest_name

_ID_WORDS = frozenset({"id", "key", "code", "no", "nr", "sku", "zip", "zipcode", "postcode"})
_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # splits snake_case and camelCase


class MissingColumnError(DataError):
    """Report that the table `table_name` has no column named `token`."""

    table_name: str


def match_column(name: str, columns: Collection[str]) -> str | None:
    """Return the one of `columns` that equals `name`, ignoring case and padding, or None."""
    if name in columns:
        return name
    folded_name = name.strip().casefold()
    return next((column for column in columns if column.casefold() == folded_name), None)


def find_column(name: str, columns: Collection[str], table_name: str) -> str:
    """Return the one of `columns` that matches `name`.

    Raises:
        MissingColumnError: If none matches. It names `table_name` and suggests the nearest name.
    """
    column = match_column(name, columns)
    if column is None:
        message = f'table "{table_name}" has no column "{name}". {suggest_name(name, columns)}'
        error = MissingColumnError(message, token=name)
        error.table_name = table_name
        raise error
    return column


def reject_duplicate_column_names(names: list[str], location: str) -> None:
    """Raise `DataError`, naming `location`, if two of `names` are equal ignoring case."""
    folded_names: set[str] = set()
    for name in names:
        if name.casefold() in folded_names:
            raise DataError(
                f'{location} has more than one column named "{name}" (names are case-insensitive). '
                "Rename one."
            )
        folded_names.add(name.casefold())


def split_name_words(name: str) -> list[str]:
    """Return the lower-case words of the snake_case or camelCase column `name`."""
    return [word.lower() for word in _WORD_PATTERN.findall(name)]


def has_id_name(name: str) -> bool:
    """Return whether `name` denotes an id, as `user_id`, `driverId`, `SK_ID_CURR` and `zip` do."""
    words = split_name_words(name)
    return bool(words) and (words[-1] in _ID_WORDS or "id" in words)
