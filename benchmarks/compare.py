"""Run foldloom and Featuretools + AutoGluon on each case, one after the other.

python benchmarks/compare.py --data DIR --work DIR --peer-python PYTHON

Both sides get the same files and the same minimal spec, and each is timed as a whole process.
Results are kept in the work directory, so a comparison can be made in parts.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from cases import COMPARED_LOADERS, LOADERS, Case
from memory import PeakMemory

PEER_SCRIPT = Path(__file__).with_name("peers") / "autogluon_run.py"
CONTENDERS = ["autogluon-medium", "autogluon-best", "foldloom-standard", "foldloom-fast"]
MINIMAL_SPEC_KEYS = ["name", "key", "target", "metric", "cutoff", "horizon", "tables"]
# Telstra's signal is in the order of a file's rows, which neither tool finds by itself.
CASES_WITH_RECIPE_FEATURES = {"telstra"}


def write_case_files(case: Case, directory: Path) -> dict[str, Any]:
    """Write the files and the minimal spec of `case` to `directory`, and return the spec."""
    directory.mkdir(parents=True, exist_ok=True)
    recipe = case.read_spec()
    keys = (
        [*MINIMAL_SPEC_KEYS, "features"]
        if recipe["name"] in CASES_WITH_RECIPE_FEATURES
        else MINIMAL_SPEC_KEYS
    )
    spec = {key: recipe[key] for key in keys if key in recipe}
    for name, table in spec.get("tables", {}).items():
        table["path"] = f"{name}.parquet" if name in case.tables else table["path"]
        if name not in case.tables:
            shutil.copy(case.directory / table["path"], directory)
    for name, rows in case.tables.items():
        rows.to_parquet(directory / f"{name}.parquet", index=False)
    spec |= {"train": "train.parquet", "test": "test.parquet"}
    (directory / "spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False), encoding="utf-8")
    return spec


def measure_command(command: list[Any], log: Path) -> dict[str, float]:
    """Return the seconds and peak memory of `command`, with a new store and Prefect database."""
    environment = {
        name: str(log.with_name(name.lower())) for name in ("FOLDLOOM_HOME", "PREFECT_HOME")
    }
    with log.open("w") as output, PeakMemory(children_only=True) as memory:
        start = time.perf_counter()
        subprocess.run(
            command, check=True, stdout=output, stderr=output, env=os.environ | environment
        )
        return {"seconds": time.perf_counter() - start, "gigabytes": memory.gigabytes}


def run_contender(contender: str, case: Case, directory: Path, peer_python: str) -> None:
    metric = write_case_files(case, directory)["metric"]
    tool, preset = contender.split("-")
    output_directory = directory / contender
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir()
    start = (
        [peer_python, PEER_SCRIPT, "run"]
        if tool == "autogluon"
        else [Path(sys.executable).with_name("foldloom"), "run"]
    )
    cost = measure_command(
        [*start, directory / "spec.yaml", "--preset", preset, "--out", output_directory],
        output_directory / "log",
    )
    score = case.score(metric, pd.read_parquet(output_directory / "predictions.parquet"))
    record = {
        "case": directory.name,
        "metric": metric,
        "contender": contender,
        "score": score,
    } | cost
    (output_directory / "result.json").write_text(json.dumps(record))


def print_differences(case: Case, directory: Path) -> None:
    predictions_by_contender = {
        file.parent.name: pd.read_parquet(file.with_name("predictions.parquet"))
        for file in sorted(directory.glob("*/result.json"))
    }
    if "foldloom-standard" not in predictions_by_contender:
        return
    metric = case.read_spec()["metric"]
    for peer in predictions_by_contender:
        if peer.startswith("autogluon"):
            predictions = predictions_by_contender["foldloom-standard"]
            low, high = case.compute_difference_interval(
                metric, predictions, predictions_by_contender[peer]
            )
            print(f"{directory.name}: standard minus {peer}, 95% interval {low:g} to {high:g}")


def main() -> None:
    compared = list(COMPARED_LOADERS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds one directory per data set")
    parser.add_argument("--work", type=Path, required=True, help="for files, models and results")
    parser.add_argument("--peer-python", help="of an environment with peers/requirements.txt")
    parser.add_argument("--cases", nargs="*", default=compared, choices=compared)
    parser.add_argument("--contenders", nargs="*", default=CONTENDERS)
    arguments = parser.parse_args()
    work_directory = arguments.work.resolve()
    for name in arguments.cases:
        case = LOADERS[name](arguments.data)
        for contender in arguments.contenders:
            run_contender(contender, case, work_directory / name, arguments.peer_python)
        print_differences(case, work_directory / name)
    records = [
        json.loads(file.read_text()) for file in sorted(work_directory.glob("*/*/result.json"))
    ]
    results = pd.DataFrame(records).round({"score": 5, "seconds": 1, "gigabytes": 1})
    results.to_csv(work_directory / "results.csv", index=False)
    print(results.to_string(index=False))


if __name__ == "__main__":
    main()
