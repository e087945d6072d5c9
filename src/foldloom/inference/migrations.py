"""Upgrade the manifest of an older saved model, so that it predicts as it was trained.

Formats 2 and 3 only added optional keys. Formats 4 and 5 changed how features are computed.
"""

from typing import Any

_DIALECT_BEFORE_FORMAT_4 = {
    "utc_calendar": True,
    "raw_expressions": True,
    "ties_in_file_order": True,
}


def migrate_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Return `stored`, the contents of `model.json`, with the meaning of the current format."""
    if stored["format"] > 4 or not isinstance(stored.get("rows"), dict):
        return stored
    dialect = {"sql_trends": True} if stored["format"] == 4 else _DIALECT_BEFORE_FORMAT_4
    return stored | {"rows": stored["rows"] | dialect}
