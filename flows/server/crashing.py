"""Set a final state on flow runs and task runs whose process has died."""

from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.states import Cancelled, Crashed

_UNFINISHED_STATE_FILTER = {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING", "CANCELLING"]}}


def crash_unfinished_runs(
    client: SyncPrefectClient, flow_run_ids: list[UUID], message: str
) -> None:
    """Set the unfinished runs among `flow_run_ids`, and their task runs, to Crashed.

    `message` is the state's message. The server frees a flow run's concurrency slot with the state
    change. A run that was being cancelled becomes Cancelled.
    """
    id_filter = {"id": {"any_": flow_run_ids}}
    for task_run in client.read_task_runs(
        flow_run_filter=FlowRunFilter.model_validate(id_filter),
        task_run_filter=TaskRunFilter.model_validate({"state": _UNFINISHED_STATE_FILTER}),
    ):
        client.set_task_run_state(task_run.id, Crashed(message=message), force=True)
    unfinished_filter = FlowRunFilter.model_validate(
        id_filter | {"state": _UNFINISHED_STATE_FILTER}
    )
    for flow_run in client.read_flow_runs(flow_run_filter=unfinished_filter):
        final_state = Cancelled if flow_run.state and flow_run.state.is_cancelling() else Crashed
        client.set_flow_run_state(flow_run.id, final_state(message=message), force=True)
