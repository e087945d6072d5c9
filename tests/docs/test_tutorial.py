"""The commands of docs/tutorial.md, run as they are written."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import yaml
from prefect_api import find_free_port
from prefect_server import ServeProcess, create_client_from_export_line
from support import CLI_EXECUTABLE

PAGE = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text(encoding="utf-8")
COMMANDS = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()


def run_commands(commands, directory, environment):
    """Run `commands` in a shell, and return the last output of each by its first two words."""
    path = f"{Path(CLI_EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}"
    outputs = {}
    for command in commands:
        completed = subprocess.run(
            command,
            shell=True,
            cwd=directory,
            env=os.environ | environment | {"PATH": path},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert completed.returncode == 0, (command, completed.stdout, completed.stderr)
        outputs[" ".join(command.split()[:2])] = completed.stdout
    return outputs


@pytest.mark.integration
def test_tutorial_commands_have_the_results_that_the_page_describes(tmp_path):
    [serve_index] = [index for index, line in enumerate(COMMANDS) if "foldloom serve" in line]
    environment = {"PREFECT_HOME": str(tmp_path / "prefect"), "no_proxy": "127.0.0.1"}
    run_commands(COMMANDS[:serve_index], tmp_path, environment)
    [excerpt] = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    spec = yaml.safe_load((tmp_path / "shop/spec.yaml").read_text())
    assert yaml.safe_load(excerpt).items() <= spec.items()

    arguments = [*shlex.split(COMMANDS[serve_index])[2:], "--port", find_free_port()]
    with ServeProcess(*arguments, cwd=tmp_path, **environment) as serve_process:
        api = create_client_from_export_line(serve_process.read_output())
        environment |= {"PREFECT_API_URL": api.url, "PREFECT_API_AUTH_STRING": api.password}
        outputs = run_commands(COMMANDS[serve_index + 1 :], tmp_path, environment)
        api.wait_for_finished_flow_run(name={"like_": "after scoring"})
        trainings = api.post(
            "flow_runs/filter",
            deployments={"name": {"any_": ["shop-training"]}},
            flow_runs={"start_time": {"is_null_": False}},
            sort="START_TIME_ASC",
        )
        assert [run["state_name"] for run in trainings] == ["Partial", "Promoted"]
        artifacts = api.list_flow_run_records("artifacts", trainings[0])
        assert [artifact["key"] for artifact in artifacts] == ["shop-recomputed"]
        [tuning] = api.post("flow_runs/filter", flows={"name": {"any_": ["foldloom tune"]}})
        assert "fit lightgbm, fold 1, trial 3" in api.wait_for_task_runs(tuning, 3)
        [artifact] = api.list_flow_run_records("artifacts", tuning)
        assert [row["trial"] for row in json.loads(artifact["data"])] == list("123")

    assert "features visits" in outputs["foldloom plan"]
    assert "2 steps to compute" in outputs["foldloom plan"]
    assert "The batch of 2024-10-01 is healthy" in outputs["foldloom monitor"]
    assert "helps" in outputs["foldloom ablate"]
    assert "3 trials" in outputs["foldloom tune"]
    assert "optimistic" in outputs["foldloom tune"]
    assert pd.read_csv(tmp_path / "scores-2024-10-01.csv")["feature_1"].notna().all()
    [november_path] = (tmp_path / "shop/scores").rglob("*.parquet")
    november = pd.read_parquet(november_path, columns=["as_of", "model_version"])
    assert november.drop_duplicates().astype(str).to_numpy().tolist() == [["2024-11-01", "2"]]
