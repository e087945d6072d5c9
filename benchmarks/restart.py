"""Seconds from a restart of `foldloom serve`, after `kill -9` during a run, to the next training.

python benchmarks/restart.py
"""

import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml
from serving import COMMAND, serve_in_background, start_run, wait_for_state

DEPLOYMENT = "foldloom train/restart-training"
SPEC = {
    "name": "restart",
    "train": "train.csv",
    "key": "customer_id",
    "target": "churned",
    "metric": "log_loss",
    "folds": {"count": 3},
}


def kill_with_descendants(pid: int) -> None:
    """Kill `pid` and its descendants so that none can react to the exit of another."""
    root = psutil.Process(pid)
    processes = [root, *root.children(recursive=True)]
    for action in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                action(process)


def measure_restart(directory: Path) -> None:
    os.environ["PREFECT_HOME"] = str(directory / "prefect")
    shop = directory / "shop"
    subprocess.run([COMMAND, "demo", shop, "--tables-only"], check=True, capture_output=True)
    spec = shop / "spec.yaml"
    spec.write_text(yaml.safe_dump(SPEC | {"models": {"extra_trees": {"trees": 100_000}}}))
    with serve_in_background(spec) as process:
        killed_run = start_run(DEPLOYMENT)
        assert wait_for_state(killed_run, "RUNNING")["state_type"] == "RUNNING"
        time.sleep(3)
        kill_with_descendants(process.pid)

    spec.write_text(yaml.safe_dump(SPEC | {"models": {"lightgbm": {"rounds": 20}}}))
    start = time.monotonic()
    with serve_in_background(spec):
        print(f"{time.monotonic() - start:.1f} s: serving")
        next_run = start_run(DEPLOYMENT)
        for state_type in ("RUNNING", "COMPLETED"):
            state_name = wait_for_state(next_run, state_type)["state_name"]
            print(f"{time.monotonic() - start:.1f} s: the next training is {state_name}")
        print(f"The killed run is {wait_for_state(killed_run, 'RUNNING')['state_name']}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        measure_restart(Path(temporary_directory))
