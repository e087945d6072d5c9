"""Time features of the Complete Journey beside Featuretools and FastDFS, and compare the values.

python benchmarks/feature_speed.py --featuretools-python ENV/bin/python \\
    --fastdfs-python OTHER_ENV/bin/python [--cases fixed fastdfs per-row]

fixed: about 400 features at three fixed cutoffs, beside Featuretools.
per-row: the same at one cutoff for each household. Featuretools takes minutes, so it is no default.
fastdfs: the 16 of those features that FastDFS has, at one cutoff for each household.

Each side starts from the same Parquet files and ends with the matrix in a Parquet file. No time
includes starting Python, importing libraries or loading compiled code. foldloom's is the median of
five runs from an empty store, after a warm-up. Each peer runs in its own environment:
pip install featuretools==1.31.0 'pandas<3' 'setuptools<80' pyarrow
pip install fastdfs==1.2 'setuptools<80'
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from cases import find_journey_directory

from foldloom.flows import export_features

COLUMNS = ["quantity", "sales_value", "retail_disc"]
WINDOWS = ["30 days", "90 days", "all"]
REPETITIONS = 5


class Case(NamedTuple):
    cutoffs: str
    peer: str
    min_speedup: int | None


CASES = {
    "fixed": Case("fixed cutoffs", "Featuretools", 15),
    "per-row": Case("per-row cutoffs", "Featuretools", None),
    "fastdfs": Case("per-row cutoffs", "FastDFS", 5),
}


def make_cutoff_cases(households: np.ndarray) -> dict[str, pd.DataFrame]:
    fixed = pd.MultiIndex.from_product(
        [households, pd.to_datetime(["2017-08-01", "2017-10-01", "2017-12-01"])]
    )
    days = np.random.default_rng(0).integers(270, size=len(households))
    per_row = {
        "household_id": households,
        "cutoff": pd.Timestamp("2017-04-01") + pd.to_timedelta(days, "D"),
    }
    return {
        "fixed cutoffs": fixed.to_frame(False, ["household_id", "cutoff"]),
        "per-row cutoffs": pd.DataFrame(per_row),
    }


def build_spec(rows: Path) -> dict[str, Any]:
    common_settings = {"table": "transactions", "windows": WINDOWS}
    return {
        "name": "feature speed",
        "train": str(rows),
        "key": ["household_id", "cutoff"],
        "target": "label",
        "metric": "roc_auc",
        "cutoff": "cutoff",
        "tables": {
            "products": {"path": "products.parquet", "columns": ["product_id", "department"]},
            "transactions": {
                "path": "transactions.parquet",
                "columns": ["household_id", "product_id", "transaction_timestamp", *COLUMNS],
                "link": "household_id",
                "lookup": {"products": "product_id"},
                "time": "transaction_timestamp",
            },
        },
        "features": {
            "aggregate": {
                **common_settings,
                "columns": COLUMNS,
                "stats": ["sum", "mean", "max", "min", "std"],
            },
            "pivot": {**common_settings, "column": "department", "values": COLUMNS},
        },
    }


def remove_windows_and_pivots(spec: dict[str, Any]) -> None:
    """Leave in `spec` only the features that FastDFS has, and the columns that they need."""
    transactions = spec["tables"]["transactions"]
    del spec["tables"]["products"], transactions["lookup"]
    transactions["columns"].remove("product_id")
    del spec["features"]["pivot"], spec["features"]["aggregate"]["windows"]


def time_foldloom(spec: dict[str, Any], output_path: Path) -> float:
    with tempfile.TemporaryDirectory(dir=output_path.parent) as store:
        os.environ["FOLDLOOM_HOME"] = store
        start = time.perf_counter()
        export_features(spec, output_path, data=find_journey_directory())
        return time.perf_counter() - start


def assert_equal_values(features: pd.DataFrame, peer_features: pd.DataFrame) -> None:
    for name, values in features.items():
        expected = peer_features[name].astype(float)
        if ".sum(" in name:  # FastDFS gives null for the sum of no events
            expected = expected.fillna(0)
        np.testing.assert_allclose(
            values.astype(float), expected, rtol=1e-6, atol=1e-6, err_msg=name
        )
    assert not peer_features.drop(columns=features.columns).any(axis=None), (
        "the peer has more features"
    )


def run_case(case: Case, rows: pd.DataFrame, peer_python: str | None, directory: Path) -> None:
    rows_path, features_path, peer_path = (
        directory / f"{name}.parquet" for name in ("rows", "features", "peer")
    )
    rows.assign(label=np.arange(len(rows)) % 2).to_parquet(rows_path)
    spec = build_spec(rows_path)
    if case.peer == "FastDFS":
        remove_windows_and_pivots(spec)
    timings = [time_foldloom(spec, features_path) for _ in range(1 + REPETITIONS)]
    seconds = float(np.median(timings[1:]))
    features = pd.read_parquet(features_path).drop(columns=[*rows.columns, "label"])
    print(f"{case.cutoffs}: {len(features):,} x {features.shape[1]}; foldloom {seconds:.2f} s")
    if not peer_python:
        return
    script = Path(__file__).with_name("peers") / f"{case.peer.lower()}_speed.py"
    process = subprocess.run(
        [peer_python, script, find_journey_directory(), rows_path, peer_path],
        env=os.environ | {"TQDM_DISABLE": "1"},
        check=True,
        stdout=subprocess.PIPE,
    )
    assert_equal_values(features, pd.read_parquet(peer_path))
    peer_seconds = float(process.stdout)
    speedup = peer_seconds / seconds
    verdict = ""
    if case.min_speedup:
        outcome = "met" if speedup >= case.min_speedup else "MISSED"
        verdict = f" (at least {case.min_speedup}: {outcome})"
    print(f"  {case.peer} {peer_seconds:.1f} s, equal values; {speedup:.1f} times as long{verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--featuretools-python", help="without it, Featuretools is not run")
    parser.add_argument("--fastdfs-python", help="without it, FastDFS is not run")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["fixed", "fastdfs"])
    parser.add_argument("--scale", type=float, default=1, help="the share of the households")
    parser.add_argument("--directory", type=Path, help="the parent of the temporary files")
    arguments = parser.parse_args()
    pythons = {"Featuretools": arguments.featuretools_python, "FastDFS": arguments.fastdfs_python}
    transactions = find_journey_directory() / "transactions.parquet"
    households = np.unique(pd.read_parquet(transactions, columns=["household_id"]))
    rows_by_cutoffs = make_cutoff_cases(households[: round(len(households) * arguments.scale)])
    if arguments.directory:
        arguments.directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.directory) as directory:
        for case in (CASES[name] for name in arguments.cases):
            rows = rows_by_cutoffs[case.cutoffs]
            run_case(case, rows, pythons[case.peer], Path(directory).resolve())


if __name__ == "__main__":
    main()
