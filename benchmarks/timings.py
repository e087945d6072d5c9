"""Time every command, block and model through the CLI, the Python API and a deployment.

python benchmarks/timings.py [--customers 1000 10000]

A block's or a model's time is that of all its steps, as the run history has it.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from memory import PeakMemory
from pyarrow import csv
from serving import COMMAND, run_deployment, serve_in_background

import foldloom
from foldloom import flows
from foldloom.draft import draft_spec
from foldloom.draft.demo.shop import generate_shop_tables
from foldloom.store.artifact_store import ArtifactStore
from foldloom.store.garbage_collection import collect_garbage
from foldloom.tracking.records import RunHistory
from foldloom.versions.scoring import score_batch

SPEC = Path(__file__).with_name("specs") / "everything.yaml"
INTERFACES = ("CLI", "Python", "deployment")
Cells = dict[str, dict[str, float]]  # by table row and interface


class Timer:
    def __init__(self, directory: Path, customers: int) -> None:
        self.directory = directory
        self.spec = directory / "spec.yaml"
        self.cells: Cells = defaultdict(dict)
        self.tables = tables = generate_shop_tables(customers)
        tables["profiles"] = tables["train"].select(["customer_id", "plan", "age"])
        for name, table in tables.items():
            csv.write_csv(table, directory / f"{name}.csv")
        shutil.copy(SPEC, self.spec)

    def time(self, line: str, interface: str, action: Callable[[], object]) -> None:
        start = time.perf_counter()
        action()
        self.cells[line][interface] = time.perf_counter() - start

    def time_cold_run(self, interface: str, action: Callable[[], object]) -> None:
        shutil.rmtree(self.directory / ".foldloom", ignore_errors=True)
        with PeakMemory() as memory:
            self.time("`run`, cold", interface, action)
        self.cells["`run`, cold: peak GB"][interface] = memory.gigabytes
        self.time("`run`, unchanged", interface, action)
        for step, seconds in RunHistory(self.directory / ".foldloom").read_run(1).computed.items():
            base_name = step.partition(",")[0].replace("find rounds", "fit")
            verb, _, name = base_name.partition(" ")
            line = {"features": f"block `{name}`", "fit": f"model `{name}`"}.get(verb)
            line = line or {"load": "loading tables", "calibrate": "calibration"}.get(
                verb, base_name
            )
            self.cells[line][interface] = self.cells[line].get(interface, 0) + seconds

    def time_cli(self) -> None:
        def make_command(*arguments: object) -> Callable[[], object]:
            line = [COMMAND, *map(str, arguments)]
            return partial(
                subprocess.run, line, cwd=self.directory, check=True, capture_output=True
            )

        predict = ("predict", "out/model", "--rows", "test.csv", "--out", "out/p.parquet")
        self.time(
            "`features`", "CLI", make_command("features", "spec.yaml", "--out", "out/f.parquet")
        )
        self.time_cold_run("CLI", make_command("run", "spec.yaml", "--release"))
        for line, arguments in {
            "`--help`": ("--help",),
            "`init`": ("init", ".", "--cutoff", "2025-01-01", "--out", "draft.yaml"),
            "`plan`": ("plan", "spec.yaml"),
            "`predict`": predict,
            "`predict --explain`": (*predict, "--explain"),
            "`score`": ("score", "spec.yaml"),
            "`ablate`, 2 blocks": ("ablate", "spec.yaml", "--block", "auto", "--block", "pca"),
            "`tune`, 2 trials": ("tune", "spec.yaml", "xgboost", "--trials", "2"),
            "`runs`": ("runs",),
            "`runs diff`": ("runs", "diff", "1", "last"),
            "`versions`": ("versions", "spec.yaml"),
            "`gc`": ("gc", "spec.yaml"),
        }.items():
            self.time(line, "CLI", make_command(*arguments))

    def time_python_api(self) -> None:
        spec = self.spec
        rows = self.tables["test"]
        shutil.rmtree(self.directory / ".foldloom")
        self.time("`features`", "Python", lambda: flows.features(spec))
        self.time_cold_run("Python", lambda: flows.train(spec))
        model = foldloom.load_model(self.directory / "out/model")
        tables = {name: self.tables[name] for name in model.manifest.tables}
        for line, action in {
            "`init`": lambda: draft_spec(self.directory, cutoff="2025-01-01"),
            "`plan`": lambda: flows.plan(spec),
            "`predict`": lambda: model.predict(rows, tables),
            "`predict --explain`": lambda: model.predict(rows, tables, explain=True),
            "`score`": lambda: score_batch(str(spec)),
            "`ablate`, 2 blocks": lambda: flows.ablate(spec, blocks=["auto", "pca"]),
            "`tune`, 2 trials": lambda: flows.tune(spec, "xgboost", trials=2),
            "`runs`": lambda: flows.runs(spec),
            "`runs diff`": lambda: flows.diff_runs(1, "last", spec),
            "`gc`": lambda: collect_garbage(ArtifactStore(self.directory / ".foldloom")),
        }.items():
            self.time(line, "Python", action)

    def time_deployment(self) -> None:
        with serve_in_background(self.spec):
            self.time_cold_run(
                "deployment", lambda: run_deployment("foldloom train/everything-training")
            )
            self.time(
                "`score`", "deployment", lambda: run_deployment("foldloom score/everything-scoring")
            )


def print_table(sizes: dict[int, Cells]) -> None:
    titles = [f"{interface}, {customers:,}" for customers in sizes for interface in INTERFACES]
    print("| | " + " | ".join(titles) + " |\n" + "|---" * (len(titles) + 1) + "|")
    for line in sorted(next(iter(sizes.values()))):
        values = [
            cells[line].get(interface) for cells in sizes.values() for interface in INTERFACES
        ]
        formatted = [
            "" if value is None else f"{value:.{2 if value < 1 else 1}f}" for value in values
        ]
        print(f"| {line} | " + " | ".join(formatted) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--customers", type=int, nargs="+", default=[1000, 10_000])
    os.environ.pop("FOLDLOOM_HOME", None)
    sizes = {}
    for customers in parser.parse_args().customers:
        with tempfile.TemporaryDirectory() as directory:
            timer = Timer(Path(directory), customers)
            timer.time_cli()
            timer.time_python_api()
            timer.time_deployment()
            sizes[customers] = timer.cells
    print_table(sizes)


if __name__ == "__main__":
    main()
