"""`CrashRecovery` on an external server, with a fake clock."""

import subprocess
import sys
from uuid import uuid4

import psutil
import pytest
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.states import Crashed, Pending, Running
from prefect_server import run_prefect_server

from foldloom.flows.deploy.recovery import HEARTBEAT_TIMEOUT_SECONDS, CrashRecovery
from foldloom.flows.runtime.liveness import HEARTBEAT_LABEL, build_process_labels

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        run_prefect_server(tmp_path_factory.mktemp("prefect")) as url,
        SyncPrefectClient(url) as client,
    ):
        yield client


class Deployment:
    def __init__(self, client):
        self.client = client
        self.time = 0.0
        flow_id = client.create_flow_from_name("foldloom train")
        self.id = client.create_deployment(flow_id, uuid4().hex, concurrency_limit=3)
        self.recovery = CrashRecovery([self.id], print, lambda: self.time)

    def start_run(self, labels=None):
        """Without `labels`, the run stays Pending."""
        run = self.client.create_flow_run_from_deployment(self.id)
        self.client.set_flow_run_state(run.id, Pending())
        if labels:
            self.client.set_flow_run_state(run.id, Running())
            self.client.update_flow_run_labels(run.id, labels)
        return run.id

    def poll_after(self, seconds):
        self.time += seconds
        self.recovery.poll(self.client)

    def read_states(self, *run_ids):
        return [self.client.read_flow_run(run_id).state_name for run_id in run_ids]

    def read_limit(self):
        return self.client.read_deployment(self.id).global_concurrency_limit


def test_a_local_run_is_crashed_only_if_its_process_has_exited(client):
    deployment = Deployment(client)
    with psutil.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        dead_run = deployment.start_run(build_process_labels(process))
        process.kill()
    live_run = deployment.start_run(build_process_labels(psutil.Process()))
    deployment.poll_after(0)
    assert deployment.read_states(dead_run, live_run) == ["Crashed", "Running"]
    for _ in range(5):
        deployment.poll_after(HEARTBEAT_TIMEOUT_SECONDS / 4)
    assert deployment.read_states(live_run) == ["Running"]
    assert deployment.read_limit().active_slots == 1


def test_a_remote_run_is_crashed_after_the_heartbeat_timeout(client):
    deployment = Deployment(client)
    other_host = {"foldloom.host": "other"}
    stale_run = deployment.start_run(other_host)
    heartbeating_run = deployment.start_run(other_host)
    pending_run = deployment.start_run()
    other_deployment = Deployment(client)
    unserved_run = other_deployment.start_run(other_host)
    deployment.poll_after(0)
    deployment.poll_after(10 * HEARTBEAT_TIMEOUT_SECONDS)  # an outage of the server
    for count in range(4):
        assert deployment.read_limit().active_slots == 3
        client.update_flow_run_labels(heartbeating_run, {HEARTBEAT_LABEL: count})
        deployment.poll_after(HEARTBEAT_TIMEOUT_SECONDS / 4)
    assert deployment.read_states(stale_run, pending_run) == ["Crashed", "Crashed"]
    assert deployment.read_states(heartbeating_run, unserved_run) == ["Running", "Running"]
    assert deployment.read_limit().active_slots == 1


def test_leaked_concurrency_slots_are_freed(client):
    deployment = Deployment(client)
    deployment.start_run(build_process_labels(psutil.Process()))
    update = GlobalConcurrencyLimitUpdate(active_slots=3)
    client.update_global_concurrency_limit(deployment.read_limit().name, update)
    deployment.poll_after(0)
    assert deployment.read_limit().active_slots == 1


def test_task_runs_are_crashed_after_the_runner_crashes_their_flow_run(client):
    deployment = Deployment(client)
    run_id = deployment.start_run(build_process_labels(psutil.Process()))
    body = {"flow_run_id": str(run_id), "task_key": "step", "dynamic_key": "0"}
    task_run_id = client.request("POST", "/task_runs/", json=body).json()["id"]
    deployment.poll_after(0)
    client.set_flow_run_state(run_id, Crashed())
    deployment.poll_after(1)
    assert client.read_task_run(task_run_id).state_name == "Crashed"
