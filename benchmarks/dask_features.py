"""Compute one large feature step locally and on two Dask workers, and compare the results.

python benchmarks/dask_features.py [--events 10000000] [--directory DIRECTORY]
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

from foldloom.engine.executor import StepExecutor, StepResult
from foldloom.engine.scheduler import run_steps_locally
from foldloom.engine.step import Step, select_ancestors
from foldloom.engine.worker_pool import shutdown_idle_workers
from foldloom.pipeline.graphs.features import FeatureGraph
from foldloom.project.project import ResolvedProject
from foldloom.tasks.dask_partitions import create_dask_executor
from foldloom.utils.parallel import use_cluster_executor

EVENTS_PER_CUSTOMER = 200
CUTOFFS_PER_CUSTOMER = 4
STEP_NAME = "features sales"
SPEC = {
    "name": "dask-features",
    "train": "train.parquet",
    "key": ["customer", "day"],
    "target": "label",
    "metric": "log_loss",
    "cutoff": "day",
    "tables": {"sales": {"path": "sales.parquet", "link": "customer", "time": "day"}},
    "features": {
        "sales": {
            "kind": "aggregate",
            "table": "sales",
            "columns": ["amount", "quantity"],
            "stats": ["sum", "mean", "std", "max", "median", "distinct"],
            "windows": ["30 days", "180 days", "all"],
        }
    },
}


def generate_data(directory: Path, event_count: int) -> Path:
    """Return a subdirectory of `directory` with synthetic tables, generated unless they exist."""
    directory = directory.absolute() / f"dask-features-{event_count}"
    if (directory / "train.parquet").exists():
        return directory
    directory.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    customer_count = max(event_count // EVENTS_PER_CUSTOMER, 1)
    start = np.datetime64("2023-01-01")
    sales = {
        "customer": random.integers(customer_count, size=event_count),
        "day": start + random.integers(730, size=event_count),
        "amount": random.lognormal(3, 1, event_count),
        "quantity": random.integers(1, 20, event_count),
    }
    pq.write_table(pa.table(sales), directory / "sales.parquet")
    rows = np.arange(customer_count * CUTOFFS_PER_CUSTOMER)
    train = {
        "customer": rows // CUTOFFS_PER_CUSTOMER,
        "day": start + 400 + rows % CUTOFFS_PER_CUSTOMER * 90,
        "label": random.integers(2, size=len(rows)),
    }
    pq.write_table(pa.table(train), directory / "train.parquet")
    return directory


def run_shared_step(
    executor: StepExecutor, step: Step, upstream: list[StepResult]
) -> tuple[StepResult, Counter[str]]:
    """Run `step` on this Dask worker as its Prefect task does, and count each worker's share."""
    cluster = create_dask_executor()
    assert cluster is not None
    with use_cluster_executor(cluster):
        return executor.run(step, upstream), cluster.partition_counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000, help="number of events")
    parser.add_argument("--directory", type=Path, help="keeps the generated data for later runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = generate_data(
            arguments.directory or Path(temporary_directory), arguments.events
        )
        os.environ["FOLDLOOM_HOME"] = f"{temporary_directory}/store"
        project = ResolvedProject.open(SPEC, data=directory)
        graph = FeatureGraph(project).build_export_graph(test=False)
        step = graph[STEP_NAME]

        def create_executor() -> StepExecutor:
            forced_steps = frozenset([STEP_NAME])
            return StepExecutor(project.store, "dask", directory, forced_steps=forced_steps)

        # The first run loads the tables, and compiles or loads the kernels.
        results = run_steps_locally(
            select_ancestors(graph, [STEP_NAME]).values(), create_executor()
        )
        expected = results[STEP_NAME]
        upstream = [results[name] for name in step.upstream_names]
        print(f"{arguments.events:,} synthetic events: {expected.metadata.summary}")
        print("target: both workers take a share, and each result equals the local one")
        comparisons = []

        def print_result(label: str, result: StepResult, counts: Counter[str]) -> None:
            comparisons.append(result.artifact.files == expected.artifact.files)
            shares = " + ".join(str(counts[worker]) for worker in sorted(counts))
            verdict = "identical files" if comparisons[-1] else "DIFFERENT FILES"
            suffix = f", {shares} partitions" if shares else ""
            print(f"{label:<30}{result.metadata.seconds:6.1f} s, {verdict}{suffix}", flush=True)

        for thread_count in (1, 2):
            result = create_executor().run(replace(step, thread_count=thread_count), upstream)
            print_result(f"local, threads: {thread_count}", result, Counter())
        shutdown_idle_workers()
        options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
        with Client(n_workers=2, threads_per_worker=1, memory_limit=0, **options) as client:
            (owner, _), (_, helper_pid) = sorted(client.run(os.getpid).items())

            def submit_step():
                task = (run_shared_step, create_executor(), step, upstream)
                return client.submit(lambda: task[0](*task[1:]), workers=[owner], pure=False)

            print_result("2 Dask workers, with imports", *submit_step().result())
            result, counts = submit_step().result()
            print_result("2 Dask workers", result, counts)
            future = submit_step()
            time.sleep(result.metadata.seconds / 2)
            psutil.Process(helper_pid).kill()
            print_result("one of them killed halfway", *future.result())
    sys.exit(not all(comparisons))


if __name__ == "__main__":
    main()
