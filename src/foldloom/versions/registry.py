"""Store a spec's model versions in a model registry, and track the current one.

<number>/                a model directory, with its record in version.json
rollback.json            the versions that were current in turn, as of the last change

A version that passed the gate is current from the moment its directory appears, so one rename
both publishes and promotes it. Any other change of the current version is in rollback.json.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel

from foldloom.errors import UsageError
from foldloom.store.destinations import require_writable_directory, translate_access_errors
from foldloom.store.version_files import VERSION_RECORD_FILE_NAME
from foldloom.tables.times import TimeKind
from foldloom.utils.files import write_json
from foldloom.utils.hashing import hash_json
from foldloom.utils.slugs import slugify
from foldloom.utils.versioned_json import read_versioned_json
from foldloom.versions.degradation import ValidationSummary
from foldloom.versions.settings import TrainingSettings

REGISTRY_FORMAT_VERSION = 1
_ROLLBACK_FILE_NAME = "rollback.json"
_READ_ONLY_REMEDY = "Versions are kept beside the spec: move the spec, and give --data."


class ModelVersion(BaseModel):
    """Describe one model version. The field names are the keys of `version.json`."""

    format: int = REGISTRY_FORMAT_VERSION
    time: str  # ISO 8601, in UTC
    digest: str  # of the model, independent of its data's location
    metric: str
    score: float | None
    passed: bool
    reason: str
    problem: dict[str, Any]  # what is predicted; models that differ here cannot be compared
    axis: TimeKind | None  # of the cutoffs; None without a cutoff
    profile: list[dict[str, Any]]  # histograms of the training rows, for drift detection
    # Versions of earlier releases lack these keys.
    settings: TrainingSettings | None = None
    prior_score: float | None = None
    table_ends: dict[str, float] = {}  # where each timed table's records ended in training
    validation: ValidationSummary | None = None  # the score that monitoring expects


class Promotion(BaseModel):
    """Describe an event that made the existing version `version` current."""

    time: str  # ISO 8601, in UTC
    version: int
    source: Literal["promote", "rollback", "gate"]
    reason: str = ""  # the gate's


class _RollbackState(BaseModel):
    format: int = REGISTRY_FORMAT_VERSION
    history: list[int] = []
    newest: int = 0  # higher version numbers were registered after the last promotion
    promotions: list[Promotion] = []


class ModelRegistry:
    """Manage the model versions of the spec named `spec_name` in `spec_directory`."""

    def __init__(self, spec_directory: Path, spec_name: str) -> None:
        self.spec_name = spec_name
        self.directory = spec_directory / "versions" / _make_directory_name(spec_name)

    def get_version_directory(self, version: int) -> Path:
        """Return the model directory of `version`, which need not exist."""
        return self.directory / str(version)

    def list_version_numbers(self) -> list[int]:
        """Return the numbers of the existing versions in ascending order."""
        names = (path.name for path in self.directory.glob("*/"))
        return sorted(int(name) for name in names if re.fullmatch(r"[1-9][0-9]*", name))

    def read_version(self, version: int) -> ModelVersion:
        """Return the record of `version`, or raise a `UsageError` if it does not exist."""
        numbers = self.list_version_numbers()
        if version not in numbers:
            hint = f"The newest is {numbers[-1]}." if numbers else "It has none yet."
            raise UsageError(f'"{self.spec_name}" has no version {version}. {hint}')
        return self._read_version_file(version)

    def read_versions(self) -> dict[int, ModelVersion]:
        """Return the records of all versions, by number."""
        return {number: self._read_version_file(number) for number in self.list_version_numbers()}

    def get_current_version_number(self) -> int | None:
        """Return the number of the current version, or None if none was promoted."""
        history = self._read_promotion_history()
        return history[-1] if history else None

    def require_current_version_number(self) -> int:
        """Return the number of the current version, or raise a `UsageError` if there is none."""
        number = self.get_current_version_number()
        if number is not None:
            return number
        if self.list_version_numbers():
            remedy = "The gate refused every version: see foldloom versions and foldloom promote."
        else:
            remedy = "Train one with foldloom run --release, or with foldloom serve."
        raise UsageError(f'"{self.spec_name}" has no current version in {self.directory}. {remedy}')

    def read_promotions(self) -> list[Promotion]:
        """Return the events that made an existing version current, oldest first."""
        return self._read_rollback_state().promotions

    def is_overridden(self, version: int) -> bool:
        """Return whether `version` was current before the user selected the current version."""
        state = self._read_rollback_state()
        current = self.get_current_version_number()
        if current is None or current > state.newest:
            return False
        if state.promotions and state.promotions[-1].source == "gate":
            return False
        was_promoted = any(promotion.version == version for promotion in state.promotions)
        return was_promoted or self._read_version_file(version).passed

    def require_writable(self) -> None:
        """Raise an error if the registry's directory cannot be written."""
        require_writable_directory(self.directory, _READ_ONLY_REMEDY)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the registry's exclusive file lock for the duration of the block."""
        self.require_writable()
        with translate_access_errors(self.directory, _READ_ONLY_REMEDY):
            self.directory.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.directory / ".lock").acquire()
        with lock:
            yield

    @contextmanager
    def add_version(self, record: ModelVersion) -> Iterator[tuple[int, Path]]:
        """Yield the next version number and a staging directory that contains `record`.

        The directory becomes that version when the block succeeds. The caller must hold the lock.
        """
        number = self._get_newest_version_number() + 1
        staging_directory = self.directory / ".draft"
        shutil.rmtree(staging_directory, ignore_errors=True)  # left by a run that was killed
        try:
            write_json(staging_directory / VERSION_RECORD_FILE_NAME, record.model_dump())
            yield number, staging_directory
            for path in filter(Path.is_file, staging_directory.rglob("*")):
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
            staging_directory.rename(self.get_version_directory(number))
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def promote(self, version: int | None = None) -> int:
        """Make `version` current whatever the gate decided, and return it. Default: the newest."""
        self._require_versions()
        with self.acquire_lock():
            version = self.list_version_numbers()[-1] if version is None else version
            self.read_version(version)
            history = self._read_promotion_history()
            if history[-1:] != [version]:
                self._write_history([*history, version], "promote")
        return version

    def record_gate_promotion(self, version: int, reason: str) -> None:
        """Make `version` current, since it now passes the gate. The caller must hold the lock."""
        self._write_history([*self._read_promotion_history(), version], "gate", reason)

    def roll_back(self, version: int | None = None) -> int:
        """Make `version` current and return its number. The default is the previous current one."""
        self._require_versions()
        with self.acquire_lock():
            history = self._read_promotion_history()
            if version is not None:
                self.read_version(version)
                history.append(version)
            elif len(set(history)) < 2:
                raise UsageError(
                    f'no earlier version of "{self.spec_name}" was current. Pass a version number.'
                )
            else:
                current = history[-1]
                while history[-1] == current:
                    history.pop()
            self._write_history(history, "rollback")
        return history[-1]

    def _require_versions(self) -> None:
        if not self.list_version_numbers():
            raise UsageError(f'"{self.spec_name}" has no versions in {self.directory}.')

    def _write_history(
        self, history: list[int], source: Literal["promote", "rollback", "gate"], reason: str = ""
    ) -> None:
        """Make the last version of `history` current, and record the event."""
        promotion = Promotion(
            time=format_current_time(), version=history[-1], source=source, reason=reason
        )
        state = _RollbackState(
            history=history,
            newest=self._get_newest_version_number(),
            promotions=[*self.read_promotions(), promotion],
        )
        write_json(self.directory / _ROLLBACK_FILE_NAME, state.model_dump())

    def _read_version_file(self, version: int) -> ModelVersion:
        return read_versioned_json(
            ModelVersion,
            self.get_version_directory(version) / VERSION_RECORD_FILE_NAME,
            REGISTRY_FORMAT_VERSION,
            "remove its directory",
        )

    def _read_promotion_history(self) -> list[int]:
        """Return the numbers of the existing versions that were current, oldest first."""
        rollback = self._read_rollback_state()
        numbers = self.list_version_numbers()
        earlier = [number for number in rollback.history if number in numbers]
        later = [number for number in numbers if number > rollback.newest]
        return earlier + [number for number in later if self._read_version_file(number).passed]

    def _get_newest_version_number(self) -> int:
        return max([self._read_rollback_state().newest, *self.list_version_numbers()])

    def _read_rollback_state(self) -> _RollbackState:
        path = self.directory / _ROLLBACK_FILE_NAME
        if not path.exists():
            return _RollbackState()
        return read_versioned_json(_RollbackState, path, REGISTRY_FORMAT_VERSION, "remove it")


def format_current_time() -> str:
    """Return the current time in the format of the registry's records."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def _make_directory_name(name: str) -> str:
    """Return `name` as a directory name. A changed name gets a digest, to avoid collisions."""
    slug = slugify(name, "A-Za-z0-9_-", 60)
    return name if slug == name else f"{slug or 'spec'}-{hash_json(name)[:8]}"
