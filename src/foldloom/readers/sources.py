"""Resolve a table input, local, remote or in memory, to files or to an Arrow table."""

import difflib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar, Union

from foldloom.errors import DataError, Mistake, SpecError, UsageError, suggest_name
from foldloom.readers.file_listing import ALL_FILES_GLOB, find_matching_files
from foldloom.readers.remote.fetch import fetch_table
from foldloom.spec.schema import Source
from foldloom.spec.validation import validate_settings
from foldloom.store.artifact_store import ArtifactStore
from foldloom.utils.hashing import hash_file, hash_json
from foldloom.utils.retries import retry_transient

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

TableInput: TypeAlias = Union[str, os.PathLike[str], Source, "pd.DataFrame", "pa.Table"]
SourceT = TypeVar("SourceT", bound=Source)

_RELATIVE_SQLITE_URL = re.compile(r"(sqlite(?:\+\w+)?:///)(?!/|file:|:memory:|\$\{)([^?]+)(.*)")


def to_absolute_path(path: str | os.PathLike[str], base_directory: Path) -> str:
    """Return `path` relative to `base_directory`, normalized and with `~` expanded."""
    return os.path.normpath(base_directory / Path(path).expanduser())


def resolve_source_path(source: SourceT, base_directory: Path) -> SourceT:
    """Return `source` with a relative path or SQLite file resolved against `base_directory`."""
    if source.database:
        match = _RELATIVE_SQLITE_URL.fullmatch(source.database)
        if match is None:
            return source
        scheme, relative_path, parameters = match.groups()
        absolute_path = to_absolute_path(relative_path, base_directory.absolute())
        return source.replace(database=scheme + absolute_path + parameters)
    # A leading placeholder may expand to the start of a URL.
    if source.path is None or source.path.startswith("${") or source.is_url:
        return source
    return source.replace(path=to_absolute_path(source.path, base_directory.absolute()))


def as_source(table_input: TableInput, table_name: str) -> Source | None:
    """Return `table_input` as a `Source`, resolved against the working directory.

    Return None for an in-memory table. `table_name` appears in error messages.
    """
    if isinstance(table_input, str | os.PathLike):
        try:
            table_input = validate_settings(Source, os.fspath(table_input))
        except Mistake as error:
            # The path is an argument, so the error must not point to a line of the spec.
            raise UsageError(f'table "{table_name}": {error}') from None
    if isinstance(table_input, Source):
        return resolve_source_path(table_input, Path.cwd())
    return None


@contextmanager
def open_table_input(
    table_input: TableInput, table_name: str
) -> Iterator[Union[Sequence[Path], "pa.Table"]]:
    """Yield `table_input` in the form that `read_table` accepts.

    Fetched files are deleted on exit. `table_name` appears in error messages.
    """
    source = as_source(table_input, table_name)
    if source is None:
        yield to_arrow_table(table_input, table_name)
    elif source.needs_fetch:
        with tempfile.TemporaryDirectory(prefix="foldloom-") as directory:
            yield fetch_table(source, table_name, Path(directory))
    else:
        yield _find_local_files(source, table_name)


def get_source_files(source: Source, table_name: str, store: ArtifactStore) -> tuple[Path, ...]:
    """Return the files of `source`, whose path must be absolute.

    A remote source is fetched into `store`, where its files are named by their digests.
    `table_name` appears in error messages.
    """
    if not source.needs_fetch:
        return _find_local_files(source, table_name)
    stored_paths: dict[Path, None] = {}  # an ordered set
    lock_name = f"fetch-{hash_json([source.location, source.query])}"
    with store.lock_key(lock_name) as scratch_directory:
        for index, file in enumerate(fetch_table(source, table_name, scratch_directory)):
            digest = hash_file(file)
            suffixes = "".join(file.suffixes)
            stored_path = store.get_object_path(digest + suffixes)
            if stored_path in stored_paths:  # the rows of two identical files both count
                stored_path = store.get_object_path(f"{digest}.{index}{suffixes}")
            stored_path.parent.mkdir(parents=True, exist_ok=True)
            file.replace(stored_path)
            stored_paths[stored_path] = None
    return tuple(stored_paths)


def _find_local_files(source: Source, table_name: str) -> tuple[Path, ...]:
    if source.path is None:
        raise SpecError(f'table "{table_name}" needs a path.')
    return retry_transient(partial(find_files, source.path, table_name))


def find_files(location: str, table_name: str) -> tuple[Path, ...]:
    """Return the sorted files at `location`, the absolute path of a file, directory or glob.

    Raise `DataError`, naming `table_name`, if there are none.
    """
    path = Path(location)
    try:
        files = tuple(sorted(_expand_path(path)))
    except OSError as error:
        raise DataError(
            f'table "{table_name}": cannot read {error.filename}: {error.strerror}.'
        ) from error
    if not files:
        message = f'table "{table_name}": there is no file at {location}.'
        if not path.exists() and path.parent.is_dir():
            sibling_names = [sibling.name for sibling in path.parent.iterdir()]
            if _has_close_match(path.name, sibling_names):
                message += f" {suggest_name(path.name, sibling_names)}"
        raise DataError(message, token=path.name)
    return files


def _has_close_match(name: str, candidates: list[str]) -> bool:
    return bool(difflib.get_close_matches(name.lower(), map(str.lower, candidates), n=1))


def _expand_path(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    root = next(parent for parent in (path, *path.parents) if parent.is_dir())
    pattern = path.relative_to(root).parts

    def list_directory(directory: str) -> Iterator[tuple[str, bool]]:
        with os.scandir(directory) as entries:
            for entry in entries:
                # A symlink such as `latest` would repeat a sibling, so only a glob follows it.
                is_directory = entry.is_dir(follow_symlinks=bool(pattern))
                if is_directory or entry.is_file():
                    yield Path(entry.path).as_posix(), is_directory

    matches = find_matching_files(root.as_posix(), pattern or ALL_FILES_GLOB, list_directory)
    return [Path(match) for match in matches]


def to_arrow_table(table_input: TableInput, table_name: str) -> "pa.Table":
    """Return the in-memory `table_input` as an Arrow table. Errors name `table_name`."""
    import pyarrow as pa

    from foldloom.readers.dataframes import convert_dataframe_to_arrow

    if isinstance(table_input, pa.Table):
        return table_input
    if not hasattr(table_input, "to_parquet"):
        raise UsageError(
            f'table "{table_name}" must be a path, a DataFrame or an Arrow table, not '
            f"{type(table_input).__name__}."
        )
    return convert_dataframe_to_arrow(table_input, table_name)  # type: ignore[arg-type]
