"""Time loading and the sparse features of the Datathon recipe on synthetic data, then training.

python benchmarks/datathon_scale.py [--share 0.1] [--directory DIRECTORY] [--no-training]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from memory import PeakMemory

from foldloom.engine.scheduler import run_steps_locally
from foldloom.pipeline.run_options import RunOptions
from foldloom.pipeline.training_run import TrainingRun
from foldloom.project.project import ResolvedProject
from foldloom.spec.document import read_spec_document

RECIPE = Path(__file__).parents[1] / "data/datathon"
TARGET = "target at a share of 1 on 2 cores: 120 s, 6 GB"
ROUND_COUNT = 20


def generate_data(directory: Path, share: float) -> Path:
    """Return a subdirectory of `directory` with the data, which is generated unless it exists."""
    data_directory = directory.absolute() / f"datathon-{share:g}"
    if not data_directory.exists():
        partial_directory = data_directory.with_name(f"{data_directory.name}.partial")
        command = [sys.executable, RECIPE / "synthetic.py", partial_directory]
        subprocess.run([*command, "--share", str(share)], check=True)
        partial_directory.rename(data_directory)
    return data_directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the real number of patients")
    parser.add_argument("--directory", type=Path, help="keeps the generated data for later runs")
    parser.add_argument("--no-training", action="store_true", help="stop after the features")
    arguments = parser.parse_args()
    spec = read_spec_document(RECIPE / "spec.yaml").data
    spec["models"]["xgboost"]["rounds"] = ROUND_COUNT
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.directory or Path(temporary_directory)
        data_directory = generate_data(directory, arguments.share)
        os.environ["FOLDLOOM_HOME"] = f"{temporary_directory}/store"
        start = time.perf_counter()
        run = TrainingRun(ResolvedProject.open(spec, data=data_directory), RunOptions())
        phases = {f"loading and features ({TARGET})": run.preparation_steps}
        if not arguments.no_training:
            phases[f"{ROUND_COUNT} XGBoost rounds and the rest"] = list(run.graph.values())
        for phase, steps in phases.items():
            with PeakMemory() as memory:
                results = run_steps_locally(steps, run.executor)
            seconds = time.perf_counter() - start
            print(f"{phase}: {seconds:.0f} s, {memory.gigabytes:.1f} GB", flush=True)
            start = time.perf_counter()
    for name, result in results.items():
        print(f"{result.metadata.seconds:7.1f} s  {name}: {result.metadata.summary}")


if __name__ == "__main__":
    main()
