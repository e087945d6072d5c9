"""Carry the progress of long steps from the process that computes them to the scheduler's.

A step's progress is a small file in the store, which reaches across worker processes and across
the machines of a cluster. The scheduler turns it into records of the logger "foldloom.progress".
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from foldloom.utils.files import try_read_json, write_json
from foldloom.utils.progress import Progress

# The arguments are the name of a step and its progress.
StepProgressCallback = Callable[[str, Progress], None]

POLL_INTERVAL_SECONDS = 1.0
_SILENT_SECONDS = 2.0  # a step that finishes sooner after its first report writes nothing
_INFO_INTERVAL_SECONDS = 10.0

logger = logging.getLogger("foldloom.progress")


class ProgressWriter:
    """Write a step's reports to `path`, once the step has proved long, and not too often."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._next_write_time: float | None = None

    def __call__(self, progress: Progress) -> None:
        now = time.monotonic()
        if self._next_write_time is None:
            self._next_write_time = now + _SILENT_SECONDS
        if now >= self._next_write_time:
            self._next_write_time = now + POLL_INTERVAL_SECONDS / 2
            report = Progress(progress.phase, float(progress.completed), float(progress.total))
            with suppress(OSError):  # a lost report must not fail the step
                write_json(self._path, asdict(report))


@dataclass
class _WatchedStep:
    get_path: Callable[[], Path]
    start_time: float
    progress: Progress | None = None
    next_info_time: float = 0


class ProgressMonitor:
    """Log the progress of running steps, and pass the records of level INFO to `callback`.

    A change is logged at INFO at most every 10 seconds for each step, and otherwise at DEBUG. Each
    record has the attributes `step_name` and `progress`, which is None once the step has ended.
    """

    def __init__(self, callback: StepProgressCallback | None = None) -> None:
        self._callback = callback
        self._steps: dict[str, _WatchedStep] = {}
        self._next_poll_time = 0.0

    def watch_step(self, step_name: str, get_path: Callable[[], Path]) -> None:
        """Follow the file at `get_path()`, which is called only if the step takes long."""
        self._steps[step_name] = _WatchedStep(get_path, time.monotonic())

    def forget_step(self, step_name: str) -> None:
        """Stop following `step_name`."""
        step = self._steps.pop(step_name, None)
        if step and step.progress:
            logger.debug("%s: ended", step_name, extra={"step_name": step_name, "progress": None})

    def forget_all_steps(self) -> None:
        """Stop following any step."""
        for step_name in list(self._steps):
            self.forget_step(step_name)

    def poll_steps(self) -> None:
        """Log the reports that are new, unless the last call was just now."""
        now = time.monotonic()
        if now < self._next_poll_time:
            return
        self._next_poll_time = now + POLL_INTERVAL_SECONDS / 2
        for step_name, step in self._steps.items():
            if now - step.start_time < _SILENT_SECONDS:
                continue
            progress = _read_progress(step.get_path())
            if progress is None or progress == step.progress:
                continue
            step.progress = progress
            level = logging.INFO if now >= step.next_info_time else logging.DEBUG
            extra = {"step_name": step_name, "progress": progress}
            logger.log(level, "%s: %s", step_name, progress, extra=extra)
            if level == logging.INFO:
                step.next_info_time = now + _INFO_INTERVAL_SECONDS
                if self._callback:
                    self._callback(step_name, progress)


def _read_progress(path: Path) -> Progress | None:
    with suppress(OSError):  # a network file system may report a replaced file as stale
        if stored := try_read_json(path):
            return Progress(**stored)
    return None
