"""Parses a spec's YAML into plain data, and records the line number of each key and value."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from foldloom.errors import DataError, Mistake, SpecError, SpecPath, UsageError

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 30


class _Loader(yaml.SafeLoader):
    """Parses scalars as YAML 1.2: `no`, `010` and `2024-01-31` are text; `1e-3` is a number."""


_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


@dataclass(frozen=True)
class SpecDocument:
    """Holds the parsed `data` of the spec file `name`, with line numbers for error messages."""

    name: str
    data: Any
    line_numbers: dict[SpecPath, int] = field(default_factory=dict)
    tokens: list[tuple[SpecPath, str, int]] = field(default_factory=list)

    def annotate_error(self, error: Mistake) -> Mistake:
        """Return `error` with this file's name and the offending line before its message.

        The result has no `spec_path` or `token`, so it is not annotated twice. An error that does
        not refer to the spec is returned unchanged.
        """
        line_number = self._find_line_number(error.spec_path, error.token)
        if line_number is None and not error.spec_path:
            return error
        location = self.name if line_number is None else f"{self.name}:{line_number}"
        categories = (SpecError, DataError, UsageError)
        category = next((base for base in categories if isinstance(error, base)), SpecError)
        return category(f"{location}: {error.message}")

    def _find_line_number(self, spec_path: SpecPath, token: str | None) -> int | None:
        """Return the line of `token` under `spec_path`, else that of the longest known prefix."""
        if token:
            candidates = [
                (text, line)
                for path, text, line in self.tokens
                if path[: len(spec_path)] == spec_path
            ]
            lines = [line for text, line in candidates if text == token]
            if spec_path:
                lines += [line for text, line in candidates if token in text]
            if lines:
                return lines[0]
        for length in range(len(spec_path), 0, -1):
            if spec_path[:length] in self.line_numbers:
                return self.line_numbers[spec_path[:length]]
        return None


def read_spec_document(path: Path) -> SpecDocument:
    """Parse the YAML file at `path`. Raise a `SpecError` if it is invalid or exceeds a limit."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SpecError(f"{path.name}: a spec may have at most {MAX_BYTES:,} bytes.")
        loader = _Loader(path.read_bytes())
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise SpecError(f'{path.name}:1: a spec must be a mapping, such as "name: churn".')
        index = SpecDocument(path.name, None)
        _index_node(root, (), index)
        return SpecDocument(
            path.name, loader.construct_document(root), index.line_numbers, index.tokens
        )
    except OSError as error:
        raise SpecError(f"cannot read the spec {path}: {error.strerror}.") from None
    except RecursionError:
        raise SpecError(f"{path.name}: a spec may nest at most {MAX_DEPTH} levels.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SpecError(f"{path.name}:{line}: this is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise SpecError(f"{path.name}: this is not UTF-8 text: {error}") from None


def _index_node(node: yaml.Node, path: SpecPath, document: SpecDocument) -> None:
    line = node.start_mark.line + 1
    document.line_numbers.setdefault(path, line)
    # Aliases are followed, so a small file that expands to a huge one is caught here.
    if len(path) > MAX_DEPTH or len(document.line_numbers) > MAX_VALUES:
        raise SpecError(
            f"{document.name}:{line}: a spec may nest at most {MAX_DEPTH} levels and hold at most "
            f"{MAX_VALUES:,} values, aliases included."
        )
    if isinstance(node, yaml.ScalarNode):
        document.tokens.append((path, node.value, line))
    elif isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            _index_node(item, (*path, index), document)
    else:
        for key, value in node.value:
            name = str(key.value)
            line = key.start_mark.line + 1
            if (*path, name) in document.line_numbers:
                raise SpecError(f'{document.name}:{line}: the key "{name}" is given twice.')
            document.line_numbers[(*path, name)] = line
            document.tokens.append((path, name, line))
            _index_node(value, (*path, name), document)
