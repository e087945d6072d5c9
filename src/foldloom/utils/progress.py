"""Lets the code of a long step report its progress, without knowing who displays it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """Says that `completed` of the `total` units of a step's current `phase` are done."""

    phase: str
    completed: float
    total: float

    @property
    def percentage(self) -> int:
        """Return the completed part of the phase, rounded down."""
        return min(int(100 * self.completed / self.total), 100) if self.total else 100

    def __str__(self) -> str:
        return f"{self.phase} {self.percentage}%"


ProgressListener = Callable[[Progress], None]

_listener: ContextVar[ProgressListener | None] = ContextVar("progress_listener", default=None)


def report_progress(phase: str, completed: float, total: float) -> None:
    """Report that `completed` of the `total` units of `phase`, such as "sorting", are done.

    Call it from the thread that runs the step. It is cheap, and does nothing outside a step.
    """
    if listener := _listener.get():
        listener(Progress(phase, completed, total))


@contextmanager
def listen_to_progress(listener: ProgressListener) -> Iterator[None]:
    """Pass what this thread reports inside the block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
