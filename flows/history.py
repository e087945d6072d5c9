"""Provide the Python equivalents of `foldloom runs`, without importing Prefect or the pipeline."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from foldloom.errors import UsageError
from foldloom.store.artifact_store import get_default_store_directory
from foldloom.store.destinations import parse_output_path
from foldloom.tracking.diff import RunDiff, compute_run_diff
from foldloom.tracking.listing import build_history_table
from foldloom.tracking.records import RunHistory
from foldloom.versions.spec_file import SpecFile

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

OptionalSpecFilePath = str | os.PathLike[str] | None


def runs(
    spec: OptionalSpecFilePath = None,
    *,
    trials: bool = False,
    where: str | None = None,
    last: int | None = None,
) -> "pd.DataFrame":
    """Return the run history: one row for each run, oldest first, and a column for each setting.

    Args:
        spec: The path of a spec. Default: all specs in the store of the working directory.
        trials: Include the trials of `tune`.
        where: An SQL condition on the columns, such as "score < 0.42".
        last: Return only this many of the latest runs.
    """
    frame: pd.DataFrame = load_runs_table(spec, trials, where, last).to_pandas()
    return frame


def load_runs_table(
    spec: OptionalSpecFilePath, trials: bool, where: str | None, last: int | None
) -> "pa.Table":
    """Return the run history as an Arrow table. The parameters are those of `runs`."""
    if last is not None and last < 1:
        raise UsageError(f"last must be at least 1, not {last}.")
    spec_name = None if spec is None else SpecFile.read(spec).spec.name
    history = _open_history(_get_spec_directory(spec))
    return build_history_table(history, spec_name, include_trials=trials, where=where, last=last)


def export_runs(table: "pa.Table", out: str | os.PathLike[str], spec: OptionalSpecFilePath) -> None:
    """Write `table`, the result of `load_runs_table` for `spec`, to the Parquet file `out`."""
    from foldloom.inference.output import write_table
    from foldloom.pipeline.input_guard import InputGuard

    output_path = parse_output_path(out)
    if output_path.suffix.lower() != ".parquet":
        raise UsageError(f'runs are exported as Parquet: end "{out}" with .parquet.')
    guard = InputGuard()
    if spec is not None:
        spec_file = SpecFile.read(spec)
        guard.add_spec(spec_file.spec, spec_file.path)
    spec_directory = _get_spec_directory(spec)
    guard.add_history(_open_history(spec_directory), spec_directory)
    guard.check_output_file(output_path)
    write_table(table, output_path)


def diff_runs(first: int | str, second: int | str, spec: OptionalSpecFilePath = None) -> RunDiff:
    """Return the settings that differ between two runs, and the paired change in score.

    Args:
        first: The number of the baseline run.
        second: The number of the run to compare with it.
        spec: The path of a spec. Default: use the store of the working directory.
    """
    spec_directory = _get_spec_directory(spec)
    return compute_run_diff(_open_history(spec_directory), first, second, spec_directory)


def _open_history(spec_directory: Path) -> RunHistory:
    return RunHistory(get_default_store_directory(spec_directory))


def _get_spec_directory(spec: OptionalSpecFilePath) -> Path:
    return Path.cwd() if spec is None else SpecFile.read(spec).directory
