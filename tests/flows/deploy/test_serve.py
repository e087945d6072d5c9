"""`foldloom serve` with its persistent server.

One test calls the checks in sequence, because each depends on the cache that earlier runs filled.
"""

import json
import re
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from prefect_api import find_free_port
from prefect_server import SERVER_MODULE, ServeProcess, create_client_from_export_line
from support import assert_processes_exited

from foldloom.flows import plan

OUTPUT_TASKS = {"publish", "release"}

pytestmark = pytest.mark.integration


def test_a_served_spec_trains_on_schedule_on_demand_and_on_change(shop, tmp_path):
    shop.spec["scoring"] = {"stale_after": "never"}  # the scheduled time is years after the data
    port = find_free_port()
    options = ["--port", port, "--cron", "* * * * *", "--watch"]
    options += ["--score-after-training", "--cutoff-from-schedule"]
    home = str(tmp_path / "prefect")
    with ServeProcess(shop.write(), *options, cwd=tmp_path, PREFECT_HOME=home) as serve_process:
        assert f"The UI is at http://127.0.0.1:{port}\n" in serve_process.read_output()
        api = create_client_from_export_line(serve_process.read_output())
        training = api.wait_for_deployment("shop-training")
        task_names = {*plan(shop.spec_yaml_path).graph, *OUTPUT_TASKS}

        check_deployment_settings(training)
        check_scheduled_run(api, training, task_names)
        check_scoring_after_training(api, shop)
        check_cached_run(api, training, task_names)
        check_run_on_change(api, shop, task_names)
        check_forced_partial_run(api, training)
        check_server_exits_with_parent(serve_process)


def check_deployment_settings(training):
    assert training["global_concurrency_limit"]["limit"] == 1
    parameters = training["parameter_openapi_schema"]["properties"]
    assert parameters["preset"]["enum"] == ["fast", "standard", "best"]
    assert all(parameter["description"] for parameter in parameters.values())


def check_scheduled_run(api, training, task_names):
    flow_run = api.wait_for_finished_flow_run(deployment_id={"any_": [training["id"]]})
    schedule_id = training["schedules"][0]["id"]
    api.request("DELETE", f"deployments/{training['id']}/schedules/{schedule_id}")
    assert re.fullmatch(r"shop, schedule \d{4}-\d\d-\d\d \d\d:\d\d, version 1", flow_run["name"])
    assert flow_run["state_name"] == "Promoted"
    assert flow_run["auto_scheduled"] is True
    assert set(api.wait_for_task_runs(flow_run, len(task_names))) == task_names
    assert api.wait_for_log_records(flow_run, "360 rows, 5 columns. Computed")
    assert api.wait_for_log_records(flow_run, "by fold: 0.")


def check_scoring_after_training(api, shop):
    scoring = api.wait_for_deployment("shop-scoring")
    flow_run = api.wait_for_finished_flow_run(deployment_id={"any_": [scoring["id"]]})
    assert flow_run["state_name"] == "Completed", flow_run["state"]["message"]
    scores_path = next((shop.workspace_directory / "scores").rglob("*.parquet"))
    assert len(pd.read_parquet(scores_path)) == 120
    # The scheduled time is years after the last order, so this feature drifts.
    drift_artifact = api.list_flow_run_records("artifacts", flow_run)[0]
    assert "orders.count last 120 days" in drift_artifact["data"]


def check_cached_run(api, training, task_names):
    flow_run = api.run_deployment_and_wait(training)
    assert flow_run["state_name"] == "Unchanged"
    assert not find_computed_tasks(api, flow_run, len(task_names))
    artifacts = {
        artifact["key"]: artifact["data"]
        for artifact in api.list_flow_run_records("artifacts", flow_run)
    }
    key_suffixes = ("leaderboard", "blend-weights", "recomputed", "report", "gate")
    assert set(artifacts) == {f"shop-{suffix}" for suffix in key_suffixes}
    assert json.loads(artifacts["shop-leaderboard"])[0]["model"] == "blend"


def check_run_on_change(api, shop, task_names):
    shop.spec["features"]["topics"]["top"] = 2
    expected_steps = set(plan(shop.write()).computed)
    flow_run = api.wait_for_finished_flow_run(tags={"all_": ["watch"]})
    assert find_computed_tasks(api, flow_run, len(task_names)) - OUTPUT_TASKS == expected_steps
    assert not any("trees" in step for step in expected_steps)


def check_forced_partial_run(api, training):
    parameters = {"only": ["trees"], "force": ["spending"]}
    flow_run = api.run_deployment_and_wait(training, **parameters)
    assert flow_run["state_name"] == "Partial"
    assert find_computed_tasks(api, flow_run, 11) == {"features spending"}


def check_server_exits_with_parent(serve_process):
    [server] = serve_process.find_children(SERVER_MODULE)
    descendants = serve_process.process.children(recursive=True)
    serve_process.process.kill()
    for process in set(descendants) - {server}:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert_processes_exited([server])


def find_computed_tasks(api, flow_run, task_count):
    task_runs = api.wait_for_task_runs(flow_run, task_count)
    return {name for name, run in task_runs.items() if run["state_name"] != "Cached"}
