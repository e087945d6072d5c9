"""The content-addressed store of all step outputs.

objects/<digest>.<suffix>   files, named by the digest of their contents
steps/<key>.json            the files and metadata of a step, by its cache key
latest/<spec>/<step>.json   the inputs of a step's last cache key, to explain a cache miss
locks/, scratch/            the locks and scratch directories of running steps
users/                      one held lock per user of the store, which blocks garbage collection
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock, Timeout

from foldloom.store.destinations import (
    parse_output_path,
    require_writable_directory,
    translate_access_errors,
)
from foldloom.utils.files import try_read_json, write_json
from foldloom.utils.hashing import hash_file, hash_json

_READ_ONLY_REMEDY = "Set FOLDLOOM_HOME to a writable directory for the store."


@dataclass(frozen=True)
class ArtifactRef:
    """A reference to a step's output, which tasks pass to each other in place of the data.

    `key` is the step's cache key, and `files` maps each file name to its object name in the store.
    """

    key: str
    files: dict[str, str]
    info: dict[str, Any]  # metadata such as timings and summaries; never part of a cache key


def get_default_store_directory(spec_directory: Path) -> Path:
    """Return `FOLDLOOM_HOME` if it is set, otherwise `.foldloom` in `spec_directory`."""
    root_directory = os.environ.get("FOLDLOOM_HOME") or spec_directory.absolute() / ".foldloom"
    return parse_output_path(root_directory, "FOLDLOOM_HOME").resolve()


class ArtifactStore:
    """The store in `root_directory`, which is safe for concurrent use by several processes."""

    def __init__(self, root_directory: Path) -> None:
        self.root_directory = root_directory
        self._verified_names: set[str] = set()

    def get_object_path(self, name: str) -> Path:
        """Return the path of the object `name`, which need not exist."""
        return self.root_directory / "objects" / name[:2] / name

    def get_scratch_root(self, key: str) -> Path:
        """Return the parent of the scratch directory of `key`, which exists while it is locked."""
        return self.root_directory / "scratch" / hash_json(key)

    def read_record(self, key: str) -> ArtifactRef | None:
        """Return the record of `key` without verifying its files, or None if it is invalid."""
        record = try_read_json(self._get_record_path(key))
        if not isinstance(record, dict):
            return None
        body = {"key": key, "files": record.get("files"), "info": record.get("info")}
        return ArtifactRef(**body) if record.get("check") == hash_json(body) else None  # type: ignore[arg-type]

    def find_artifact(self, key: str) -> ArtifactRef | None:
        """Return the record of `key` if all its files exist and match their checksums."""
        ref = self.read_record(key)
        if ref is None or not all(map(self._verify_checksum, ref.files.values())):
            return None
        with suppress(OSError):  # garbage collection reads the mtime as the time of last use
            os.utime(self._get_record_path(key))
        return ref

    def add_file(self, file: Path) -> str:
        """Move the complete `file` into the store, and return its object name."""
        name = hash_file(file) + file.suffix
        self.get_object_path(name).parent.mkdir(parents=True, exist_ok=True)
        # Some libraries write with mode 0600. The scratch directory has the umask's mode.
        with suppress(OSError):  # not every file system supports modes
            file.chmod(file.parent.stat().st_mode & 0o666)
        file.replace(self.get_object_path(name))
        self._verified_names.add(name)
        return name

    def write_record(self, key: str, files: Mapping[str, str], info: dict[str, Any]) -> ArtifactRef:
        """Record `files` (object names by file name) and the metadata `info` under `key`."""
        ref = ArtifactRef(key, dict(sorted(files.items())), info)
        body = {"key": key, "files": ref.files, "info": info}
        write_json(self._get_record_path(key), {**body, "check": hash_json(body)})
        return ref

    @contextmanager
    def lock_key(self, key: str) -> Iterator[Path]:
        """Lock `key` for computation, and yield an empty scratch directory.

        The lock is released if the process dies.
        """
        name = hash_json(key)  # garbage collection removes only digest names
        with self.acquire_shared_lock(), FileLock(self.root_directory / "locks" / name):
            directory = self.get_scratch_root(key)
            shutil.rmtree(directory, ignore_errors=True)  # left by a run that was killed
            scratch_directory = directory / uuid4().hex  # `mkdtemp` would ignore the umask
            scratch_directory.mkdir(parents=True)
            try:
                yield scratch_directory
            finally:
                shutil.rmtree(directory, ignore_errors=True)

    @contextmanager
    def acquire_shared_lock(self) -> Iterator[None]:
        """Block garbage collection until the block ends or the process dies."""
        path = self.root_directory / "users" / uuid4().hex
        user_lock = FileLock(path, thread_local=False)
        with (
            self._lock_user_registry(),
            translate_access_errors(self.root_directory, _READ_ONLY_REMEDY),
        ):
            user_lock.acquire()
        try:
            yield
        finally:
            user_lock.release()
            with suppress(OSError):
                path.unlink()

    @contextmanager
    def acquire_exclusive_lock(self) -> Iterator[bool]:
        """Yield whether no shared lock is held. New shared locks wait until the block ends."""
        with self._lock_user_registry():
            yield not any(map(_is_locked, (self.root_directory / "users").glob("[0-9a-f]" * 32)))

    def load_key_inputs(self, spec_id: str, step_name: str) -> Any:
        """Return the last saved key inputs of `step_name` in the spec `spec_id`, or None."""
        return try_read_json(self._get_key_inputs_path(spec_id, step_name))

    def save_key_inputs(self, spec_id: str, step_name: str, key_inputs: dict[str, Any]) -> None:
        """Save `key_inputs` as the latest of `step_name` in the spec `spec_id`."""
        if self.load_key_inputs(spec_id, step_name) != key_inputs:
            write_json(self._get_key_inputs_path(spec_id, step_name), key_inputs)

    def prune_key_inputs(self, spec_id: str, step_names: Iterable[str]) -> None:
        """Delete the key inputs of `spec_id` except for `step_names`.

        The outputs of the other steps become eligible for garbage collection.
        """
        current_paths = {self._get_key_inputs_path(spec_id, step_name) for step_name in step_names}
        for path in (
            set(self._get_key_inputs_path(spec_id, "").parent.glob("*.json")) - current_paths
        ):
            path.unlink(missing_ok=True)

    @contextmanager
    def _lock_user_registry(self) -> Iterator[None]:
        registry_lock = FileLock(self.root_directory / "users" / "entrance")
        with translate_access_errors(self.root_directory, _READ_ONLY_REMEDY):
            require_writable_directory(self.root_directory, _READ_ONLY_REMEDY)
            for directory in ("locks", "users"):
                (self.root_directory / directory).mkdir(parents=True, exist_ok=True)
            gitignore = self.root_directory / ".gitignore"
            if self.root_directory.name == ".foldloom" and not gitignore.exists():
                gitignore.write_text("*\n")
            acquired_lock = registry_lock.acquire(poll_interval=0.005)
        with acquired_lock:
            yield

    def _verify_checksum(self, name: str) -> bool:
        if name not in self._verified_names:
            path = self.get_object_path(name)
            if not path.is_file() or hash_file(path) != name.partition(".")[0]:
                return False
            self._verified_names.add(name)
        return True

    def _get_record_path(self, key: str) -> Path:
        return self.root_directory / "steps" / key[:2] / f"{key}.json"

    def _get_key_inputs_path(self, spec_id: str, step_name: str) -> Path:
        return self.root_directory / "latest" / hash_json(spec_id) / f"{hash_json(step_name)}.json"


def _is_locked(lock_path: Path) -> bool:
    try:
        with FileLock(lock_path, timeout=0):
            return False
    except Timeout:
        return True
