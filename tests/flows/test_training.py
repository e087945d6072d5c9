"""Test the training flow against real Prefect servers."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml
from prefect_api import PrefectApiClient, find_free_port, wait_until
from prefect_server import run_prefect_server
from support import CLI_EXECUTABLE, assert_processes_exited

import foldloom

pytestmark = pytest.mark.integration

CALL_API_WITH_OBJECTS = """
import os, sys
import pandas as pd, yaml
import foldloom

spec = yaml.safe_load(open("spec.yaml"))
tables = {
    "orders": pd.read_csv("orders.csv").iloc[::2],
    "products": "products.csv",
    "tickets": foldloom.Source(database="sqlite:///${SHOP_DATABASE}", query="SELECT * FROM t"),
}
os.remove("spec.yaml")
os.remove("orders.csv")
os.remove("tickets.csv")
print(eval(sys.argv[1]).score)
"""

REPEAT_FLOW_RUN = """
import json, pkgutil, sys

flow = pkgutil.resolve_name(sys.argv[1])
print(flow(**json.loads(sys.argv[2])).score)
"""

PRODUCE_EVERY_OUTCOME = """
import runpy, sys
from pathlib import Path

import foldloom
from prefect import flow
from foldloom.flows.runtime import outcomes, run_names
from foldloom.flows.training import train_flow

runpy.run_path(sys.argv[1])["create_automation"](sys.argv[2])
for spec in ("spec.yaml", "spec.yaml", "bounded.yaml"):
    print(foldloom.flows.train(spec, release=True).registration.outcome)
spec = str(Path("spec.yaml").absolute())
print(train_flow(spec, only=["topics"], release=True, cause="a test").out)

@flow(flow_run_name=run_names.get_flow_run_name)
def degrade(spec):
    return outcomes.conclude_degraded("result", "Worse.", version=1, cutoff="2025", payload={})

@flow(flow_run_name=run_names.get_flow_run_name)
def go_stale(spec):
    return outcomes.conclude_stale(ValueError("Too old."), cutoff="2026", payload={})

print(degrade(spec), degrade(spec))
try:
    go_stale(spec)
except ValueError as error:
    print(error)
