"""Time prediction with loaded models.

python benchmarks/predict_speed.py events [--events N] [--directory DIRECTORY]
python benchmarks/predict_speed.py allstate WORK PEER_PYTHON

`events` scores single rows beside a large synthetic event table, with automatic features. It keeps
its tables and models in DIRECTORY. `allstate` uses the models that compare.py has left in WORK.
"""

import argparse
import logging
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from compare import PEER_SCRIPT, measure_command
from serving import COMMAND

import foldloom
from foldloom.pipeline.run_options import RunOptions
from foldloom.pipeline.training_run import TrainingRun
from foldloom.project.project import ResolvedProject

ALLSTATE_ROW_COUNT = 100_000
TRAINING_ROW_COUNT = 2_000
TARGET_MILLISECONDS = 50
START = np.datetime64("2024-01-01", "s")
SECONDS_PER_DAY = 86_400
SPEC = {
    "name": "latency",
    "train": "train.parquet",
    "key": "row_id",
    "target": "label",
    "metric": "log_loss",
    "tables": {"events": {"path": "events.parquet", "link": "user_id", "time": "time"}},
}
# With a fixed cutoff a model averages all its folds. With one for each row it is a single refit.
CUTOFFS = {"fixed": "2024-12-01", "per-row": "as_of"}


def generate_tables(directory: Path, event_count: int, entity_count: int, key_type: str) -> None:
    """Write a year of synthetic events, and rows whose labels depend on their entities' events."""
    random = np.random.default_rng(0)
    keys = pa.array(np.arange(entity_count) + 1)
    if key_type == "text":
        keys = pa.array([f"user-{number:08x}" for number in random.permutation(entity_count)])
    entities = random.integers(entity_count, size=event_count)
    levels = random.normal(size=entity_count)
    kinds = pa.array(["view", "search", "cart", "order", "return", "review"])
    events = {
        "user_id": keys.take(entities),
        "time": START + np.sort(random.integers(365 * SECONDS_PER_DAY, size=event_count)),
        "kind": kinds.take(random.integers(len(kinds), size=event_count)),
        "amount": random.lognormal(3 + levels[entities] / 2).round(2),
        "quantity": random.integers(1, 6, size=event_count),
    }
    pq.write_table(pa.table(events), directory / "events.parquet")
    users = np.resize(random.permutation(entity_count), TRAINING_ROW_COUNT)
    ages = random.integers(18, 80, size=TRAINING_ROW_COUNT)
    scores = levels[users] + (ages - 50) / 20 + random.normal(size=TRAINING_ROW_COUNT)
    offsets = random.choice(60 * SECONDS_PER_DAY, TRAINING_ROW_COUNT, replace=False)
    rows = {
        "row_id": np.arange(TRAINING_ROW_COUNT),
        "user_id": keys.take(users),
        "as_of": START + 300 * SECONDS_PER_DAY + offsets,
        "age": ages,
        "plan": random.choice(["free", "basic", "pro"], TRAINING_ROW_COUNT),
        "label": (scores > 0).astype(int),
    }
    pq.write_table(pa.table(rows), directory / "train.parquet")


def train_model(directory: Path, cutoff: str, preset: str) -> Path:
    """Return the directory of the model of `cutoff` and `preset`, and train it if it is absent."""
    output_directory = directory / f"{cutoff}-{preset}"
    if not (output_directory / "model").exists():
        spec_path = directory / f"{cutoff}.yaml"
        spec_path.write_text(yaml.safe_dump(SPEC | {"cutoff": CUTOFFS[cutoff]}))
        project = ResolvedProject.open(spec_path, preset=preset)
        options = RunOptions(preset=preset, out=output_directory)
        TrainingRun(project, options).execute_locally()
    return output_directory / "model"


