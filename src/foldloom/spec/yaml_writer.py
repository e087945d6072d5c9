"""Formats YAML with comments, which PyYAML cannot write."""

import re
import sys
import textwrap
from collections.abc import Mapping
from typing import Any

import yaml

MAX_LINE_WIDTH = 100
_PLAIN_SCALAR_PATTERN = re.compile(r"(\.\./)*[A-Za-z_][\w./-]*( [\w./-]+)*|\d+ [a-z]+", re.ASCII)
_RESERVED_WORDS = {"null", "true", "false", "yes", "no", "on", "off", "y", "n"}


def format_yaml_comment(text: str, indent: str = "") -> list[str]:
    """Return `text` as wrapped comment lines that start with `indent`."""
    prefix = f"{indent}# "
    return textwrap.wrap(
        escape_unprintable(text),
        MAX_LINE_WIDTH,
        initial_indent=prefix,
        subsequent_indent=prefix,
        break_long_words=False,
        break_on_hyphens=False,
    )


def escape_unprintable(text: str) -> str:
    """Return `text` on one line, with its unprintable characters escaped."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )


def format_yaml_setting(
    key: str, value: Any, indent: str = "", inline_comment: str | None = None
) -> list[str]:
    """Return the lines of `key: value`, each starting with `indent`.

    If one line is too long, a mapping gets a line for each key and a list is wrapped.
    `inline_comment` follows the value if it fits, and otherwise precedes the setting.
    """
    prefix = f"{indent}{_format_flow_style(key)}:"
    lines = [f"{prefix} {_format_flow_style(value)}"]
    if len(lines[0]) > MAX_LINE_WIDTH and isinstance(value, Mapping):
        lines = format_yaml_section(key, value, indent)
    elif len(lines[0]) > MAX_LINE_WIDTH and isinstance(value, list):
        lines = [f"{prefix} ["]
        for item in map(_format_flow_style, value):
            if len(lines[-1]) + len(item) >= MAX_LINE_WIDTH:
                lines.append(f"{indent}  ")
            lines[-1] += f"{item}, "
        lines = [*(line.rstrip() for line in lines[:-1]), f"{lines[-1][:-2]}]"]
    if inline_comment is None:
        return lines
    commented_line = f"{lines[0]}  # {escape_unprintable(inline_comment)}"
    if len(lines) == 1 and len(commented_line) <= MAX_LINE_WIDTH:
        return [commented_line]
    return format_yaml_comment(inline_comment, indent) + lines


def format_yaml_section(
    key: str,
    values: Mapping[str, Any],
    indent: str = "",
    inline_comments: Mapping[str, str] | None = None,
) -> list[str]:
    """Return the lines of the block mapping `key: values`, each starting with `indent`.

    `inline_comments` maps a key of `values` to its comment.
    """
    lines = [f"{indent}{_format_flow_style(key)}:"]
    for name, value in values.items():
        lines += format_yaml_setting(name, value, f"{indent}  ", (inline_comments or {}).get(name))
    return lines


def _format_flow_style(value: Any) -> str:
    if isinstance(value, Mapping):
        entries = [
            f"{_format_flow_style(key)}: {_format_flow_style(item)}" for key, item in value.items()
        ]
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_format_flow_style, value)) + "]"
    if not isinstance(value, str):
        return str(value).lower() if value is not None else "null"
    if _PLAIN_SCALAR_PATTERN.fullmatch(value) and value.lower() not in _RESERVED_WORDS:
        return value
    style = "'" if '"' in value and value.isprintable() else '"'
    return yaml.dump(value, default_style=style, allow_unicode=True, width=sys.maxsize).strip()
