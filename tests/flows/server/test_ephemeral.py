"""The ephemeral server: its database, its records and its lifetime."""

import os
import signal
import sqlite3
import sys
from collections import Counter
from contextlib import closing

import httpx
import psutil
import pytest
from prefect_api import wait_until
from prefect_server import run_prefect_server
from python_scripts import run_script, start_script

pytestmark = pytest.mark.integration

PRELUDE = """
import os, sys, time
from foldloom.flows.server.ephemeral import EphemeralServer

server = EphemeralServer()

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.settings import get_current_settings
from prefect.states import Completed

@task(cache_policy=NO_CACHE, persist_result=False, task_run_name="step {number}")
def run_step(number, upstream):
    get_run_logger().info("in step %d", number)
    return Completed(name="Cached", data=number) if number % 2 else number

@flow(flow_run_name="{name}")
def run_steps(name, count):
    first = run_step.submit(0, None)
    for future in [run_step.submit(number, first) for number in range(1, count)]:
        future.result()

@task(cache_policy=NO_CACHE)
def hang():
    time.sleep(1)  # for this task's events to reach the server
    print(get_current_settings().api.url, flush=True)
    time.sleep(120)

@flow(flow_run_name="{name}")
def run_hanging_task(name):
    hang()
"""


def kill_parent_and_wait_for_server(parent):
    (server,) = psutil.Process(parent.pid).children()
    parent.kill()

    def has_exited():
        try:
            return server.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_exited)


def read_home_states(home, name):
    return read_states(home / "prefect.db", name)


def read_states(database_path, name):
    """Return the state of the flow run `name`, and the counts of its task runs by state."""
    with closing(sqlite3.connect(database_path)) as database:
        query = "SELECT id, state_name FROM flow_run WHERE name = ?"
        ((run_id, state),) = database.execute(query, [name])
        tasks = database.execute("SELECT state_name FROM task_run WHERE flow_run_id = ?", [run_id])
        return state, Counter(name for (name,) in tasks)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A Prefect home after a kill during the first migration and three concurrent runs."""
    home = tmp_path_factory.mktemp("prefect")
    with start_script(PRELUDE + "time.sleep(120)", home) as parent:
        wait_until(
            lambda: any(wal.stat().st_size > 200_000 for wal in home.glob("*-wal")),
            interval_seconds=0.05,
        )
        kill_parent_and_wait_for_server(parent)
    run = PRELUDE + "with server, server.connect(): "
    with (
        start_script(run + "run_steps('large', 200)", home) as large,
        start_script(run + "run_steps('left', 20)", home) as left,
        start_script(run + "run_steps('right', 20)", home) as right,
    ):
        assert [process.wait(180) for process in (large, left, right)] == [0, 0, 0]
    return home


def test_concurrent_runs_on_a_new_database_are_all_recorded(home):
    for name in ("left", "right"):
        assert read_home_states(home, name) == ("Completed", {"Completed": 10, "Cached": 10})


def test_a_later_server_shows_every_task_run(home):
    with run_prefect_server(home) as url, httpx.Client(base_url=url, trust_env=False) as api:
        large = {"flow_runs": {"name": {"any_": ["large"]}}}
        (flow_run,) = api.post("/flow_runs/filter", json=large).json()
        task_runs = {run["name"]: run for run in api.post("/task_runs/filter", json=large).json()}
        last_step = {"logs": {"task_run_id": {"any_": [task_runs["step 199"]["id"]]}}}
        logs = api.post("/logs/filter", json=last_step).json()

    assert flow_run["state_name"] == "Completed"
    assert {name: run["state_name"] for name, run in task_runs.items()} == {
        f"step {number}": "Cached" if number % 2 else "Completed" for number in range(200)
    }
    edges = {edge["id"] for run in task_runs.values() for edge in run["task_inputs"]["upstream"]}
    assert edges == {task_runs["step 0"]["id"]}
    assert "in step 199" in [log["message"] for log in logs]


def test_sequential_servers_restore_settings_and_leave_no_child_process(home):
    code = """
import psutil
before = dict(os.environ), get_current_settings()
with server, server.connect():
    run_steps("first", 4)
with EphemeralServer() as server, server.connect():
    run_steps("second", 4)
with EphemeralServer():
    pass
assert (dict(os.environ), get_current_settings()) == before
assert not psutil.Process().children()
"""
    run_script(PRELUDE + code, home)
    for name in ("first", "second"):
        assert read_home_states(home, name) == ("Completed", {"Completed": 2, "Cached": 2})


def test_the_server_exits_and_crashes_the_run_when_its_parent_is_killed(home):
    with start_script(
        PRELUDE + "with server, server.connect(): run_hanging_task('killed')", home
    ) as parent:
        url = parent.stdout.readline().strip()
        origin = {"Origin": "https://other.example"}
        response = httpx.post(f"{url}/flow_runs/filter", headers=origin, trust_env=False)
        assert response.status_code == 401
        assert "access-control-allow-origin" not in response.headers
        kill_parent_and_wait_for_server(parent)
    assert read_home_states(home, "killed") == ("Crashed", {"Crashed": 1})


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
def test_sigint_marks_the_flow_run_and_task_runs_as_crashed(home):
    code = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
with server, server.connect():
    run_hanging_task("interrupted")
"""
    with start_script("import os; os.setsid()" + PRELUDE + code, home) as parent:
        parent.stdout.readline()
        os.killpg(parent.pid, signal.SIGINT)
        parent.wait(60)
    assert read_home_states(home, "interrupted") == ("Crashed", {"Crashed": 1})


def test_a_database_of_another_version_or_a_corrupt_one_is_left_unchanged(home, tmp_path):
    database = tmp_path / "prefect.db"
    fallback_directory = tmp_path / "foldloom"
    code = (
        PRELUDE
        + """
with server, server.connect():
    run_steps(os.environ["RUN_NAME"], 4)
print(server.handle.database_notice)
"""
    )
    older_revision = "8f5eda7c1dd7"  # Prefect 3.9
    unknown_revision = "ffffffffffff"
    for name in (older_revision, unknown_revision, "corrupt"):
        if name == "corrupt":
            database.write_text("not a database " * 100)
        else:
            with (
                closing(sqlite3.connect(home / "prefect.db")) as source,
                closing(sqlite3.connect(database)) as copy,
            ):
                source.backup(copy)
                copy.execute("UPDATE alembic_version SET version_num = ?", [name])
                copy.commit()
        contents = database.read_bytes()
        notice = run_script(code, tmp_path, RUN_NAME=name)
        [fallback_path] = fallback_directory.glob("*.db")
        assert database.read_bytes() == contents
        assert ("file is not a database" if name == "corrupt" else "Prefect version") in notice
        assert str(fallback_path) in notice
        assert read_states(fallback_path, name) == ("Completed", {"Completed": 2, "Cached": 2})
