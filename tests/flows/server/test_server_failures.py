"""A failure of the ephemeral server logs one warning and does not affect the result."""

import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from prefect_api import find_free_port

import foldloom
from foldloom.flows.server.handle import ServerError, ServerHandle

pytestmark = pytest.mark.integration

SIGNAL_SERVER_DURING_TRAINING = """
import signal, sys, psutil
import foldloom
from foldloom.flows.server import ephemeral

def signal_server(step, *counts):
    if step == "fit lightgbm, fold 1":
        ephemeral.HEALTH_TIMEOUT_SECONDS = 1
        for child in psutil.Process().children():
            if "foldloom.flows.server.server_process" in child.cmdline():
                child.send_signal(getattr(signal, sys.argv[1]))

try:
    print(foldloom.flows.train("spec.yaml", release=True, progress=signal_server).notes[-1])
except foldloom.StepFailed as error:
    print(error)
"""


def train_and_signal_server(shop, signal_name, **environment):
    shop.write()
    command = [sys.executable, "-c", SIGNAL_SERVER_DURING_TRAINING, signal_name]
    return subprocess.run(
        command,
        cwd=shop.workspace_directory,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=200,
        check=True,
    )


def assert_published_once(shop):
    assert len(pd.read_parquet(shop.run_output_directory / "predictions.parquet")) == 120
    assert len(foldloom.flows.runs(shop.spec_yaml_path)) == 1


@pytest.mark.parametrize(
    ("signal_name", "expected_cause"),
    [("SIGKILL", "killed by signal 9"), ("SIGSTOP", "did not answer within")],
)
def test_a_run_completes_after_its_server_fails(shop, signal_name, expected_cause):
    closed_proxy = f"http://127.0.0.1:{find_free_port()}"
    completed = train_and_signal_server(shop, signal_name, http_proxy=closed_proxy)
    [warning] = completed.stderr.splitlines()
    assert expected_cause in warning
    assert completed.stdout.startswith("Version 1 is now the current one")
    assert_published_once(shop)


def test_a_failing_step_is_reported_although_the_server_has_died(shop):
    shop.spec["models"]["failing"] = {"kind": "failing_models:Failing"}
    shop.write()
    (shop.workspace_directory / "failing_models.py").write_text(
        "from foldloom import Model\n"
        "class Failing(Model):\n"
        "    def fit(self, *arguments):\n"
        "        raise ValueError('singular matrix')\n"
    )
    completed = train_and_signal_server(shop, "SIGKILL")
    assert "failed: ValueError: singular matrix" in completed.stdout
    assert "Traceback" not in completed.stderr


@pytest.fixture(params=["size=64k", "ro"])
def unwritable_home(request, tmp_path):
    home = tmp_path / "prefect"
    home.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", request.param, "tmpfs", home]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a file system needs root")
    if request.param != "ro":
        (home / "filler").write_bytes(bytes(shutil.disk_usage(home).free))
    yield str(home)
    subprocess.run(["umount", "--lazy", home], check=True)


def test_a_full_or_read_only_prefect_home_logs_one_warning_in_run(shop, unwritable_home):
    shop.write()
    completed = shop.run_cli_command(
        "run", "spec.yaml", "--release", "--json", PREFECT_HOME=unwritable_home
    )
    assert completed.returncode == 0, completed.stderr
    [warning] = [line for line in completed.stderr.splitlines() if "Prefect" in line]
    assert unwritable_home in warning
    assert "Traceback" not in completed.stderr
    assert json.loads(completed.stdout)["computed"]
    assert (shop.workspace_directory / "versions" / "shop" / "1").is_dir()
    assert_published_once(shop)


def test_serve_rejects_a_full_or_read_only_prefect_home(shop, unwritable_home):
    shop.write()
    completed = shop.run_cli_command(
        "serve", "spec.yaml", "--port", find_free_port(), PREFECT_HOME=unwritable_home
    )
    [message] = completed.stderr.splitlines()
    assert completed.returncode == 2
    assert unwritable_home in message


def test_waiting_for_a_server_has_a_timeout():
    handle = ServerHandle("user:password", {})
    with pytest.raises(ServerError, match=r"not ready after 0\.01 s"):
        handle.wait_until_ready(0.01)
    assert handle.wait_for_exit(30)
