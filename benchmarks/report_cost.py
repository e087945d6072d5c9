"""The time and size of the report, on synthetic data with 14,000 sparse features.

python benchmarks/report_cost.py
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from foldloom.flows import train
from foldloom.pipeline.graphs.training import BUILD_REPORT, PROFILE_DATA, SCORE_LEAKAGE
from foldloom.tracking.records import RunHistory

ROW_COUNT = 20_000
EVENT_COUNT = 2_000_000
CODE_COUNT = 14_000


def main() -> None:
    random = np.random.default_rng(0)
    events = pd.DataFrame(
        {
            "id": random.integers(ROW_COUNT, size=EVENT_COUNT),
            "code": random.integers(CODE_COUNT, size=EVENT_COUNT),
        }
    )
    rows = pd.DataFrame({"id": range(ROW_COUNT)})
    rows["label"] = rows["id"].isin(events.loc[events["code"] < 50, "id"])
    codes = {
        "kind": "pivot",
        "table": "events",
        "column": "code",
        "top": CODE_COUNT,
        "sparse": True,
    }
    spec = {"name": "wide", "key": "id", "target": "label", "metric": "roc_auc"} | {
        "tables": {"events": {"link": "id"}},
        "features": {"codes": codes},
        "models": {"lightgbm": {"rounds": 20}},
    }
    with tempfile.TemporaryDirectory() as store_directory:
        os.environ["FOLDLOOM_HOME"] = store_directory
        result = train(spec, {"train": rows, "events": events}, out=Path(store_directory, "out"))
        computed = RunHistory(Path(store_directory)).read_run(1).computed
        print({step: computed[step] for step in (PROFILE_DATA, SCORE_LEAKAGE, BUILD_REPORT)})
        print(f"{(result.out / 'report.html').stat().st_size / 1e3:.0f} kB")


if __name__ == "__main__":
    main()
