"""Match a remote destination against the URLs and the database queries that a command reads."""

import posixpath
import re
from collections.abc import Sequence

from foldloom.errors import UsageError
from foldloom.readers.file_listing import ALL_FILES_GLOB, find_matching_files

_PROTOCOL_ALIASES = {"s3a": "s3", "gcs": "gs", "az": "abfs", "abfss": "abfs", "ssh": "sftp"}
_URL = re.compile(r"(?:.*::)?([\w+-]+)://(?:[^/]*@)?(.*)", re.DOTALL)
_DATABASE_URL = re.compile(r"([a-z]+)[\w+]*://.*/([^/?]*)(?:\?.*)?")
_QUOTES = re.compile(r'["`\[\]]')


class RemoteInputs:
    """Collect remote inputs. Endpoints are not compared, because one host has many names."""

    def __init__(self) -> None:
        # The last element of each entry describes the input in an error message.
        self._urls: list[tuple[list[str], str]] = []
        self._queries: list[tuple[str, str, str]] = []

    def add_url(self, url: str, description: str) -> None:
        """Protect the file, directory or glob at `url`."""
        self._urls.append((_split_url(url), description))

    def add_query(self, database: str, query: str, description: str) -> None:
        """Protect the tables that `query` reads from the database at the URL `database`."""
        self._queries.append((database, query, description))

    def check_url(self, url: str, displayed_url: str) -> None:
        """Raise `UsageError`, showing `displayed_url`, if a file at `url` is part of an input."""
        components = _split_url(url)
        path = "/".join(components)
        for pattern, description in self._urls:
            is_directory = not re.search(r"[*?[]", "".join(pattern))
            if pattern == components:
                problem = f"writing {displayed_url} would overwrite"
            elif is_selected(path, [*pattern, *ALL_FILES_GLOB] if is_directory else pattern):
                problem = f"{displayed_url} would be read as a part of"
            else:
                continue
            raise UsageError(f"{problem} {description}. Pass a different path with --out.")

    def check_table(self, database: str, table: str) -> None:
        """Raise `UsageError` if a query reads `table`, `name` or `schema.name`, of `database`."""
        for source_database, query, description in self._queries:
            if _can_be_same_database(database, source_database) and _reads_table(query, table):
                raise UsageError(
                    f'writing the table "{table}" would change {description}. Name another table.'
                )


def is_selected(relative_path: str, pattern: Sequence[str]) -> bool:
    """Return whether the glob `pattern` selects the file `relative_path`, which need not exist."""
    return bool(find_matching_files("/", pattern, lambda _: [(f"/{relative_path}", False)]))


def _split_url(url: str) -> list[str]:
    """Return the protocol of `url`, the last of a chain, and the components of its path."""
    match = _URL.fullmatch(url)
    protocol, path = (match[1].lower(), match[2]) if match else ("", url)
    components = posixpath.normpath(path.strip("/")).split("/")
    return [_PROTOCOL_ALIASES.get(protocol, protocol), *components]


def _can_be_same_database(first_url: str, second_url: str) -> bool:
    first, second = (_DATABASE_URL.fullmatch(url) for url in (first_url, second_url))
    if not first or not second or "${" in first[2] + second[2]:  # such as an unresolved secret
        return True
    return first[1].removesuffix("ql") == second[1].removesuffix("ql") and first[2] == second[2]


def _reads_table(query: str, table: str) -> bool:
    schema, _, name = table.casefold().rpartition(".")
    _, _, clauses = _QUOTES.sub("", query).casefold().partition("from")
    pattern = rf"(?:^|\bfrom\b|\bjoin\b|,)[\s(]*(?:(\w+)\.)*{re.escape(name)}(?![\w.])"
    return any(not schema or match[1] in (None, schema) for match in re.finditer(pattern, clauses))