"""
NOTIFY_SCRIPT = Path(__file__).parents[2] / "deployments" / "notify.py"


@pytest.fixture
def webhook():
    """Yield the URL of a webhook receiver on loopback, and the list of the texts that it gets."""
    texts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", texts
        server.shutdown()


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with run_prefect_server(tmp_path_factory.mktemp("prefect")) as url:
        yield PrefectApiClient(url)


def run_training(shop, **environment):
    """Run the spec through the CLI, and return the names of the computed steps."""
    shop.write()
    completed = shop.run_cli_command("run", "spec.yaml", "--json", **environment)
    assert completed.returncode == 0, completed.stderr
    return json.loads(completed.stdout)["computed"]


def run_script(script, *arguments, cwd, **environment):
    completed = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert completed.returncode == 0, completed.stderr
    return completed.stdout


def get_states(task_runs):
    return {name: task_run["state_name"] for name, task_run in task_runs.items()}


def get_artifacts(api, flow_run):
    return {record["key"]: record for record in api.list_flow_run_records("artifacts", flow_run)}


def get_interval(run):
    return [datetime.fromisoformat(run[name]).timestamp() for name in ("start_time", "end_time")]


def get_upstream_names(task_runs, name):
    upstream_ids = {edge["id"] for edge in task_runs[name]["task_inputs"]["payload"]}
    assert upstream_ids <= {task_run["id"] for task_run in task_runs.values()}
    return {other for other, task_run in task_runs.items() if task_run["id"] in upstream_ids}


def test_a_private_server_records_task_runs_with_names_edges_and_states(shop, tmp_path):
    home = tmp_path / "prefect"
    shop.spec["tables"]["tickets"]["path"] = (shop.workspace_directory / "tickets.csv").as_uri()
    steps = run_training(shop, PREFECT_HOME=str(home))
    with run_prefect_server(home) as url:
        api = PrefectApiClient(url)
        flow_run = api.get_latest_flow_run()
        task_runs = api.wait_for_task_runs(flow_run, len(steps) + 2)
        recomputed_rows = json.loads(get_artifacts(api, flow_run)["shop-recomputed"]["data"])
    assert (flow_run["name"], flow_run["state_name"]) == ("shop, manual", "Completed")
    assert "load tickets" in steps  # it ran while the server started
    assert sorted(row["step"] for row in recomputed_rows) == sorted(steps)
    flow_start, flow_end = get_interval(flow_run)
    for row in recomputed_rows:
        start, end = get_interval(task_runs[row["step"]])
        assert flow_start <= start < end <= flow_end
        assert task_runs[row["step"]]["total_run_time"] == pytest.approx(end - start, abs=1e-3)
        assert end - start >= float(row["seconds"]) - 0.01  # the table's rounding
    assert get_interval(task_runs["fetch tickets"]) < get_interval(task_runs["load tickets"])
    assert get_states(task_runs) == dict.fromkeys(["fetch tickets", *steps, "publish"], "Completed")
    assert task_runs["fit trees, fold 3"]["task_key"].startswith("fit_model")
    assert get_upstream_names(task_runs, "load tickets") == {"fetch tickets"}
    assert get_upstream_names(task_runs, "fit trees, fold 3") == {
        "label rows",
        "folds",
        "features customer",
        "features spending",
    }


def test_an_unchanged_run_shows_every_task_run_as_cached(shop, api):
    steps = shop.train().computed
    run_training(shop, PREFECT_API_URL=api.url)
    task_runs = api.wait_for_task_runs(api.get_latest_flow_run(), len(steps) + 1)
    assert get_states(task_runs) == dict.fromkeys([*steps, "publish"], "Cached")
    assert task_runs["fit trees, fold 3"]["tags"] == ["fit"]


def test_after_an_edit_only_the_computed_steps_are_not_cached(shop, api):
    steps = shop.train().computed
    shop.spec["features"]["topics"]["top"] = 2
    computed = run_training(shop, PREFECT_API_URL=api.url)
    flow_run = api.get_latest_flow_run()
    task_runs = api.wait_for_task_runs(flow_run, len(steps) + 1)
    states = get_states(task_runs)
    assert {name for name, state in states.items() if state != "Cached"} == {*computed, "publish"}
    api.wait_for_log_records(flow_run, "steps computed")
    logging_ids = {record["task_run_id"] for record in api.wait_for_log_records(flow_run, "")}
    logging_names = {name for name, run in task_runs.items() if run["id"] in logging_ids}
    assert logging_names == {*computed, "publish"}


def test_each_outcome_has_its_own_state_tag_event_and_notification(shop, api, webhook):
    webhook_url, notifications = webhook
    shop.spec["name"] = "outcomes"
    shop.spec["models"] = {"lightgbm": shop.spec["models"]["lightgbm"]}
    shop.write()
    bounded_spec = shop.spec | {"models": {"lightgbm": {"rounds": 5}}, "gate": {"bound": 0.001}}
    (shop.workspace_directory / "bounded.yaml").write_text(yaml.safe_dump(bounded_spec))
    output = run_script(
        PRODUCE_EVERY_OUTCOME,
        NOTIFY_SCRIPT,
        webhook_url,
        cwd=shop.workspace_directory,
        PREFECT_API_URL=api.url,
    )
    expected_output = ["promoted", "unchanged", "refused", "None", "result result", "Too old."]
    assert output.splitlines() == expected_output

    name_filter = {"name": {"like_": "outcomes, "}}
    runs = api.post("flow_runs/filter", flow_runs=name_filter, sort="START_TIME_ASC")
    assert [(run["name"], run["state_name"], run["state_type"]) for run in runs] == [
        ("outcomes, manual, version 1", "Promoted", "COMPLETED"),
        ("outcomes, manual, version 1", "Unchanged", "COMPLETED"),
        ("outcomes, manual, version 2 ⚠ REFUSED", "Refused", "COMPLETED"),
        ("outcomes, a test, only topics", "Partial", "COMPLETED"),
        *[("outcomes, manual, cutoff 2025, version 1 ⚠ DEGRADED", "Degraded", "COMPLETED")] * 2,
        ("outcomes, manual, cutoff 2026", "Stale", "FAILED"),
    ]
    assert [run["tags"] for run in runs] == [[run["state_name"].lower()] for run in runs]
    artifacts = get_artifacts(api, runs[2])
    assert "| bound | 0.001 |" in artifacts["outcomes-gate"]["data"]
    assert (shop.run_output_directory / "report.html").as_uri() in (
        artifacts["outcomes-report"]["data"]
    )

    def find_events():
        event_filter = {"resource": {"id": ["foldloom.spec.outcomes"]}, "order": "ASC"}
        events = api.post("events/filter", filter=event_filter)["events"]
        return events if events and events[-1]["event"] == "foldloom.data.stale" else None

    events = wait_until(find_events)
    assert [(event["event"], event["payload"].get("version")) for event in events] == [
        ("foldloom.model.promoted", 1),
        ("foldloom.model.released", 1),
        ("foldloom.model.released", 1),
        ("foldloom.model.refused", 2),
        ("foldloom.model.released", 2),
        ("foldloom.model.degraded", 1),  # once for two runs, so that retraining cannot loop
        ("foldloom.data.stale", None),
    ]
    wait_until(lambda: len(notifications) >= 3)
    assert sorted(notifications) == [
        "outcomes: foldloom.data.stale\nToo old.",
        "outcomes: foldloom.model.degraded\nWorse.",
        f"outcomes: foldloom.model.refused\n{runs[2]['state']['message']}",
    ]


def test_plan_takes_the_parameters_of_a_deployment(shop, api):
    spec_path = shop.write()
    flow_id = api.post("flows/", name="foldloom train")["id"]
    parameters = {"spec": str(spec_path), "only": ["towns"], "seeds": 2, "release": True}
    api.post("deployments/", name="shop-training", flow_id=flow_id, parameters=parameters)
    completed = shop.run_cli_command(
        *("plan", "--deployment", "foldloom train/shop-training", "--json"),
        *("--param", 'only=["trees"]', "--param", "preset=fast"),
        PREFECT_API_URL=api.url,
    )
    assert completed.returncode == 0, completed.stderr
    expected = foldloom.flows.plan(spec_path, only="trees", seeds=2).computed
    assert json.loads(completed.stdout)["computed"] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs a spec or a deployment"),
        ({"deployment": "shop-training"}, "Set PREFECT_API_URL"),
        ({"parameters": {"seed": 2}}, 'parameter "seed".*seeds'),
        ({"parameters": {"only": "trees"}}, "invalid parameter only: .* list"),
    ],
)
def test_plan_rejects_invalid_deployment_arguments(arguments, message):
    with pytest.raises(foldloom.Mistake, match=message):
        foldloom.flows.plan(**arguments)


def test_a_failing_step_fails_the_flow_run_without_a_traceback(shop, api):
    shop.spec["models"]["lightgbm"]["params"] = {"boosting": "nonsense"}
    shop.write()
    completed = shop.run_cli_command("run", "spec.yaml", PREFECT_API_URL=api.url)
    assert completed.returncode == 1
    assert "Traceback" not in completed.stderr
    assert api.get_latest_flow_run()["state_name"] == "Failed"


def test_a_failing_fetch_fails_its_task_run_and_names_the_spec_line(shop, api):
    shop.spec["tables"]["tickets"]["path"] = (shop.workspace_directory / "absent.csv").as_uri()
    shop.write()
    completed = shop.run_cli_command("run", "spec.yaml", PREFECT_API_URL=api.url)
    assert completed.returncode == 2
    assert completed.stderr.startswith("spec.yaml:")
    flow_run = api.get_latest_flow_run()

    def has_only_the_failed_fetch():
        task_runs = api.list_flow_run_records("task_runs", flow_run)
        states = [(task_run["name"], task_run["state_name"]) for task_run in task_runs]
        return states == [("fetch tickets", "Failed")]

    wait_until(has_only_the_failed_fetch)


def test_an_unreachable_server_is_a_usage_error(shop):
    shop.write()
    api_url = f"http://127.0.0.1:{find_free_port()}/api"
    completed = shop.run_cli_command("run", "spec.yaml", PREFECT_API_URL=api_url)
    assert completed.returncode == 2
    assert "cannot reach the Prefect server" in completed.stderr


@pytest.mark.parametrize(
    ("call", "flow_reference"),
    [
        ("train(spec, tables)", "training:train_flow"),
        ("ablate(spec, tables, model='lightgbm', blocks='topics')", "experiments:ablate_flow"),
        ("tune(spec, 'lightgbm', tables, trials=2)", "experiments:tune_flow"),
    ],
    ids=["train", "ablate", "tune"],
)
def test_recorded_parameters_repeat_a_run_from_a_mapping_and_dataframes(
    shop, api, tmp_path, call, flow_reference
):
    del shop.spec["models"]["trees"]
    shop.write()
    database_path = tmp_path / "hunter2.db"
    with closing(sqlite3.connect(database_path)) as connection:
        shop.tables["tickets"].to_sql("t", connection, index=False)
    environment = {"PREFECT_API_URL": api.url, "SHOP_DATABASE": str(database_path)}
    score = run_script(
        CALL_API_WITH_OBJECTS, f"foldloom.flows.{call}", cwd=shop.workspace_directory, **environment
    )
    flow_run = api.get_latest_flow_run()
    parameters = json.dumps(flow_run["parameters"])
    assert flow_run["name"] == "shop, manual"
    assert "hunter2" not in parameters

    # Another working directory and an empty store: only the parameters connect the two runs.
    repeated_score = run_script(
        REPEAT_FLOW_RUN,
        f"foldloom.flows.{flow_reference}",
        parameters,
        cwd=tmp_path,
        FOLDLOOM_HOME=str(tmp_path / "empty store"),
        **environment,
    )
    assert repeated_score == score


@pytest.fixture
def dataframes(shop):
    """Return the shop's tables with a duplicated index, which must be ignored."""
    shop.write()
    return {name: frame.set_axis([7] * len(frame)) for name, frame in shop.tables.items()}


