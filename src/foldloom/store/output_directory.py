"""Publish a result to the output directory atomically, without modifying the user's files.

No file system replaces several files atomically, but it does replace one symlink. So each file
that changes first becomes a symlink through `current`, which points at the old files. Pointing
`current` at the new files commits the change. The symlinks then become regular files again.
"""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from foldloom.errors import UsageError
from foldloom.utils.files import try_read_json, write_json
from foldloom.utils.hashing import hash_file

_METADATA_DIRECTORY = ".foldloom-result"
_FILE_LIST = f"{_METADATA_DIRECTORY}/files.json"


def check_output_conflicts(output_directory: Path, names: Iterable[str]) -> None:
    """Raise `UsageError` if writing `names` to `output_directory` would replace a user's file."""
    published_names = _read_published_names(output_directory)
    for name in names:
        path = output_directory / name
        parent_file = next((parent for parent in path.parents if parent.is_file()), None)
        if parent_file or (path.exists() and name not in published_names):
            raise UsageError(
                f"cannot write to output directory {output_directory}: {parent_file or path} "
                "exists and was not created by foldloom. Move it or pass a different --out."
            )


def list_replaced_paths(output_directory: Path, names: Iterable[str]) -> list[Path]:
    """Return the paths that publishing `names` to `output_directory` would write or remove."""
    return [
        output_directory / name
        for name in dict.fromkeys([*names, *_read_published_names(output_directory)])
    ]


def publish_files(output_directory: Path, files: Mapping[str, Path]) -> bool:
    """Copy `files`, keyed by relative name, to `output_directory`, and remove stale results.

    Return False if the directory was up to date.
    """
    staging = output_directory / _METADATA_DIRECTORY / "switch"
    staging.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(staging.with_name("lock")):
        _resolve_symlinks(output_directory, staging)
        check_output_conflicts(output_directory, files)
        changed_names = [
            name
            for name, source in files.items()
            if not _has_same_contents(output_directory / name, source)
        ]
        removed_names = [
            name for name in _read_published_names(output_directory) if name not in files
        ]
        if not changed_names and not removed_names:
            return False
        try:
            for name in changed_names:
                _copy_and_sync(files[name], staging / "new" / name)
            write_json(staging / "new" / _FILE_LIST, sorted(files))
            _swap_atomically(
                output_directory, staging, [*changed_names, *removed_names, _FILE_LIST]
            )
        finally:
            _resolve_symlinks(output_directory, staging)
    return True


def _read_published_names(output_directory: Path) -> list[str]:
    names = try_read_json(output_directory / _FILE_LIST) or []
    return [name for name in names if ".." not in Path(name).parts and not Path(name).is_absolute()]


def _has_same_contents(path: Path, source: Path) -> bool:
    return path.is_file() and hash_file(path) == hash_file(source)


def _copy_and_sync(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    with target.open("r+b") as file:
        os.fsync(file.fileno())


def _swap_atomically(output_directory: Path, staging: Path, names: list[str]) -> None:
    current = staging / "current"
    temporary_link = staging / "spare"
    for name in names:
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / "old" / name).parent.mkdir(parents=True, exist_ok=True)
    try:
        current.symlink_to("old", target_is_directory=True)
        temporary_link.hardlink_to(staging / "new" / _FILE_LIST)
        temporary_link.unlink()
    except OSError:  # the file system does not support links
        _replace_sequentially(output_directory, staging / "new", names)
        return
    for name in names:
        if (output_directory / name).exists():
            (staging / "old" / name).hardlink_to(output_directory / name)
        temporary_link.symlink_to(os.path.relpath(current / name, (output_directory / name).parent))
        temporary_link.replace(output_directory / name)
    temporary_link.symlink_to("new", target_is_directory=True)
    temporary_link.replace(current)


def _replace_sequentially(output_directory: Path, new_directory: Path, names: list[str]) -> None:
    # List old and new names first, so that the next run may replace them after an interruption.
    all_names = {*_read_published_names(output_directory), *names} - {_FILE_LIST}
    write_json(output_directory / _FILE_LIST, sorted(all_names))
    for name in names:
        if (new_directory / name).exists():
            (new_directory / name).replace(output_directory / name)
        else:
            (output_directory / name).unlink(missing_ok=True)


def _resolve_symlinks(output_directory: Path, staging: Path) -> None:
    """Replace the symlinks into `staging` by their targets, also after an interrupted run."""
    temporary_link = staging / "spare"
    for generation in (staging / "old", staging / "new"):
        for name in [
            path.relative_to(generation) for path in generation.rglob("*") if path.is_file()
        ]:
            link = output_directory / name
            if not link.is_symlink() or _METADATA_DIRECTORY not in link.resolve().parts:
                continue
            if link.exists():
                temporary_link.unlink(missing_ok=True)
                temporary_link.hardlink_to(link.resolve())
                temporary_link.replace(link)
            else:
                link.unlink()
                with suppress(OSError):  # remove the directories that are now empty
                    os.removedirs(link.parent)
    shutil.rmtree(staging, ignore_errors=True)
