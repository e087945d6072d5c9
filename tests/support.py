"""Provide the helpers that tests of several packages share."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import yaml

from foldloom.dataset.labels import Labels, Target
from foldloom.ensemble.oof import OutOfFoldPredictions
from foldloom.features.base import Block
from foldloom.features.context import Rows
from foldloom.pipeline.run_options import RunOptions
from foldloom.pipeline.training_run import TrainingRun
from foldloom.project.project import ResolvedProject, annotate_spec_errors
from foldloom.project.validation import sort_tables
from foldloom.readers.dataframes import convert_dataframe_to_arrow
from foldloom.readers.read import read_table
from foldloom.spec.read_options import ReadOptions
from foldloom.spec.schema import RowSettings, Table
from foldloom.tables.main_table import MainTable
from foldloom.tables.preprocessing import TablePreprocessor

CLI_EXECUTABLE = str(Path(sys.executable).with_name("foldloom"))


class Workspace:
    """Hold a spec and its tables, which are written to `directory` before each run."""

    def __init__(self, directory, spec, tables):
        self.workspace_directory = directory
        self.spec = spec
        self.tables = tables
        self.spec_yaml_path = directory / "spec.yaml"
        self.run_output_directory = directory / "out"

    def write(self):
        """Write `spec` and `tables`, and return the path of the spec."""
        self.workspace_directory.mkdir(parents=True, exist_ok=True)
        self.spec_yaml_path.write_text(yaml.safe_dump(self.spec, sort_keys=False))
        for name, frame in self.tables.items():
            frame.to_csv(self.workspace_directory / f"{name}.csv", index=False)
        return self.spec_yaml_path

    def prepare_training_run(self, preset="standard", seeds=1, **selection):
        """Return the training run with these options, without running it."""
        options = RunOptions(preset=preset, seeds=seeds, **selection)
        return TrainingRun(ResolvedProject.open(self.write(), preset=preset), options)

    def train(self, preset="standard", seeds=1, **selection):
        """Run the training with these options, without Prefect, and return its result."""
        return self.execute_without_prefect(self.prepare_training_run(preset, seeds, **selection))

    def execute_without_prefect(self, workflow):
        """Run `workflow` with real workers, and keep its steps' results in `last_step_results`."""
        self.store = workflow.project.store
        self.last_step_results = {}
        with annotate_spec_errors(workflow.project.document):
            return workflow.execute_locally(
                lambda result: self.last_step_results.update({result.step_name: result})
            )

    def write_and_open_project(self):
        """Write the workspace, and return it as a project."""
        return ResolvedProject.open(self.write())

    def list_computed_step_ids(self, kind=None):
        """Return the identifiers of the last run's computed steps, or of those of `kind`."""
        return [
            result.step_id
            for result in self.last_step_results.values()
            if result.cache_miss_reason and kind in (None, result.step_id.kind)
        ]

    def get_step_file_path(self, step_name, file_name):
        """Return the stored path of the file `file_name` of the last run's step `step_name`."""
        return self.store.get_object_path(
            self.last_step_results[step_name].artifact.files[file_name]
        )

    def read_step_predictions(self, step_name):
        """Return the validation predictions of the last run's fit `step_name`."""
        return OutOfFoldPredictions.open(self.get_step_file_path(step_name, "predictions.parquet"))

    def run_cli_command(self, *arguments, **environment):
        """Call `run_cli` in the workspace directory."""
        return run_cli(*arguments, cwd=self.workspace_directory, **environment)


def create_empty_tables(spec, directory):
    """Return an empty file in `directory` for each table of `spec`, which suffices to open it."""
    typed_columns = spec["train"].get("types", ()) if isinstance(spec["train"], dict) else ()
    pd.DataFrame(columns=["a", *typed_columns]).to_parquet(directory / "empty.parquet")
    return dict.fromkeys(["train", "test", *spec.get("tables", ())], directory / "empty.parquet")


def run_cli(*arguments, cwd=None, **environment):
    """Run foldloom with `arguments` in a subprocess, with additional `environment` variables."""
    return subprocess.run(
        [CLI_EXECUTABLE, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


def assert_processes_exited(processes):
    """Assert that all `processes` exit within 60 seconds."""
    remaining = processes
    deadline = time.monotonic() + 60
    while remaining and time.monotonic() < deadline:
        _, running = psutil.wait_procs(remaining, timeout=0.2)
        remaining = [process for process in running if _is_alive(process)]
    assert not remaining


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def to_typed_arrow_table(frame):
    """Convert `frame` to Arrow with the readers' type inference."""
    return read_table(convert_dataframe_to_arrow(frame, "table"), ReadOptions(), "table")


def make_context(
    main, tables=None, *, cutoff=None, labels=None, key=("id",), timezone=None, threads=1
):
    """Return the `Rows` of `main`. `tables` maps a name to a frame and its entry in a spec."""
    settings = RowSettings(key=key, target="label", cutoff=cutoff, timezone=timezone)
    entries = {name: Table(**entry) for name, (_, entry) in (tables or {}).items()}
    related = {}
    for name in sort_tables(entries):
        preprocessor = TablePreprocessor(name, entries[name], related, settings.dialect)
        related[name] = preprocessor.run(to_typed_arrow_table(tables[name][0]), cutoff is not None)
    return Rows(
        MainTable.prepare("train", to_typed_arrow_table(main), settings),
        related,
        labels=labels,
        threads=threads,
    )


def make_labels(values, task=None, weights=None):
    """Return `values` as labels. By default, `task` is inferred from them."""
    values = np.asarray(values)
    if task is None and values.dtype.kind == "f":
        task = "regression"
    elif task is None:
        task = "binary" if values.max() < 2 else "multiclass"
    classes = [] if task == "regression" else list(range(max(2, values.max() + 1)))
    return Labels.from_values(Target(task, classes), values, weights)


def to_feature_frame(matrix):
    """Convert `matrix` to a dense DataFrame."""
    return pd.DataFrame(
        {name: values.to_pandas() for name, values in matrix.to_dense().to_arrow_arrays().items()}
    )


def compute_features(rows, /, **settings):
    """Fit the block with `settings` on `rows`, and return their features."""
    return to_feature_frame(Block.build(settings).fit_transform(rows)[1])


def resolve_iteration_count(model, train, validation, fitting):
    """Return `fitting` with the iteration count of early stopping, if `model` needs one."""
    if not model.needs_rounds():
        return fitting
    return replace(fitting, rounds=model.find_rounds(train, validation, fitting))


def predict_from_state(model, state, examples):
    """Load `state` into `model`, and predict `examples`."""
    return model.predict_and_validate(examples.features, model.load(state), examples.labels.target)


def save_and_reload_state(state, directory):
    """Save `state` in `directory`, and return it as loaded from there."""
    from foldloom.store.state import load_state, save_state

    save_state(state, directory)
    return load_state({path.name: path for path in directory.iterdir()}, "")


def read_output_files(directory):
    """Return the contents of the files below `directory`, except foldloom's bookkeeping."""
    files = (path for path in directory.rglob("*") if path.is_file())
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in files
        if ".foldloom-result" not in path.parts
    }
