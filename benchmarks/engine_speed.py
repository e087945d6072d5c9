"""Time the point-in-time engine: beside NumPy, at ten times the size, and on shared entities.

python benchmarks/engine_speed.py [numpy] [scaling] [stores] [--scale 0.1] [--directory DIR]

numpy: count, sum, mean and std of three Complete Journey columns over three windows. Each side
reads the rows and the transactions from Parquet, sorts them, computes the features and writes them
to Parquet as float32. foldloom starts from an empty store, so its time also includes hashing and
validating the inputs and storing each step; it may use every core. NumPy uses one. Neither time
includes starting Python, importing libraries or loading compiled code.

scaling: each statistic on synthetic tables, and on ten times the rows and the events. The tables
are already loaded and sorted. The time includes reading them, the block or label, and the export.

stores: the whole command `foldloom features`, start-up included, from an empty store. It computes
automatic features of 100,000 synthetic rows, each with its own cutoff, that share ten stores of
100,000 events.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from cases import find_journey_directory
from peers.numpy_windows import COLUMNS, WINDOW_DAYS, export_with_numpy

from foldloom.flows import export_features

REPETITIONS = 3
MAX_NUMPY_RATIO = 2
MAX_SCALING_RATIO = 15
MAX_STORES_SECONDS = 20
# The link and the days between cutoffs.
JOURNEY_CASES = {
    "households, weekly": ("household_id", 7),
    "households, daily": ("household_id", 1),
    "stores, daily": ("store_id", 1),
}
WINDOWS = ["30 days", "90 days", "all"]
_AGGREGATE = {"kind": "aggregate", "table": "events", "columns": "amount", "windows": WINDOWS}
_LATE_AGGREGATE = _AGGREGATE | {"table": "late_events"}
SCALING_BLOCKS: dict[str, dict[str, Any]] = {
    "sum, mean, std": _AGGREGATE | {"stats": ["sum", "mean", "std"]},
    "min, max, last": _AGGREGATE | {"stats": ["min", "max", "last"]},
    "median": _AGGREGATE | {"stats": "median"},
    "distinct": _AGGREGATE | {"columns": "product", "stats": "distinct"},
    "mode": _AGGREGATE | {"columns": "brand", "stats": "mode"},
    "trend": _AGGREGATE | {"stats": "trend"},
    "decayed mean": _AGGREGATE | {"stats": "decayed_mean", "half_life": "30 days"},
    "row windows": _AGGREGATE | {"windows": ["10 rows", "1000 rows"]},
    "known_at": _LATE_AGGREGATE | {"stats": ["mean", "max"]},
    "known_at, median": _LATE_AGGREGATE | {"stats": "median", "windows": ["1000 rows", "all"]},
    "roll_up": _AGGREGATE | {"table": "items", "stats": "sum", "roll_up": ["mean", "max"]},
    "pivot": {"kind": "pivot", "table": "events", "column": "channel", "values": "amount"},
    "ranked": {"kind": "ranked", "table": "events", "column": "channel", "by": "amount"},
    "history": {"kind": "history", "table": "events", "levels": "channel", "bins": "30 days"},
}
SCALING_LABEL = {"table": "events", "stat": "sum", "value": "amount"}
LEVEL_COUNTS = {"channel": 5, "brand": 200, "product": 5000}
STORE_CASES = {
    "3 measures": [],
    "3 measures, 5 levels": ["channel"],
    "3 measures, 5, 200 and 5,000 levels": list(LEVEL_COUNTS),
}
START = np.datetime64("2023-01-01", "s")
DAY_SECONDS = 86_400


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_export(spec: dict[str, Any], directory: Path, cached_store: Path | None = None) -> float:
    """Return the seconds of exporting `spec`, from an empty store or a copy of `cached_store`."""
    with tempfile.TemporaryDirectory(dir=directory) as store:
        if cached_store:
            shutil.copytree(cached_store, store, copy_function=os.link, dirs_exist_ok=True)
        os.environ["FOLDLOOM_HOME"] = store
        output_path = directory / "features.parquet"
        return measure_seconds(lambda: export_features(spec, output_path, data=directory))


def format_verdict(value: float, limit: float) -> str:
    return f"(at most {limit}: {'met' if value <= limit else 'MISSED'})"


def build_journey_spec(link: str, transactions: Path) -> dict[str, Any]:
    table = {
        "path": str(transactions),
        "columns": [link, "transaction_timestamp", *COLUMNS],
        "link": link,
        "time": "transaction_timestamp",
    }
    block = {
        "table": "transactions",
        "rows": [],
        "columns": COLUMNS,
        "stats": ["count", "sum", "mean", "std"],
        "windows": list(WINDOW_DAYS),
    }
    return {
        "name": "engine speed",
        "train": "journey rows.parquet",
        "key": [link, "cutoff"],
        "target": "label",
        "metric": "roc_auc",
        "cutoff": "cutoff",
        "tables": {"transactions": table},
        "features": {"aggregate": block},
    }


def assert_equal_values(actual_path: Path, expected_path: Path, transactions: Path) -> None:
    """Compare within float32's precision, plus the rounding error of NumPy's prefix sums."""
    actual, expected = pq.read_table(actual_path), pq.read_table(expected_path)
    assert sorted(actual.column_names) == sorted(expected.column_names)
    for column, values in pd.read_parquet(transactions, columns=COLUMNS).astype(float).items():
        for name in (name for name in expected.column_names if f"({column})" in name):
            power = 2 if ".std(" in name else 1
            np.testing.assert_allclose(
                actual[name].to_numpy().astype(float) ** power,
                expected[name].to_numpy().astype(float) ** power,
                rtol=1e-6,
                atol=1e-14 * (values.abs() ** power).sum(),
                err_msg=name,
            )


def compare_with_numpy(directory: Path, scale: float) -> None:
    transactions = find_journey_directory() / "transactions.parquet"
    rows_path, numpy_path = directory / "journey rows.parquet", directory / "numpy.parquet"
    for case, (link, step_days) in JOURNEY_CASES.items():
        entities = np.unique(pq.read_table(transactions, columns=[link])[link])
        cutoffs = pd.date_range("2017-04-01", "2018-01-01", freq=f"{step_days}D")
        entities = entities[: round(len(entities) * scale)]
        rows = pd.MultiIndex.from_product([entities, cutoffs]).to_frame(False, [link, "cutoff"])
        rows.assign(label=np.arange(len(rows)) % 2).to_parquet(rows_path)
        spec = build_journey_spec(link, transactions)
        run_numpy = partial(export_with_numpy, rows_path, transactions, link, numpy_path)
        timings = [
            (time_export(spec, directory), measure_seconds(run_numpy))
            for _ in range(1 + REPETITIONS)
        ]
        seconds, numpy_seconds = np.median(timings[1:], axis=0)
        assert_equal_values(directory / "features.parquet", numpy_path, transactions)
        ratio = seconds / numpy_seconds
        print(
            f"{case}, {len(rows):,} rows: foldloom {seconds:.2f} s, NumPy {numpy_seconds:.2f} s, "
            f"equal values; ratio {ratio:.2f} {format_verdict(ratio, MAX_NUMPY_RATIO)}"
        )


def generate_tables(parent: Path, row_count: int, event_count: int, store_count: int) -> Path:
    """Write two years of synthetic events below `parent` unless they exist. Return where."""
    directory = parent / f"{row_count} rows, {event_count} events, {store_count} stores"
    if (directory / "rows.parquet").exists():
        return directory
    directory.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    baskets = np.arange(event_count) // 5
    basket_stores = random.integers(store_count, size=baskets[-1] + 1)
    times = START + np.sort(random.integers(730 * DAY_SECONDS, size=event_count))
    events = {
        "store": basket_stores[baskets],
        "basket": baskets,
        "time": times,
        "known": times + random.exponential(3 * DAY_SECONDS, event_count).astype(int),
        "amount": random.lognormal(3, 1, event_count).round(2),
        "quantity": random.poisson(2, event_count),
        "discount": random.random(event_count).round(3),
    }
    for name, level_count in LEVEL_COUNTS.items():
        levels = pa.array([f"{name} {level}" for level in range(level_count)])
        events[name] = levels.take((random.random(event_count) ** 2 * level_count).astype(int))
    pq.write_table(pa.table(events), directory / "events.parquet")
    basket_table = pa.table({"basket": np.arange(len(basket_stores)), "store": basket_stores})
    pq.write_table(basket_table, directory / "baskets.parquet")
    stores = random.integers(store_count, size=row_count)
    rows = {
        "id": np.arange(row_count),
        "store": stores,
        "cutoff": START + random.integers(100 * DAY_SECONDS, 690 * DAY_SECONDS, row_count),
        "label": (random.random(row_count) < 0.2 + 0.2 * (stores % 2)).astype(int),
    }
    pq.write_table(pa.table(rows), directory / "rows.parquet")
    return directory


def build_synthetic_spec(tables: dict[str, Any], **settings: Any) -> dict[str, Any]:
    return {
        "name": "engine speed",
        "train": "rows.parquet",
        "key": "id",
        "target": "label",
        "metric": "roc_auc",
        "cutoff": "cutoff",
        "tables": tables,
    } | settings


def time_statistics(directory: Path) -> dict[str, float]:
    """Return the seconds of each of `SCALING_BLOCKS`, and of labels, on the loaded tables."""
    events = {"path": "events.parquet", "link": "store", "time": "time"}
    tables = {
        "events": events,
        "late_events": events | {"known_at": "known"},
        "baskets": {"path": "baskets.parquet", "link": "store", "static": True},
        "items": events | {"parent": "baskets", "link": "basket"},
    }
    base_spec = build_synthetic_spec(tables, features={"columns": {"columns": "store"}})
    specs = {
        name: base_spec | {"features": {"block": block}} for name, block in SCALING_BLOCKS.items()
    }
    specs["labels"] = base_spec | {
        "label": SCALING_LABEL,
        "horizon": "30 days",
        "target": "spending",
        "metric": "rmse",
    }
    with tempfile.TemporaryDirectory(dir=directory) as store:
        os.environ["FOLDLOOM_HOME"] = store
        export_features(base_spec, directory / "features.parquet", data=directory)
        return {
            name: min(time_export(spec, directory, Path(store)) for _ in range(2))
            for name, spec in specs.items()
        }


def measure_scaling(directory: Path, scale: float) -> None:
    row_count, event_count = round(30_000 * scale), round(300_000 * scale)
    print(f"{row_count:,} rows and {event_count:,} events, then ten times both")
    for store_counts in ((row_count // 10, row_count), (10, 10)):
        print("  {:,} entities, then {:,}".format(*store_counts))
        small, large = (
            time_statistics(generate_tables(directory, row_count * size, event_count * size, count))
            for size, count in zip((1, 10), store_counts, strict=True)
        )
        for name, seconds in small.items():
            ratio = large[name] / seconds
            print(
                f"    {name}: {seconds:.2f} s, {large[name]:.2f} s; "
                f"ratio {ratio:.1f} {format_verdict(ratio, MAX_SCALING_RATIO)}"
            )


def measure_shared_stores(directory: Path, scale: float) -> None:
    directory = generate_tables(directory, round(100_000 * scale), round(1_000_000 * scale), 10)
    spec_path, output_path = directory / "spec.yaml", directory / "features.parquet"
    command = [Path(sys.executable).with_name("foldloom"), "features", spec_path]
    for case, categories in STORE_CASES.items():
        columns = ["store", "time", "amount", "quantity", "discount", *categories]
        events = {"path": "events.parquet", "columns": columns, "link": "store", "time": "time"}
        spec = build_synthetic_spec({"events": events})
        spec_path.write_text(yaml.safe_dump(spec), encoding="utf-8")
        with tempfile.TemporaryDirectory(dir=directory) as store:
            os.environ["FOLDLOOM_HOME"] = store
            seconds = measure_seconds(
                lambda: subprocess.run(
                    [*command, "--out", output_path], check=True, stdout=subprocess.DEVNULL
                )
            )
        output = pq.read_metadata(output_path)
        print(
            f"ten stores, {case}: {output.num_rows:,} x {output.num_columns} in {seconds:.1f} s "
            f"{format_verdict(seconds, MAX_STORES_SECONDS)}"
        )


def main() -> None:
    parts = {
        "numpy": compare_with_numpy,
        "scaling": measure_scaling,
        "stores": measure_shared_stores,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes")
    parser.add_argument("--directory", type=Path, help="keeps the synthetic tables for reuse")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (arguments.directory or Path(temporary_directory)).resolve()
        directory.mkdir(parents=True, exist_ok=True)
        for name in arguments.parts or parts:
            parts[name](directory, arguments.scale)


if __name__ == "__main__":
    main()
