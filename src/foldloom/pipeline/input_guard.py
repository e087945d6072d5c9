"""Prevent outputs from overwriting an input, or from becoming a part of an input table."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from foldloom.errors import Mistake, UsageError
from foldloom.pipeline.remote_inputs import RemoteInputs, is_selected
from foldloom.plugins.importing import find_user_source_files
from foldloom.readers.file_listing import ALL_FILES_GLOB
from foldloom.readers.sources import find_files, resolve_source_path
from foldloom.spec.placeholders import PLACEHOLDER_PATTERN
from foldloom.spec.schema import Source, Spec
from foldloom.spec.scoring import Destination
from foldloom.store.destinations import require_writable_file
from foldloom.store.version_files import VERSION_FILES
from foldloom.utils.hashing import hash_file

if TYPE_CHECKING:
    from foldloom.inference.saved_model import SavedModel
    from foldloom.project.project import ResolvedProject
    from foldloom.tracking.records import RunHistory

_CODE_REFERENCE = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*")
_DATABASE_FILE = re.compile(r"(?:sqlite|duckdb)(?:\+\w+)?:///(?:file:)?([^?]+)")
_LOCAL_SCHEME = re.compile(r"^(?:\w+::)*(?:file|local)://")
_NON_LOCAL = re.compile(r"[\w+:-]{2,}://")
_NETWORK_SHARE = re.compile(r"[/\\]{2}")


class InputGuard:
    """Collect the inputs of a command, and reject output paths that would change one of them.

    Files are compared by inode, so symbolic links, hard links and relative paths all match.
    """

    def __init__(self) -> None:
        # Each value describes the input in an error message.
        self._files: dict[Path, str] = {}
        self._table_locations: dict[Path, str] = {}  # a file, a directory of parts or a glob
        self._digests: dict[str, str] = {}
        self._database_files: list[Path] = []
        self._remote_inputs = RemoteInputs()

    def add_files(self, paths: Iterable[Path], description: str) -> None:
        """Protect the files `paths`, which error messages call `description`."""
        self._files |= dict.fromkeys(paths, description)

    def add_sources(self, sources: Mapping[str, Source]) -> None:
        """Protect `sources`, which are keyed by table name and are located."""
        for name, source in sources.items():
            description = f'the input table "{name}"'
            database = _expand_variables(source.database or "")
            if database_file := _get_database_file(database):
                self.add_files([database_file], description)
                self._database_files.append(database_file)
            if database:
                query = _expand_variables(source.query or "")
                self._remote_inputs.add_query(database, query, description)
            location = _expand_variables(source.path or "")
            if path := _get_local_path(location):
                self._table_locations.setdefault(path, description)
            elif location:
                self._remote_inputs.add_url(location, description)

    def add_spec(self, spec: Spec, path: Path, data_directory: Path | None = None) -> None:
        """Protect the spec file at `path`, the user's modules that it names, and its tables.

        The tables' paths start from `data_directory`, by default the directory of `path`.
        """
        self._add_spec_files(spec, path)
        directory = data_directory or path.parent
        self.add_sources(
            {name: resolve_source_path(entry, directory) for name, entry in _list_tables(spec)}
        )

    def add_project(self, project: "ResolvedProject") -> None:
        """Protect the spec file, the user's modules and the tables of `project`."""
        self._add_spec_files(project.spec, project.spec_directory / project.document.name)
        self.add_sources(project.sources)

    def add_model(self, model: "SavedModel") -> None:
        """Protect the files of `model`, and the local tables that it was trained on."""
        from foldloom.inference.manifest import MANIFEST_FILE_NAME

        names = [MANIFEST_FILE_NAME, *model.manifest.files, *VERSION_FILES]
        self.add_files((model.directory / name for name in names), "a file of the saved model")
        for name, location in model.manifest.locations.items():
            # A manifest is untrusted, so it must not choose a host or an environment variable.
            if not _NETWORK_SHARE.match(location) and not PLACEHOLDER_PATTERN.search(location):
                self._add_location(name, location, model.directory)

    def add_history(self, history: "RunHistory", spec_directory: Path) -> None:
        """Protect the files of `history`, and the tables that its runs read."""
        self.add_files(history.directory.rglob("*"), "a file of the run history")
        for number, record in history.iterate_newest_first():
            for name, digests in record.inputs.items():  # these match under any `--data`
                description = f'the input table "{name}" of run {number}'
                self._digests |= dict.fromkeys(digests, description)
            tables = {name: record.spec.get(name) for name in ("train", "test")}
            for name, entry in (tables | record.spec.get("tables", {})).items():
                if entry and entry.get("path"):
                    self._add_location(name, entry["path"], spec_directory)

    def check_output_file(self, path: Path) -> None:
        """Raise `Mistake` unless `path` is writable and writing it changes no input."""
        require_writable_file(path)
        self.check_paths([path])

    def check_destination(self, destination: Destination) -> None:
        """Raise `Mistake` if writing scores to `destination` would change an input."""
        location = _expand_variables(destination.path or destination.database or "")
        if destination.table:
            self._remote_inputs.check_table(location, destination.table)
            path = _get_database_file(location)
            # A new table in the file of an input database changes no input.
            if path and all(file.resolve() != path.resolve() for file in self._database_files):
                self.check_output_file(path)
        elif (path := _get_local_path(location)) and not PLACEHOLDER_PATTERN.match(location):
            self.check_output_file(path)
        elif path:  # the root is a secret, so only the same spelling can match
            self.check_paths([path])
        else:
            self._remote_inputs.check_url(location, destination.path or "")

    def check_paths(
        self, paths: Sequence[Path], remedy: str = "Pass a different path with --out."
    ) -> None:
        """Raise `UsageError`, ending in `remedy`, if writing one of `paths` changes an input."""
        if overwritten := self._find_overwritten_input(paths):
            path, description = overwritten
            raise UsageError(f"writing {path} would overwrite {description}. {remedy}")
        paths_by_spelling = _index_by_spelling(paths)
        for location, description in self._table_locations.items():
            if part := _find_new_part(location, paths_by_spelling):
                raise UsageError(f"{part} would be read as a part of {description}. {remedy}")

    def _find_overwritten_input(self, paths: Sequence[Path]) -> tuple[Path, str] | None:
        """Return one of `paths` that is an input, with the description of that input."""
        paths_by_inode = {_get_inode(path): path for path in paths}
        paths_by_inode.pop(None, None)  # those that do not exist
        if not paths_by_inode:
            return None
        for file, description in self._iterate_files():
            if path := paths_by_inode.get(_get_inode(file)):
                return path, description
        if self._digests:
            for path in paths_by_inode.values():
                if recorded_description := self._digests.get(hash_file(path)):
                    return path, recorded_description
        return None

    def _add_spec_files(self, spec: Spec, path: Path) -> None:
        self.add_files([path], "the spec")
        for reference in set(_find_code_references(spec.model_dump())):
            self.add_files(
                find_user_source_files(reference, path.parent), f'a module of "{reference}"'
            )
        # Also a file that the caller replaced with `tables` or `data`.
        for name, entry in _list_tables(spec):
            if entry.path and not entry.needs_fetch:
                self.add_files([path.parent / entry.path], f'the input table "{name}"')

    def _add_location(self, name: str, location: str, directory: Path) -> None:
        self.add_sources({name: resolve_source_path(Source().replace(path=location), directory)})

    def _iterate_files(self) -> Iterator[tuple[Path, str]]:
        yield from self._files.items()
        for location, description in self._table_locations.items():
            with suppress(
                Mistake, OSError
            ):  # a table that this command does not read may be missing
                yield from ((file, description) for file in find_files(str(location), ""))


