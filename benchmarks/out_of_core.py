"""Measure the peak memory of a table that is larger than the memory budget, on synthetic events.

python benchmarks/out_of_core.py [--events 70000000] [--directory DIRECTORY] [--format csv]

Each command starts from an empty store, with automatic features. The peak is the sum of the
resident memory of the command and of all its child processes.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import yaml
from memory import PeakMemory

PEAK_TARGET_FACTOR = 1.25  # of the budget
EVENTS_PER_USER = 700
BATCH_ROWS = 1_000_000
START = np.datetime64("2024-01-01", "s")
SPAN_SECONDS = 365 * 86_400
CATEGORIES = pa.array(["books", "food", "games", "garden", "music", "shoes", "tools", "toys"])
COMMANDS = {
    "features": ["features", "spec.yaml", "--out", "features.parquet"],
    "run": ["run", "spec.yaml", "--preset", "fast"],
}


def generate_events(batch: int, row_count: int, user_count: int) -> pa.Table:
    """Return events in no order, so that loading has to sort all of them."""
    random = np.random.default_rng(batch)
    return pa.table(
        {
            "user_id": random.integers(user_count, size=row_count),
            "at": START + random.integers(SPAN_SECONDS, size=row_count),
            "category": CATEGORIES.take(random.integers(len(CATEGORIES), size=row_count)),
            "amount": random.lognormal(3, 1, row_count).round(2),
            "quantity": random.integers(1, 9, row_count),
        }
    )


def write_dataset(directory: Path, event_count: int, suffix: str, file_count: int) -> None:
    """Write the tables and then the spec to `directory`, unless the spec is there."""
    if (directory / "spec.yaml").exists():
        return
    (directory / "events").mkdir(parents=True, exist_ok=True)
    user_count = max(event_count // EVENTS_PER_USER, 100)
    open_writer = pq.ParquetWriter if suffix == "parquet" else pyarrow.csv.CSVWriter
    schema = generate_events(0, 1, 1).schema
    bounds = np.linspace(0, event_count, file_count + 1).astype(int)
    for index in range(file_count):
        with open_writer(directory / "events" / f"{index:03}.{suffix}", schema) as writer:
            for start in range(bounds[index], bounds[index + 1], BATCH_ROWS):
                row_count = min(BATCH_ROWS, bounds[index + 1] - start)
                writer.write_table(generate_events(start, row_count, user_count))
    random = np.random.default_rng(0)
    rows = {
        "user_id": np.arange(user_count),
        "cutoff": np.full(user_count, START + SPAN_SECONDS - 30 * 86_400),
        "label": random.integers(2, size=user_count),
    }
    pq.write_table(pa.table(rows), directory / "train.parquet")
    spec = {
        "name": "out of core",
        "train": "train.parquet",
        "key": "user_id",
        "cutoff": "cutoff",
        "target": "label",
        "metric": "roc_auc",
        "tables": {"events": {"path": f"events/*.{suffix}", "link": "user_id", "time": "at"}},
    }
    (directory / "spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))


def measure_command(arguments: list[str], directory: Path, budget: float) -> tuple[float, float]:
    """Return the seconds and the peak gigabytes of `foldloom` with `arguments`."""
    environment = os.environ | {
        "FOLDLOOM_MEMORY_GB": str(budget),
        "FOLDLOOM_HOME": str(directory / "store"),
        "PREFECT_HOME": str(directory / "prefect"),
    }
    command = [Path(sys.executable).with_name("foldloom"), *arguments]
    start = time.perf_counter()
    try:
        with PeakMemory(children_only=True) as memory:
            subprocess.run(command, cwd=directory, env=environment, check=True, stdout=sys.stderr)
        return time.perf_counter() - start, memory.gigabytes
    finally:
        shutil.rmtree(directory / "store", ignore_errors=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=70_000_000)
    parser.add_argument("--budget", type=float, default=2, help="in gigabytes")
    parser.add_argument("--format", choices=["parquet", "csv"], action="append")
    parser.add_argument("--files", type=int, default=1, help="the number of files of events")
    parser.add_argument("--command", choices=list(COMMANDS), action="append")
    parser.add_argument("--directory", type=Path, help="keeps the data for the next call")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        root_directory = (options.directory or Path(temporary_directory)).absolute()
        for suffix in options.format or ["parquet", "csv"]:
            directory = root_directory / f"{options.events}-{suffix}-{options.files}"
            write_dataset(directory, options.events, suffix, options.files)
            for name in options.command or COMMANDS:
                seconds, peak = measure_command(COMMANDS[name], directory, options.budget)
                print(
                    f"{name}, {options.events:,} events in {options.files} {suffix} file(s): "
                    f"{seconds:.0f} s, peak {peak:.2f} GB "
                    f"(target: at most {PEAK_TARGET_FACTOR * options.budget:g} GB)",
                    flush=True,
                )


if __name__ == "__main__":
    main()
