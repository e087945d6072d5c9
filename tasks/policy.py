"""Define the cache and retry policy that all foldloom tasks share."""

from collections.abc import Callable, Sequence
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext

from foldloom.errors import is_transient
from foldloom.utils.retries import RETRY_DELAYS_SECONDS


def define_task(
    run_name: str, tags: Sequence[str] = ()
) -> Callable[[Callable[..., Any]], Task[..., Any]]:
    """Return a decorator that creates a task, which is retried only after a transient error.

    Prefect's cache is disabled, because it would report a deleted or corrupt file as cached. A
    task checks the artifact store instead, and returns the state `Cached` itself.

    Args:
        run_name: The name of each task run, as a format string of the task's parameters.
        tags: The tags of each task run.
    """
    return task(
        task_run_name=run_name,
        tags=tags,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS_SECONDS),
        retry_delay_seconds=list(RETRY_DELAYS_SECONDS),
        retry_condition_fn=_is_retryable_state,
    )


def add_task_run_tag(tag: str) -> None:
    """Add `tag` to the current task run.

    A task run that starts with a tag first requests a concurrency slot from the server. Adding
    the tag after the start avoids that request.
    """
    if context := TaskRunContext.get():
        context.task_run.tags = sorted({*context.task_run.tags, tag})


def _is_retryable_state(task: Any, task_run: Any, state: Any) -> bool:
    """Return whether `state` holds a transient error. Any other error would recur."""
    return isinstance(state.data, BaseException) and is_transient(state.data)
