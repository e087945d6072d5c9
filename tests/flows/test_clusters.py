"""Test work pools and Dask against one real Prefect server."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from prefect_api import PrefectApiClient, find_free_port, wait_until
from prefect_server import run_prefect_server
from support import CLI_EXECUTABLE, Workspace

pytestmark = pytest.mark.integration

FAILING_BLOCK = """
import errno, os, signal, time
from pathlib import Path
from foldloom import Block, Matrix
from foldloom.utils.progress import report_progress

class Age(Block):
    def transform(self, rows, state):
        for name in ("kill", "transient"):
            if (marker := Path(__file__).with_name(name)).exists():
                marker.unlink()
                if name == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise OSError(errno.ESTALE, "Stale file handle")
        if (marker := Path(__file__).with_name("slow")).exists():
            marker.unlink()
            for count in range(10):
                report_progress("waiting", count, 10)
                time.sleep(0.5)
        return Matrix.of({"age squared": rows.numbers("age") ** 2}, len(rows))
"""


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with run_prefect_server(tmp_path_factory.mktemp("prefect")) as url:
        yield PrefectApiClient(url)


@contextmanager
def run_in_background(*command, **environment):
    process = psutil.Popen(
        [sys.executable, "-m", *command],
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        yield process
    finally:
        if process.is_running():
            for member in [*process.children(recursive=True), process]:
                member.kill()


@pytest.fixture(scope="module")
def deployed_spec_path(api, tmp_path_factory):
    """Deploy prefect.yaml to a process worker, and return the path of the spec that it runs."""
    directory = tmp_path_factory.mktemp("deployment")
    spec_path = directory / "shop" / "spec.yaml"
    api.post("work_pools/", name="foldloom", type="process")
    shutil.copy(Path(__file__).parents[2] / "deployments/prefect.yaml", directory)
    environment = {
        "PREFECT_API_URL": api.url,
        "FOLDLOOM_SPEC": str(spec_path),
        "PREFECT_WORKER_QUERY_SECONDS": "1",
    }
    with run_in_background("prefect", "worker", "start", "--pool", "foldloom", **environment):
        wait_until(lambda: api.post("work_pools/foldloom/workers/filter"))
        subprocess.run(
            [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"],
            cwd=directory,
            env=os.environ | environment,
            check=True,
            capture_output=True,
        )
        yield spec_path


@pytest.fixture
def deployed_shop(shop, deployed_spec_path):
    return Workspace(deployed_spec_path.parent, shop.spec, shop.tables)


def test_prefect_yaml_trains_scores_and_monitors_on_a_process_worker(deployed_shop, api):
    deployed_shop.write()
    training_run = api.run_deployment_and_wait(api.wait_for_deployment("training"))
    assert training_run["state_name"] == "Promoted"
    assert len(pd.read_parquet(deployed_shop.run_output_directory / "predictions.parquet")) == 120
    for name in ("scoring", "monitoring"):
        deployment_id = api.wait_for_deployment(name)["id"]
        flow_run = api.wait_for_finished_flow_run(deployment_id={"any_": [deployment_id]})
        assert flow_run["state_name"] == "Completed", flow_run["state"]["message"]


def test_a_failing_model_fails_the_deployment_run_without_retries(deployed_shop, api):
    deployed_shop.spec["models"]["lightgbm"]["params"] = {"boosting": "nonsense"}
    deployed_shop.write()
    flow_run = api.run_deployment_and_wait(api.wait_for_deployment("training"))
    assert flow_run["state_name"] == "Failed"
    assert "fit lightgbm, fold" in flow_run["state"]["message"]
    assert "nonsense" in flow_run["state"]["message"]
    task_runs = api.list_flow_run_records("task_runs", flow_run)
    assert {task_run["run_count"] for task_run in task_runs} <= {0, 1}


@pytest.fixture
def local_frames(shop):
    """Return the predictions of a run without Dask, and empty the store again."""
    shop.spec["features"]["age"] = {"kind": "failing_blocks:Age"}
    shop.spec["models"]["mlp"] = {"epochs": 3, "seeds": 2}
    shop.write()
    (shop.workspace_directory / "failing_blocks.py").write_text(FAILING_BLOCK)
    result = shop.train()
    frames = result.oof, result.predictions
    shutil.rmtree(shop.store.root_directory)
    shutil.rmtree(shop.run_output_directory)
    return frames


def assert_same_result(shop, local_frames):
    for name, frame in zip(("oof", "predictions"), local_frames, strict=True):
        pd.testing.assert_frame_equal(
            pd.read_parquet(shop.run_output_directory / f"{name}.parquet"), frame, check_exact=True
        )


def assert_workers_share_a_feature_step(directory, address, api):
    """Assert that both workers compute partitions of one step, whose file equals the local one."""
    random = np.random.default_rng(0)
    stores = pd.DataFrame({"id": range(4000), "day": random.integers(300, size=4000)})
    sales = pd.DataFrame({"day": random.integers(300, size=8000), "x": random.normal(size=8000)})
    block = {"kind": "aggregate", "table": "sales", "columns": "x"}
    spec = {
        "name": "stores",
        "train": "train.csv",
        "key": "id",
        "target": "label",
        "metric": "log_loss",
        "cutoff": "day",
        "tables": {"sales": {"path": "sales.csv", "link": "store", "time": "day"}},
        "features": {"sales": block | {"windows": [f"{count} rows" for count in range(1, 100)]}},
    }
    tables = {
        "train": stores.assign(store=stores["id"] % 100, label=stores["id"] % 3 == 0),
        "sales": sales.assign(store=sales.index % 100),
    }
    workspace = Workspace(directory, spec, tables)
    workspace.train(until="features")
    artifact = workspace.last_step_results["features sales"].artifact
    options = ["--until", "features", "--force", "features sales", "--dask", address]
    completed = workspace.run_cli_command("run", "spec.yaml", *options, PREFECT_API_URL=api.url)
    assert completed.returncode == 0, completed.stderr
    assert workspace.store.read_record(artifact.key).files == artifact.files  # digests of contents
    [record] = api.wait_for_log_records(api.get_latest_flow_run(), "Partitions: ")
    message = record["message"]
    assert len(set(re.findall(r"\d+ on (tcp://[\d.:]+\d)", message))) == 2, message


def test_dask_result_equals_local_result_after_a_worker_is_killed(
    shop, api, local_frames, tmp_path
):
    from distributed import Client

    address = f"tcp://127.0.0.1:{find_free_port()}"
    no_dashboard = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["dask", "worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny"]
    worker += no_dashboard
    scheduler = ["dask", "scheduler", "--host", address, *no_dashboard]
    (shop.workspace_directory / "kill").touch()
    (shop.workspace_directory / "slow").touch()
    with (
        run_in_background(*scheduler),
        run_in_background(*worker) as first,
        run_in_background(*worker) as second,
    ):
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        assert_workers_share_a_feature_step(tmp_path / "stores", address, api)
        completed = subprocess.run(
            [CLI_EXECUTABLE, "run", shop.spec_yaml_path, "--dask", address, "--json"],
            env=os.environ | {"PREFECT_API_URL": api.url},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert completed.returncode == 0, completed.stderr
        assert sorted([first.poll() is None, second.poll() is None]) == [False, True]

        def get_runs_if_fits_completed():
            # The fits ran after the kill, which loses that worker's unsent records
            runs = {
                run["name"]: run
                for run in api.list_flow_run_records("task_runs", api.get_latest_flow_run())
            }
            fits = [
                runs.get(step)
                for step in json.loads(completed.stdout)["computed"]
                if step.startswith(("fit", "calibrate"))
            ]
            return all(fit and fit["state_name"] == "Completed" for fit in fits) and runs

        runs = wait_until(get_runs_if_fits_completed)
    assert re.search(r"^features age: waiting \d+%$", completed.stderr, re.MULTILINE)
    records = api.wait_for_log_records(api.get_latest_flow_run(), "features age: waiting")
    assert records[0]["task_run_id"] == runs["features age"]["id"]
    assert runs["fit mlp, fold 1"]["id"] in {
        edge["id"] for edge in runs["calibrate mlp"]["task_inputs"]["payload"]
    }
    assert_same_result(shop, local_frames)


def test_a_local_dask_cluster_retries_a_transient_error(shop, local_frames):
    (shop.workspace_directory / "transient").touch()
    completed = shop.run_cli_command("run", "spec.yaml", "--dask", "local")
    assert completed.returncode == 0, completed.stderr
    assert not (shop.workspace_directory / "transient").exists()
    assert_same_result(shop, local_frames)