def time_single_rows(
    model: foldloom.SavedModel, rows: pd.DataFrame, tables: dict[str, object] | None = None
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the milliseconds of one call for each of `rows`, and the predictions."""
    milliseconds, predictions = [], []
    for index in range(len(rows)):
        row = rows[index : index + 1]
        start = time.perf_counter()
        predictions.append(model.predict(row, tables))
        milliseconds.append(1000 * (time.perf_counter() - start))
    return np.array(milliseconds), pd.concat(predictions, ignore_index=True)


def measure_case(directory: Path, cutoff: str, preset: str, call_count: int) -> None:
    """Print the latency of the model of `cutoff` and `preset`, for each form of the table."""
    model_directory = train_model(directory, cutoff, preset)
    rows = pd.read_parquet(directory / "train.parquet").drop(columns="label")[: call_count + 1]
    path = directory / "events.parquet"
    inputs = {"omitted": None, "path": {"events": path}}
    if preset == "fast":
        inputs["Arrow"] = {"events": pq.read_table(path)}
        inputs["DataFrame"] = {"events": pd.read_parquet(path)}
    for name, tables in inputs.items():
        model = foldloom.load_model(model_directory)
        milliseconds, predictions = time_single_rows(model, rows, tables)
        batch = model.predict(rows, tables)
        difference = (predictions.iloc[:, -1] - batch.iloc[:, -1]).abs().max()
        median, percentile = np.percentile(milliseconds[1:], [50, 99])
        target = f" (target {TARGET_MILLISECONDS})" if name in ("omitted", "path") else ""
        print(
            f"  {cutoff} cutoff, {preset}, {name}: median {median:.1f} ms{target}, "
            f"99th percentile {percentile:.1f} ms, first call {milliseconds[0] / 1000:.2f} s; "
            f"largest difference from the batch {difference:.2g}",
            flush=True,
        )


def measure_events(arguments: argparse.Namespace) -> None:
    logging.getLogger("foldloom").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = (arguments.directory or Path(temporary_directory)).resolve()
        for key_type in arguments.keys:
            for entity_count in arguments.entities:
                directory = root / f"{arguments.events}-{entity_count}-{key_type}"
                if not (directory / "train.parquet").exists():
                    directory.mkdir(parents=True, exist_ok=True)
                    generate_tables(directory, arguments.events, entity_count, key_type)
                print(f"{arguments.events:,} events, {entity_count:,} entities, {key_type} keys")
                for cutoff, preset in product(arguments.cutoffs, arguments.presets):
                    measure_case(directory, cutoff, preset, arguments.calls)


def measure_allstate(arguments: argparse.Namespace) -> None:
    directory = arguments.work.resolve() / "allstate"
    test = pd.read_parquet(directory / "test.parquet")
    large_batch = test.sample(ALLSTATE_ROW_COUNT, replace=True, random_state=0)
    large_batch.assign(id=range(ALLSTATE_ROW_COUNT)).to_parquet(
        directory / "many.parquet", index=False
    )
    for contender, command in {
        "foldloom-standard": [COMMAND],
        "autogluon-best": [arguments.peer_python, PEER_SCRIPT],
    }.items():
        files = ["--rows", directory / "many.parquet", "--out", directory / "scores.parquet"]
        cost = measure_command(
            [*command, "predict", directory / contender / "model", *files], directory / "log"
        )
        memory = f"{cost['gigabytes']:.1f} GB"
        print(f"{contender}: {ALLSTATE_ROW_COUNT:,} rows in {cost['seconds']:.1f} s, {memory}")
    model = foldloom.load_model(directory / "foldloom-fast/model")
    milliseconds, _ = time_single_rows(model, test[:50])
    print(f"foldloom-fast, loaded: one row in {np.median(milliseconds):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    events = commands.add_parser("events")
    events.add_argument("--events", type=int, default=5_000_000)
    events.add_argument("--entities", type=int, nargs="+", default=[10, 2_500, 1_000_000])
    key_types = ["integer", "text"]
    events.add_argument("--keys", nargs="+", choices=key_types, default=key_types)
    events.add_argument("--cutoffs", nargs="+", choices=list(CUTOFFS), default=["fixed"])
    events.add_argument("--presets", nargs="+", default=["fast", "standard"])
    events.add_argument("--calls", type=int, default=200)
    events.add_argument("--directory", type=Path, help="default: a temporary directory")
    events.set_defaults(measure=measure_events)
    allstate = commands.add_parser("allstate")
    allstate.add_argument("work", type=Path)
    allstate.add_argument("peer_python")
    allstate.set_defaults(measure=measure_allstate)
    arguments = parser.parse_args()
    arguments.measure(arguments)


if __name__ == "__main__":
    main()