def test_dataframes_give_the_same_model_as_files_but_no_table_locations(shop, dataframes, tmp_path):
    expected = shop.train().predictions
    result = foldloom.flows.train(shop.spec_yaml_path, tables=dataframes, out=tmp_path / "frames")
    pd.testing.assert_frame_equal(result.predictions, expected)
    assert foldloom.flows.plan(shop.spec_yaml_path, dataframes).computed == []
    with pytest.raises(foldloom.Mistake, match="was a DataFrame in training"):
        result.model.predict(dataframes["test"])


def test_features_accepts_dataframes(shop, dataframes):
    assert len(foldloom.flows.features(shop.spec_yaml_path, dataframes)) == 360


def test_a_forced_preparation_step_is_computed_and_reported_once(shop):
    step_count = len(shop.train().computed)
    reports = []
    result = foldloom.flows.train(
        shop.spec_yaml_path, force="topics", progress=lambda *report: reports.append(report)
    )
    assert result.computed == ["features topics"]
    assert sorted(report[0] for report in reports) == sorted(result.computed + result.cached)
    assert reports[-1][1:] == (step_count, step_count)


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_leaves_no_process_and_resumes(shop, stop_signal):
    shop.spec["models"]["slow"] = {"kind": "extra_trees", "trees": 1_000_000}
    shop.write()
    run = psutil.Popen(
        [CLI_EXECUTABLE, "run", "spec.yaml"],
        cwd=shop.workspace_directory,
        stderr=subprocess.PIPE,
        text=True,
    )
    while "fit trees, fold 3" not in foldloom.flows.plan(shop.spec_yaml_path).cached:
        assert run.poll() is None, run.stderr.read()
        time.sleep(0.3)
    child_processes = run.children(recursive=True)
    run.send_signal(stop_signal)
    assert "Traceback" not in run.communicate(timeout=60)[1]
    assert_processes_exited(child_processes)
    assert not shop.run_output_directory.exists()
    del shop.spec["models"]["slow"]
    assert "fit trees, fold 3" in shop.train().cached
