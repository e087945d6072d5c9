"""Share caches and callbacks between a call of the Python API and the flow run that it starts.

The context holds no input of the run. A flow builds its workflow from its parameters alone, and
computes the same result with an empty context, as it has in a deployment.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from foldloom.engine.executor import StepResult, TimeInterval
from foldloom.engine.scheduler import StepCallback, StepResults
from foldloom.pipeline.workflow import Workflow
from foldloom.project.inputs import InputCache

# The arguments are the name of a finished step, the number of finished steps and the total.
ProgressCallback = Callable[[str, int, int], None]


@dataclass
class CallContext:
    """Hold the process-local state of one call of `train`, `ablate` or `tune`.

    Attributes:
        progress: The caller's callback, which is called once for each finished step.
        started_at: The value of `time.monotonic()` from which a time limit counts.
        input_cache: The file digests and the fetched tables, so that no input is read twice.
        step_results: The steps that have finished in this call. The flow reuses a result whose
            cache key matches, so a step that ran during the server's start is not shown as cached.
        fetch_intervals: When each table was fetched, by name, if that preceded the flow run.
        result: The flow's result. It is set before the flow's last API requests, so that their
            failure cannot withhold it.
    """

    progress: ProgressCallback | None = None
    started_at: float = field(default_factory=time.monotonic)
    input_cache: InputCache = field(default_factory=InputCache)
    step_results: StepResults = field(default_factory=dict)
    fetch_intervals: dict[str, TimeInterval] = field(default_factory=dict)
    result: Any = None
    _reported_step_names: set[str] = field(default_factory=set)

    def attach_workflow(self, workflow: Workflow[Any]) -> StepCallback:
        """Share `step_results` with `workflow`, and return the callback for its scheduler."""
        workflow.executor.step_results = self.step_results

        def report_step(result: StepResult) -> None:
            self.step_results[result.step_name] = result  # a Dask worker cannot record it
            if self.progress is None or result.step_name in self._reported_step_names:
                return
            self._reported_step_names.add(result.step_name)
            finished_count = len(self._reported_step_names)
            total_count = max(finished_count, len(workflow.graph))
            self.progress(result.step_name, finished_count, total_count)

        return report_step


# Accessed only through functions: Dask pickles a flow's globals, and cannot pickle a ContextVar.
_current_context: ContextVar[CallContext | None] = ContextVar("call_context", default=None)


def get_call_context() -> CallContext:
    """Return the context of the enclosing API call, or an empty one if there is no such call."""
    return _current_context.get() or CallContext()


@contextmanager
def use_call_context(context: CallContext) -> Iterator[None]:
    """Make `get_call_context` return `context` inside the block."""
    token = _current_context.set(context)
    try:
        yield
    finally:
        _current_context.reset(token)
