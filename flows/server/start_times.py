"""Extend a flow run over the work that preceded it while its private server started."""

from uuid import UUID

import sqlalchemy as sa
from prefect.server.database import provide_database_interface


async def backdate_flow_runs(flow_run_ids: list[UUID]) -> None:
    """Move the start of each of `flow_run_ids` to that of its first task run, if that is earlier.

    Prefect's API sets a flow run's times from the server's clock, so this writes to the database.
    """
    database = provide_database_interface()
    async with database.session_context(begin_transaction=True, with_for_update=True) as session:
        for flow_run_id in flow_run_ids:
            flow_run = await session.get(database.FlowRun, flow_run_id)
            first_start_time = await session.scalar(
                sa.select(sa.func.min(database.TaskRun.start_time)).where(
                    database.TaskRun.flow_run_id == flow_run_id
                )
            )
            if not (flow_run and flow_run.start_time and first_start_time):
                continue
            if first_start_time < flow_run.start_time:
                flow_run.total_run_time += flow_run.start_time - first_start_time
                flow_run.start_time = flow_run.expected_start_time = first_start_time
