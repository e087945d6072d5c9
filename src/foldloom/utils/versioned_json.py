"""Read JSON files that have a format version, and that a later release may have written."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from foldloom.errors import DataError
from foldloom.utils.files import try_read_json

RecordT = TypeVar("RecordT", bound=BaseModel)


def read_versioned_document(path: Path, newest_format: int, remedy: str) -> dict[str, Any]:
    """Return the JSON object in `path`, whose `format` is an integer up to `newest_format`.

    Raises:
        DataError: The format is newer, or the file is missing or corrupt. In the latter cases the
            message ends in "Restore it, or `remedy`."
    """
    document = try_read_json(path)
    if _check_format(document, path, newest_format) is None:
        raise _make_corruption_error(path, remedy)
    return dict(document)


def read_versioned_json(
    record_type: type[RecordT], path: Path, newest_format: int, remedy: str
) -> RecordT:
    """Return the JSON object in `path`, validated as `record_type`.

    `newest_format`, `remedy` and the errors are those of `read_versioned_document`. Unknown keys
    are ignored, so a release can add keys without a new format version.
    """
    document = try_read_json(path)
    _check_format(document, path, newest_format)
    try:
        return record_type.model_validate(document)
    except ValidationError:
        raise _make_corruption_error(path, remedy) from None


def _check_format(document: Any, path: Path, newest_format: int) -> int | None:
    """Return the format version of `document`, or None. Raise `DataError` if it is too new."""
    version = document.get("format") if isinstance(document, dict) else None
    if not isinstance(version, int):
        return None
    if version > newest_format:
        raise DataError(
            f"{path} has format {version}; this foldloom reads up to {newest_format}. "
            "Upgrade foldloom."
        )
    return version


def _make_corruption_error(path: Path, remedy: str) -> DataError:
    return DataError(f"{path} is missing or damaged. Restore it, or {remedy}.")
