"""Submit the steps of a graph as soon as their inputs are ready, up to a concurrency limit."""

import math
import queue
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from foldloom.engine.executor import StepExecutor, StepResult
from foldloom.engine.step import Step
from foldloom.engine.step_progress import (
    POLL_INTERVAL_SECONDS,
    ProgressMonitor,
    StepProgressCallback,
)
from foldloom.utils.cpu import get_cpu_count

Future = Any  # Python's or Prefect's: anything with `add_done_callback` and `result`
SubmitFunction = Callable[[Step, list[StepResult]], Future]
StepCallback = Callable[[StepResult], None]
StepResults = dict[str, StepResult]  # keyed by step name
DeadlineFunction = Callable[[], float]  # returns a value of `time.monotonic()`

_GRACE_PERIOD_SECONDS = 0.5


class Scheduler:
    """Run steps in dependency order, and collect their results in `step_results`.

    Args:
        executor: The executor that `submit` runs steps on. It is stopped to cancel them.
        submit: Starts a step, given the results of its upstream steps, and returns a future.
        callback: Called with the result of each step that finishes.
        max_concurrency: The maximum number of submitted, unfinished steps.
        progress_callback: Called with the progress of a long step, at most every 10 seconds.
    """

    def __init__(
        self,
        executor: StepExecutor,
        submit: SubmitFunction,
        callback: StepCallback | None,
        max_concurrency: int,
        progress_callback: StepProgressCallback | None = None,
    ) -> None:
        self._executor = executor
        self._submit = submit
        self._callback = callback
        self._max_concurrency = max_concurrency
        self._monitor = ProgressMonitor(progress_callback)
        self.step_results: StepResults = {}

    def run_steps(
        self, steps: Iterable[Step], get_deadline: DeadlineFunction | None = None
    ) -> bool:
        """Run those of `steps` that have no result yet, preferring earlier ones.

        The first failure cancels the steps that still run after a grace period, and is raised. The
        deadline, which `get_deadline` re-evaluates after each step, cancels them at once, but
        leaves the scheduler usable.

        Returns:
            Whether all of `steps` finished before the deadline.
        """
        pending = {step.name: step for step in steps if step.name not in self.step_results}
        dependencies = {name: set(step.upstream_names) for name, step in pending.items()}
        finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        running_count = 0
        try:
            while pending or running_count:
                timeout = get_deadline() - time.monotonic() if get_deadline else math.inf
                if timeout <= 0:
                    self._cancel_running_steps(finished, running_count)
                    return False
                ready = [name for name in pending if dependencies[name] <= self.step_results.keys()]
                for name in ready[: self._max_concurrency - running_count]:
                    step = pending.pop(name)
                    upstream = [self.step_results[parent] for parent in step.upstream_names]
                    future = self._submit(step, upstream)
                    future.add_done_callback(lambda _, future=future: finished.put(future))
                    get_path = partial(self._executor.get_progress_path, step, upstream)
                    self._monitor.watch_step(name, get_path)
                    running_count += 1
                with suppress(queue.Empty):
                    future = finished.get(timeout=min(timeout, POLL_INTERVAL_SECONDS))
                    self._record_result(future.result())
                    running_count -= 1
                self._monitor.poll_steps()
        except BaseException as error:
            try:
                if isinstance(error, Exception):  # Ctrl-C does not wait
                    _wait_for_steps(finished, running_count - 1)
            finally:
                self._executor.stop()
            raise
        finally:
            self._monitor.forget_all_steps()
        return True

    def _record_result(self, result: StepResult) -> None:
        self.step_results[result.step_name] = result
        self._monitor.forget_step(result.step_name)
        if self._callback:
            self._callback(result)

    def _cancel_running_steps(
        self, finished: "queue.SimpleQueue[Future]", running_count: int
    ) -> None:
        self._executor.stop()
        for _ in range(running_count):
            # An error other than the cancellation recurs if its step is run again.
            with suppress(Exception):
                self._record_result(finished.get().result())
        self._executor.resume()


def _wait_for_steps(finished: "queue.SimpleQueue[Future]", step_count: int) -> None:
    """Give `step_count` steps a grace period, because cancelling a step kills its worker."""
    deadline = time.monotonic() + _GRACE_PERIOD_SECONDS
    with suppress(queue.Empty):
        for _ in range(step_count):
            finished.get(timeout=max(0, deadline - time.monotonic()))


def get_max_concurrency() -> int:
    """Return the default concurrency limit: one above the CPU count, so that no CPU idles."""
    return get_cpu_count() + 1


@contextmanager
def open_local_scheduler(
    executor: StepExecutor, callback: StepCallback | None = None
) -> Iterator[Scheduler]:
    """Yield a scheduler that calls `executor` from a thread pool, without an orchestrator."""
    max_concurrency = get_max_concurrency()
    with ThreadPoolExecutor(max_concurrency) as pool:

        def submit(step: Step, upstream: list[StepResult]) -> Future:
            return pool.submit(executor.run_with_retries, step, upstream)

        yield Scheduler(executor, submit, callback, max_concurrency)


def run_steps_locally(
    steps: Iterable[Step], executor: StepExecutor, callback: StepCallback | None = None
) -> StepResults:
    """Run `steps` on `executor` without an orchestrator, and pass each result to `callback`."""
    with open_local_scheduler(executor, callback) as scheduler:
        scheduler.run_steps(steps)
    return scheduler.step_results
