"""Make a task run's times and logs describe its work, and not Prefect's bookkeeping."""

import logging
from datetime import UTC, datetime
from typing import Any, cast

from prefect.client.schemas.objects import State
from prefect.context import TaskRunContext
from prefect.states import Completed

from foldloom.engine.executor import TimeInterval

_quiet_task_run_ids: set[str] = set()


def complete_with_interval(
    result: Any, interval: TimeInterval, state_name: str = "Completed"
) -> "State[Any]":
    """Return the state `state_name` with `result`, and give the task run the times of `interval`.

    Work may precede its task run, while a private server starts, or wait inside it for a core.
    A retried task run keeps Prefect's times, which include its failed attempts.
    """
    state: State[Any] = Completed(name=state_name, data=result)
    context = TaskRunContext.get()
    if context and context.task_run.state and context.task_run.run_count == 1:
        task_run = context.task_run
        # Prefect adds the time between the two states when it applies the final one.
        time_in_state = state.timestamp - context.task_run.state.timestamp
        # Prefect accepts standard datetimes. Its own type is Pendulum's, which it deprecates.
        start, end = (
            cast(Any, datetime.fromtimestamp(time, UTC)) for time in (interval.start, interval.end)
        )
        task_run.start_time = task_run.expected_start_time = start
        task_run.end_time = end
        task_run.total_run_time = end - start - time_in_state
    return state


def omit_final_log_record() -> None:
    """Drop Prefect's "Finished in state" record of the current task run, unless it is an error."""
    if context := TaskRunContext.get():
        _quiet_task_run_ids.add(str(context.task_run.id))


def _is_informative_record(record: logging.LogRecord) -> bool:
    task_run_id = getattr(record, "task_run_id", None)
    if task_run_id in _quiet_task_run_ids and str(record.msg).startswith("Finished in state"):
        _quiet_task_run_ids.discard(task_run_id)
        return record.levelno > logging.INFO
    return True


logging.getLogger("prefect.task_runs").addFilter(_is_informative_record)
