"""Detects a literal password or key where a placeholder is required."""

import re
from typing import Any
from urllib.parse import unquote

from foldloom.spec.base import make_validation_error
from foldloom.spec.placeholders import PLACEHOLDER_PATTERN

_PLACEHOLDER_SENTINEL = "\0"  # replaces a placeholder, whose colon would match the patterns
_CREDENTIAL_NAME_PATTERN = re.compile(
    r"(pass(word|wd|phrase)|pwd|secret|token|credentials?|connection_string|authorization|cookie"
    r"|signature|(api|account|access)key|(^|[_-])(auth|sig|key(_id)?))$",
    re.IGNORECASE,
)
_URL_PASSWORD_PATTERN = re.compile(r"://[^:/]*:(?![\d\0]+/)[^\0]+@")  # a port is not a password
_PARAMETER_PATTERN = re.compile(r"(?<=[?&;=])([\w-]+)=(?=([^&;]+))")
# Values of gcsfs's `token` option that are not secret: an authentication method, or a file name.
_NON_SECRET_PATTERN = re.compile(r"anon|browser|cache|cloud|google_default|.*\.json")


def reject_literal_credentials(raw_settings: Any) -> None:
    """Raise a validation error if a location in `raw_settings` contains a literal credential.

    Call it before pydantic's own checks, whose messages show the value.
    """
    for key in ("path", "database", "storage_options") if isinstance(raw_settings, dict) else ():
        if has_literal_credential(raw_settings.get(key)):
            raise make_validation_error(
                f"{key} spells out a password or a key. Write ${{NAME}} to read it from an "
                "environment variable, or ${secret:NAME} from a Prefect Secret block.",
                key,
            )


def has_literal_credential(raw_value: Any, name: str = "") -> bool:
    """Return whether `raw_value`, a URL or nested options, contains a literal credential.

    `name` is the key under which `raw_value` is stored.
    """
    if isinstance(raw_value, dict):
        return any(has_literal_credential(value, str(key)) for key, value in raw_value.items())
    if isinstance(raw_value, list | tuple):  # such as a user and a password
        return any(has_literal_credential(value) for value in raw_value) or (
            bool(raw_value) and has_literal_credential(raw_value[-1], name)
        )
    if raw_value is None or isinstance(raw_value, bool):
        return False
    text = PLACEHOLDER_PATTERN.sub(_PLACEHOLDER_SENTINEL, str(raw_value))
    if _is_literal_credential(name, text):
        return True
    return "://" in text and (
        _URL_PASSWORD_PATTERN.search(text) is not None
        or any(
            _is_literal_credential(*parameter)
            for parameter in _PARAMETER_PATTERN.findall(unquote(text))
        )
    )


def _is_literal_credential(name: str, value: str) -> bool:
    is_harmless = (
        not value or _PLACEHOLDER_SENTINEL in value or _NON_SECRET_PATTERN.fullmatch(value)
    )
    return not is_harmless and _CREDENTIAL_NAME_PATTERN.search(name) is not None
