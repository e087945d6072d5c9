"""The mean reported AUC of a preset on synthetic data with nothing to learn. Chance is 0.5.

python benchmarks/noise.py [--seeds 20] [--preset standard]
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from foldloom.pipeline.run_options import RunOptions
from foldloom.pipeline.training_run import TrainingRun
from foldloom.project.project import ResolvedProject

ROW_COUNT = 200
COLUMN_COUNT = 500
SPEC = {"name": "noise", "key": "id", "target": "label", "metric": "roc_auc"}


def measure_reported_score(seed: int, preset: str) -> float:
    """Train on the noise of `seed`, without Prefect, and return the reported score."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.normal(size=(ROW_COUNT, COLUMN_COUNT))).add_prefix("x")
    rows = rows.assign(id=range(ROW_COUNT), label=random.integers(2, size=ROW_COUNT))
    with tempfile.TemporaryDirectory() as directory:
        os.environ["FOLDLOOM_HOME"] = directory
        project = ResolvedProject.open(SPEC, {"train": rows}, preset=preset)
        return TrainingRun(project, RunOptions(out=Path(directory, "out"))).execute_locally().score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--preset", default="standard")
    arguments = parser.parse_args()
    scores = [measure_reported_score(seed, arguments.preset) for seed in range(arguments.seeds)]
    standard_error = np.std(scores, ddof=1) / len(scores) ** 0.5
    print(*(f"{score:.3f}" for score in scores))
    print(f"mean AUC {np.mean(scores):.4f}, standard error {standard_error:.4f}")


if __name__ == "__main__":
    main()
