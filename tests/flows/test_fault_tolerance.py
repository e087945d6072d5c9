"""Test runs that are killed, run concurrently, fill the disk or have no network access."""

import json
import os
import shutil
import subprocess
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil
import pytest
from support import CLI_EXECUTABLE, assert_processes_exited, read_output_files

from foldloom.errors import StepFailed
from foldloom.tables.database import connect_duckdb

pytestmark = pytest.mark.integration

LOOPBACK_ONLY_HOOK = """
import os, sys

def reject_other_hosts(event, arguments):
    if not event.startswith(("socket.connect", "socket.sendto", "socket.geta", "socket.gethostby")):
        return
    host = arguments[0] if "get" in event else arguments[1]
    if isinstance(host, tuple) or "get" in event:
        host = host[0] if isinstance(host, tuple) else host
        if host not in ("127.0.0.1", b"127.0.0.1", "localhost", "::1", None):
            with open(os.environ["CONTACTS"], "a") as contacts:
                print(host, file=contacts)
            raise OSError("refused by the test")

sys.addaudithook(reject_other_hosts)
open(os.environ["CONTACTS"], "a").close()
"""


def start_run(shop, *options):
    return psutil.Popen(
        [CLI_EXECUTABLE, "run", "spec.yaml", "--json", *options],
        cwd=shop.workspace_directory,
        stdout=subprocess.PIPE,
        text=True,
    )


def test_rerun_after_sigkill_at_random_times_equals_a_cold_run(shop, request):
    shop.spec["seed"] = 1
    old_predictions = shop.train().predictions
    shutil.move(shop.run_output_directory, shop.workspace_directory / "old result")
    shop.spec["seed"] = 2
    shop.write()
    for _ in range(2):  # the first start of Prefect is slower than the later ones
        shutil.rmtree(shop.store.root_directory)
        started = time.monotonic()
        assert shop.run_cli_command("run", "spec.yaml").returncode == 0
        duration = time.monotonic() - started
    cold_predictions = pd.read_parquet(shop.run_output_directory / "predictions.parquet")
    kill_count = request.config.getoption("--kills")
    for kill_fraction in (
        np.arange(kill_count) + np.random.default_rng(0).random(kill_count)
    ) / kill_count:
        shutil.rmtree(shop.store.root_directory)
        shutil.rmtree(shop.run_output_directory)
        shutil.copytree(shop.workspace_directory / "old result", shop.run_output_directory)
        run = start_run(shop)
        child_processes = []
        with suppress(psutil.NoSuchProcess):
            time.sleep(kill_fraction * duration)
            child_processes = run.children(recursive=True)
            run.kill()
        run.communicate()
        assert_processes_exited(child_processes)
        published = pd.read_parquet(shop.run_output_directory / "predictions.parquet")
        assert published.equals(old_predictions) or published.equals(cold_predictions)
        assert shop.run_cli_command("run", "spec.yaml").returncode == 0
        pd.testing.assert_frame_equal(
            pd.read_parquet(shop.run_output_directory / "predictions.parquet"),
            cold_predictions,
            check_exact=True,
        )


def test_concurrent_runs_compute_each_step_once(shop):
    steps = shop.prepare_training_run().build_plan().computed
    processes = [start_run(shop), start_run(shop)]
    results = [json.loads(process.communicate(timeout=300)[0]) for process in processes]
    assert sorted(results[0]["computed"] + results[1]["computed"]) == sorted(steps)
    assert results[0]["score"] == results[1]["score"]
    assert len(pd.read_parquet(shop.run_output_directory / "predictions.parquet")) == 120


@pytest.fixture
def small_disk(shop):
    shop.workspace_directory.mkdir()
    mount_command = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", shop.workspace_directory]
    if not shutil.which("mount") or subprocess.run(mount_command, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield
    subprocess.run(["umount", "--lazy", shop.workspace_directory], check=True)


@pytest.mark.usefixtures("small_disk")
def test_a_full_disk_raises_step_failed_and_preserves_output_and_cache(shop):
    first = shop.train()
    files_before = read_output_files(shop.run_output_directory)
    shop.spec["models"]["large"] = {"kind": "extra_trees", "trees": 300}
    shop.write()
    (shop.workspace_directory / "filler").write_bytes(
        bytes(shutil.disk_usage(shop.workspace_directory).free - 40_000)
    )
    with pytest.raises(StepFailed, match=r"fit large, fold \d failed: the disk is full"):
        shop.train()
    assert read_output_files(shop.run_output_directory) == files_before
    (shop.workspace_directory / "filler").unlink()
    finished_steps = {step for step in first.computed if step.startswith(("fit", "features"))}
    assert finished_steps
    assert finished_steps <= set(shop.train().cached)


def test_a_run_connects_only_to_loopback(shop, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LOOPBACK_ONLY_HOOK)
    shop.write()
    telemetry_variables = [
        name
        for name in os.environ
        if name == "DO_NOT_TRACK" or (name.startswith("PREFECT_") and name != "PREFECT_HOME")
    ]
    environment = {
        name: value for name, value in os.environ.items() if name not in telemetry_variables
    }
    environment |= {"PYTHONPATH": str(tmp_path), "CONTACTS": str(tmp_path / "contacts")}
    subprocess.run(
        [CLI_EXECUTABLE, "run", shop.spec_yaml_path, "--release"],
        env=environment,
        check=True,
        capture_output=True,
    )
    assert (tmp_path / "contacts").read_text() == ""


def test_duckdb_has_no_external_access():
    names = ("autoinstall_known_extensions", "enable_external_access")
    settings = "SELECT current_setting(?), current_setting(?)"
    assert connect_duckdb().execute(settings, names).fetchall() == [(False, False)]