def _list_tables(spec: Spec) -> list[tuple[str, Source]]:
    entries = {"train": spec.train, "test": spec.test, **spec.tables}
    return [(name, entry) for name, entry in entries.items() if entry is not None]


def _find_code_references(value: Any) -> Iterator[str]:
    """Yield each `module:Name` string at any depth of `value`."""
    if isinstance(value, str) and _CODE_REFERENCE.fullmatch(value):
        yield value
    elif isinstance(value, dict | list | tuple):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        for item in items:
            yield from _find_code_references(item)


def _expand_variables(text: str) -> str:
    """Replace each `${NAME}` that is set in the environment. Secrets are not looked up."""
    return PLACEHOLDER_PATTERN.sub(
        lambda match: match[0] if match[1] else os.environ.get(match[2], match[0]), text
    )


def _get_database_file(url: str) -> Path | None:
    match = _DATABASE_FILE.match(url)
    return Path(unquote(match[1])).absolute() if match else None


def _get_local_path(location: str) -> Path | None:
    location = _LOCAL_SCHEME.sub("", location)
    if not location or _NON_LOCAL.match(location):
        return None
    return Path(location).expanduser().absolute()


def _get_inode(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _index_by_spelling(paths: Sequence[Path]) -> dict[str, Path]:
    """Return `paths` by normalized and by resolved spelling, since a wildcard can match a link."""
    return {
        spelling: path
        for path in paths
        for spelling in (os.path.normpath(path), os.path.realpath(path))
    }


def _find_new_part(location: Path, paths_by_spelling: Mapping[str, Path]) -> Path | None:
    """Return the first of the paths that the file, directory or glob `location` would include."""
    base = next(path for path in (location, *location.parents) if _get_inode(path))
    pattern = location.relative_to(base).parts or ALL_FILES_GLOB
    for root in (base, base.resolve()):
        for spelling, path in paths_by_spelling.items():
            # Comparing strings first is much faster, and a model has hundreds of files.
            if not spelling.startswith(str(root)) or not Path(spelling).is_relative_to(root):
                continue
            if is_selected(Path(spelling).relative_to(root).as_posix(), pattern):
                return path
    return None
