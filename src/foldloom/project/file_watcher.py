"""Detect completed changes to a spec, a user's module or an input file."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from foldloom.errors import Mistake
from foldloom.plugins.importing import find_user_source_files
from foldloom.readers.sources import find_files, to_absolute_path
from foldloom.spec.document import read_spec_document
from foldloom.spec.schema import Spec
from foldloom.spec.validation import validate_settings
from foldloom.utils.hashing import hash_file

_REFERENCE = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*")
_FileSignatures = dict[Path, tuple[int, ...]]


class FileWatcher:
    """Watch a spec, its modules and its local input files.

    It polls, because network file systems send no change notifications.

    Args:
        spec_path: The spec file.
        data_directory: The base of the spec's relative paths. None means the spec's directory.
        debounce_seconds: How long the files must stay unmodified before a change is reported.
    """

    def __init__(
        self, spec_path: Path, data_directory: Path | None, debounce_seconds: float = 2.0
    ) -> None:
        self._spec_path = spec_path
        self._data_directory = data_directory or spec_path.parent
        self._debounce_seconds = debounce_seconds
        self._module_paths: list[Path] = []
        self._input_locations: list[str] = []
        self._reload_spec()
        self._signatures = self._read_signatures()
        self._digests = {path: hash_file(path) for path in self._signatures}

    def watch_changes(self, stop: threading.Event) -> Iterator[list[Path]]:
        """Yield the files whose contents changed, once their writes end, until `stop` is set."""
        last_signatures = self._signatures
        last_change_time = time.monotonic()
        while not stop.wait(self._debounce_seconds / 4):
            signatures = self._read_signatures()
            if signatures != last_signatures:
                self._reload_spec()
                last_signatures = signatures
                last_change_time = time.monotonic()
                continue
            is_stable = time.monotonic() - last_change_time >= self._debounce_seconds
            if signatures == self._signatures or not is_stable:
                continue
            try:
                changed_paths = self._record_changes(signatures)
            except FileNotFoundError:  # replaced during this poll; the next poll detects it
                continue
            if changed_paths:
                yield changed_paths

    def _record_changes(self, signatures: _FileSignatures) -> list[Path]:
        """Adopt `signatures` unless a file is open for writing, and return the changed files."""
        modified = [path for path in signatures if signatures[path] != self._signatures.get(path)]
        if _is_open_for_writing(modified):
            return []
        previous = self._digests
        current = {
            path: hash_file(path) if path in modified else previous[path] for path in signatures
        }
        self._digests = current
        self._signatures = signatures
        return [path for path in previous | current if previous.get(path) != current.get(path)]

    def _reload_spec(self) -> None:
        # An invalid spec leaves the file lists unchanged, and its run reports the error.
        with suppress(Mistake):
            document = read_spec_document(self._spec_path)
            spec = validate_settings(Spec, document.data)
            sources = (spec.train, spec.test, *spec.tables.values())
            self._input_locations = [
                to_absolute_path(source.path, self._data_directory)
                for source in sources
                if source and source.path and "://" not in source.path
            ]
            references = {token for _, token, _ in document.tokens if _REFERENCE.fullmatch(token)}
            self._module_paths = [
                path
                for reference in references
                for path in find_user_source_files(reference, self._spec_path.parent)
            ]

    def _read_signatures(self) -> _FileSignatures:
        paths = [self._spec_path, *self._module_paths]
        for location in self._input_locations:
            with suppress(Mistake):
                paths += find_files(location, "")
        signatures: _FileSignatures = {}
        for path in paths:
            with suppress(OSError):
                stat = path.stat()
                signatures[path] = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
        return signatures


def _is_open_for_writing(paths: list[Path]) -> bool:
    """Detect a slow export, which can pause for longer than the debounce time."""
    resolved_paths = {str(path.resolve()) for path in paths}
    for process in psutil.process_iter(["open_files"]):
        for file in process.info["open_files"] or ():
            if file.path in resolved_paths and getattr(file, "mode", "w") != "r":
                return True
    return False
