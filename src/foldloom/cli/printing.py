"""Print the commands' results. Rich markup is disabled, so that users' names print verbatim."""

import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table

if TYPE_CHECKING:
    from foldloom.engine.plan import ExecutionPlan
    from foldloom.experiments.ablation import AblationResult
    from foldloom.experiments.tuning import TuningResult
    from foldloom.flows.runtime.call_context import ProgressCallback
    from foldloom.pipeline.result import TrainingResult
    from foldloom.tracking.diff import RunDiff

_MAX_TRIALS_SHOWN = 10


@contextmanager
def show_progress_bar() -> Iterator["ProgressCallback"]:
    """Show the finished and the long steps on standard error, and yield the callback for a run."""
    with show_long_steps() as bar:
        task = bar.add_task("starting", total=None, count="")
        yield lambda step, completed_count, total_count: bar.update(
            task,
            description=step,
            completed=completed_count,
            total=total_count,
            count=f"{completed_count}/{total_count}",
        )


@contextmanager
def show_long_steps() -> Iterator[Progress]:
    """Show each long step on standard error: as a bar in a terminal, and otherwise as log lines."""
    console = _create_console(stderr=True)
    columns = (
        BarColumn(),
        TextColumn("{task.fields[count]}", justify="right"),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=4,
    )
    handler = _StepBarHandler(bar) if console.is_terminal else logging.StreamHandler()
    logger = logging.getLogger("foldloom.progress")
    previous_settings = logger.level, logger.propagate
    logger.setLevel(logging.DEBUG if console.is_terminal else logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        # Users' modules may print while they are imported, and standard output may be JSON.
        with redirect_stdout(sys.stderr), bar:
            yield bar
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_settings[0])
        logger.propagate = previous_settings[1]


class _StepBarHandler(logging.Handler):
    """Give each long step a row in `bar`, until it ends."""

    def __init__(self, bar: Progress) -> None:
        super().__init__()
        self._bar = bar
        self._task_ids: dict[str, TaskID] = {}

    def emit(self, record: logging.LogRecord) -> None:
        step_name, progress = vars(record)["step_name"], vars(record)["progress"]
        if progress is None:
            self._bar.remove_task(self._task_ids.pop(step_name))
            return
        if step_name not in self._task_ids:
            self._task_ids[step_name] = self._bar.add_task(step_name, count="")
        self._bar.update(
            self._task_ids[step_name],
            description=f"{step_name}: {progress.phase}",
            # At its total, a row's clock would stop although another phase follows.
            completed=min(progress.percentage, 99),
            count=f"{progress.percentage}%",
        )


def print_notes(notes: Sequence[str]) -> None:
    """Print each of `notes` to standard error."""
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)


def print_training_result(result: "TrainingResult") -> None:
    """Print the leaderboard, the holdout score and the step counts of `result`."""
    columns = {
        "name": ("model", ""),
        "score": (result.metric, ".6g"),
        "fold_std": ("fold spread", ".3g"),
        "fit_seconds": ("fit time (s)", ".1f"),
        "weight": ("weight", ".2f"),
        "remark": ("", ""),
    }
    print_table(result.leaderboard_rows, columns, first_in_bold=True)
    if result.holdout:
        print(f"On the holdout, {result.metric} is {result.holdout:.5g}.")
    print(f"{len(result.computed)} steps computed, {len(result.cached)} cached.")
    print(f"Results are in {result.out}" if result.out else "A partial run writes no results.")


def print_execution_plan(plan: "ExecutionPlan") -> None:
    """Print each step that `plan` would compute, with the reason."""
    width = max(map(len, plan.reasons), default=0)
    for step, reason in plan.reasons.items():
        print(f"{step:<{width}}  {reason}")
    print(f"{len(plan.computed)} steps to compute, {len(plan.cached)} cached.")


def print_ablation_result(result: "AblationResult") -> None:
    """Print the score change and its confidence interval for each block of `result`."""
    columns = {
        "block": ("block", ""),
        "change": (f"{result.metric} without it", "+.3g"),
        "low": ("95% from", "+.3g"),
        "high": ("to", "+.3g"),
        "verdict": ("verdict", ""),
    }
    print_table(result.rows, columns)
    print(
        f"With all blocks, {result.model} has an out-of-fold {result.metric} of {result.score:.6g}."
    )


def print_tuning_result(result: "TuningResult") -> None:
    """Print the best trials of `result` and the improvement over the spec."""
    completed = [row for row in result.rows if row["score"] is not None]
    columns = {"trial": ("trial", "d"), "score": (result.metric, ".6g")}
    columns |= {name: (name, "") for trial in result.trials[:1] for name in trial.settings}
    completed.sort(key=lambda row: abs(row["score"] - result.score))
    print_table(completed[:_MAX_TRIALS_SHOWN], columns)
    pruned_count = len(result.trials) - len(completed)
    print(
        f"{len(result.trials)} trials: {pruned_count} pruned, "
        f"{result.resumed} from earlier searches."
    )
    if result.tuned_spec_path is None:
        print(f"None beats the settings in the spec, which score {result.score_before:.6g}.")
        return
    print(
        f"{result.metric} goes from {result.score_before:.6g} to {result.score:.6g}, which is "
        f"optimistic: the settings were chosen on it.\nWrote {result.tuned_spec_path}"
    )


def print_run_history(rows: Sequence[dict[str, Any]]) -> None:
    """Print `rows` of the run history as a table."""
    columns = {
        "run": ("run", "d"),
        "time": ("time (UTC)", "%Y-%m-%d %H:%M"),
        "name": ("spec", ""),
        "kind": ("kind", ""),
        "metric": ("metric", ""),
        "score": ("score", ".6g"),
        "holdout": ("holdout", ".6g"),
        "seconds": ("seconds", ".1f"),
        "remark": ("", ""),
    }
    rows = [{**row, "remark": "tuned on this score" if row["tuned"] else ""} for row in rows]
    print_table(rows, columns)
    print(f"{len(rows):,} runs." if rows else "No runs. Name a spec to look in its store.")


def print_run_diff(diff: "RunDiff") -> None:
    """Print the changed settings and the paired score change of `diff`."""
    print("\n".join(diff.setting_changes) or "The specs, inputs, code and versions are the same.")
    for label, run in (("Before", diff.before), ("After", diff.after)):
        score = "unknown" if run.score is None else f"{run.score:.6g}"
        remark = " (tuned on this score)" if run.tuned else ""
        print(f"{label}: {run.metric} {score}{remark}")
    if diff.score_change:
        print(f"Paired change on {diff.row_count:,} rows: {diff.score_change:+.3g}")
    print(f"Verdict: {diff.conclusion}.")


def print_table(
    rows: Sequence[Mapping[str, Any]],
    columns: Mapping[str, tuple[str, str]],
    first_in_bold: bool = False,
) -> None:
    """Print `rows`. `columns` maps fields to a title and a format, which right-aligns them."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title, format_spec in columns.values():
        table.add_column(title, justify="right" if format_spec else "left")
    for index, row in enumerate(rows):
        cells = [
            "" if row[field] is None else format(row[field], format_spec)
            for field, (_, format_spec) in columns.items()
        ]
        table.add_row(*cells, style="bold" if first_in_bold and index == 0 else None)
    if rows:
        _create_console().print(table)


def _create_console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    return Console(
        file=stream,
        markup=False,
        emoji=False,
        highlight=False,
        width=None if stream.isatty() else 160,
    )
