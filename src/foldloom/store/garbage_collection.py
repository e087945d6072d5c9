"""Remove unused artifacts from the store."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from foldloom.errors import UsageError
from foldloom.store.artifact_store import ArtifactStore
from foldloom.utils.files import try_read_json
from foldloom.utils.hashing import hash_json

DEFAULT_RETENTION_DAYS = 7.0
_SECONDS_PER_DAY = 86_400
# A table's snapshot is added before its run takes the shared lock, and no step record refers to it.
_SNAPSHOT_GRACE_SECONDS = _SECONDS_PER_DAY

# The directory may contain other files, so only paths that match these patterns are removed.
_DIGEST = "[0-9a-f]" * 32
_SHARD = "[0-9a-f]" * 2
_OBJECT_PATTERNS = (f"objects/{_SHARD}/{_DIGEST}", f"objects/{_SHARD}/{_DIGEST}.*")
_RECORD_PATTERN = f"steps/{_SHARD}/{_DIGEST}.json"
_KEY_INPUTS_PATTERN = f"latest/{_DIGEST}/{_DIGEST}.json"
_TEMPORARY_PATTERNS = (
    f"scratch/{_DIGEST}",
    f"locks/{_DIGEST}",
    f"users/{_DIGEST}",
    f"steps/{_SHARD}/.{_DIGEST}.tmp",
    f"latest/{_DIGEST}/.{_DIGEST}.tmp",
)


@dataclass(frozen=True)
class GarbageCollectionResult:
    """The count and size of the files that were removed, or would be in a dry run."""

    file_count: int = 0
    freed_bytes: int = 0
    is_store_in_use: bool = False  # a run holds a shared lock, so nothing was scanned


def collect_garbage(
    store: ArtifactStore, *, older_than_days: float = DEFAULT_RETENTION_DAYS, dry_run: bool = False
) -> GarbageCollectionResult:
    """Remove from `store` the artifacts that no spec's latest run uses.

    Artifacts used within `older_than_days` are retained. With `dry_run`, files are only counted.
    """
    if not older_than_days >= 0:
        raise UsageError(f"--older-than must be 0 days or more, not {older_than_days:g}.")
    if not (store.root_directory / "locks").is_dir():  # the directory is not a store
        return GarbageCollectionResult()
    with store.acquire_exclusive_lock() as is_exclusive:
        if not is_exclusive:  # a running workflow may still read any artifact
            return GarbageCollectionResult(is_store_in_use=True)
        used_since = time.time() - older_than_days * _SECONDS_PER_DAY
        garbage = _find_unreferenced_paths(store, used_since)
        garbage += _glob_store(store, *_TEMPORARY_PATTERNS)
        files = [file for path in garbage for file in (path, *path.rglob("*")) if file.is_file()]
        result = GarbageCollectionResult(len(files), sum(file.lstat().st_size for file in files))
        if dry_run:
            return result
        for path in garbage:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    return result


def _find_unreferenced_paths(store: ArtifactStore, used_since: float) -> list[Path]:
    """Return the records and objects that are in no latest run and unused since `used_since`.

    Records come first, so that an interrupted collection leaves no record without its files.
    """
    latest_keys, referenced_digests = _read_latest_runs(store)
    unreferenced_paths = []
    recorded_at: dict[str, float] = {}
    for record_path in _glob_store(store, _RECORD_PATTERN):
        ref = store.read_record(record_path.stem)
        used_at = record_path.stat().st_mtime
        digests = [_get_digest(name) for name in ref.files.values()] if ref else []
        recorded_at |= {digest: max(used_at, recorded_at.get(digest, 0)) for digest in digests}
        if ref and (ref.key in latest_keys or used_at >= used_since):
            referenced_digests.update(digests)
        else:
            unreferenced_paths.append(record_path)
    for path in filter(Path.is_file, _glob_store(store, *_OBJECT_PATTERNS)):
        digest = _get_digest(path.name)
        added_at = path.stat().st_mtime
        is_pending_snapshot = added_at > max(
            recorded_at.get(digest, 0), time.time() - _SNAPSHOT_GRACE_SECONDS
        )
        if digest not in referenced_digests and added_at < used_since and not is_pending_snapshot:
            unreferenced_paths.append(path)
    return unreferenced_paths


def _read_latest_runs(store: ArtifactStore) -> tuple[set[str], set[str]]:
    """Return the cache keys of every spec's latest steps, and the digests of their sources."""
    keys: set[str] = set()
    source_digests: set[str] = set()
    for path in _glob_store(store, _KEY_INPUTS_PATTERN):
        key_inputs = try_read_json(path)
        if isinstance(key_inputs, dict):
            keys.add(hash_json(key_inputs))
            source_digests.update(digest for digest, _ in key_inputs.get("sources", ()))
    return keys, source_digests


def _glob_store(store: ArtifactStore, *patterns: str) -> list[Path]:
    paths = (path for pattern in patterns for path in store.root_directory.glob(pattern))
    return [path for path in paths if not path.is_symlink()]


def _get_digest(name: str) -> str:
    return name.partition(".")[0]
