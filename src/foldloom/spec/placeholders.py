"""Substitutes `${NAME}` and `${secret:NAME}` for one fetch, and redacts them in messages."""

import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote

from foldloom.errors import UsageError

PLACEHOLDER_PATTERN = re.compile(r"\$\{(secret:)?([\w-]+)\}")
# The rest of a URL, between these parts, is not escaped: its slashes and colons are delimiters.
_USER_OR_PARAMETER_PATTERN = re.compile(r"((?<=://)[^/]*@|[?&][\w-]+=[^&]*)")
_EMBEDDED_PASSWORD_PATTERN = re.compile(
    r"://[^:/@]*:(.+)@|[?&;][\w-]+=([^&;]{8,})|(?:password|pwd)=([^&;]+)"
)


def _reject_secret_access(name: str) -> str:
    raise UsageError(f'the secret "{name}" is read through Prefect: import foldloom.flows first.')


_read_secret: Callable[[str], str] = _reject_secret_access


def set_secret_reader(reader: Callable[[str], str]) -> None:
    """Register `reader`, which returns a secret's value, so this layer need not import Prefect."""
    global _read_secret
    _read_secret = reader


class PlaceholderResolver:
    """Substitutes placeholders, and records their values in order to redact them."""

    def __init__(self) -> None:
        self._redactions: dict[str, str] = {}  # a variant of a value -> its placeholder

    def substitute(self, raw_value: Any) -> Any:
        """Substitute the placeholders in `raw_value`: text, or options with text at any depth."""
        if isinstance(raw_value, dict):
            return {key: self.substitute(value) for key, value in raw_value.items()}
        if isinstance(raw_value, list | tuple):
            return [self.substitute(value) for value in raw_value]
        if isinstance(raw_value, str):
            return PLACEHOLDER_PATTERN.sub(self._resolve_value, raw_value)
        return raw_value

    def substitute_url(self, url: str) -> str:
        """Substitute placeholders in `url`, percent-encoding a user, password or parameter."""
        parts = _USER_OR_PARAMETER_PATTERN.split(url)
        return "".join(
            PLACEHOLDER_PATTERN.sub(
                self._resolve_escaped_value if index % 2 else self._resolve_value, part
            )
            for index, part in enumerate(parts)
        )

    def redact(self, text: str) -> str:
        """Replace each substituted value in `text` by its placeholder."""
        if not self._redactions:
            return text
        longest_first = sorted(self._redactions, key=len, reverse=True)
        pattern = "|".join(f"({_build_url_encoding_pattern(variant)})" for variant in longest_first)
        replacements = ["", *(self._redactions[variant] for variant in longest_first)]  # by group
        return re.sub(
            pattern, lambda match: replacements[match.lastindex or 0], text, flags=re.IGNORECASE
        )

    def _resolve_escaped_value(self, placeholder: re.Match[str]) -> str:
        return quote(self._resolve_value(placeholder), safe="")

    def _resolve_value(self, placeholder: re.Match[str]) -> str:
        is_secret, name = placeholder.groups()
        if not is_secret and name not in os.environ:
            raise UsageError(f"the environment variable {name} is not set.", token=placeholder[0])
        value = _read_secret(name) if is_secret else os.environ[name]
        self._redactions |= dict.fromkeys(_get_value_variants(value), placeholder[0])
        return value


def _get_value_variants(value: str) -> set[str]:
    """Return the forms in which a message may show `value`, or a password embedded in it."""
    passwords = [
        part for match in _EMBEDDED_PASSWORD_PATTERN.findall(value) for part in match if part
    ]
    # An unescaped @ in such a password makes its tail look like the host.
    pieces = [piece for part in passwords for piece in re.split("[@/:?#]", part) if len(piece) > 2]
    return {
        variant
        for text in (value, value.strip(), *passwords, *pieces)
        for variant in (text, unquote(text), repr(text)[1:-1])
        if variant
    }


def _build_url_encoding_pattern(text: str) -> str:
    """Return a pattern that matches `text` with any of its characters percent-encoded."""

    def build_character_pattern(character: str) -> str:
        escaped = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
        return f"(?:{escaped}|{'[ +]' if character == ' ' else re.escape(character)})"

    return "".join(map(build_character_pattern, text))
