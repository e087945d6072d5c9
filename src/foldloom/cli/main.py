"""The CLI entry point. Commands import their dependencies lazily, so that `--help` is fast."""

import logging
import os
import sys
from collections.abc import Callable
from gc import freeze, set_threshold
from typing import Annotated

import typer

from foldloom.cli import (
    demo,
    experiments,
    gc,
    init,
    monitoring,
    predict,
    scoring,
    serve,
    training,
    versions,
)
from foldloom.errors import Mistake, StepFailed, format_error

app = typer.Typer(
    help="Predict from related tables: features, fold-wise models and blends from one YAML spec.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


_COMMANDS: dict[str, Callable[..., None]] = {
    "run": training.run_training,
    "plan": training.plan_training,
    "predict": predict.predict_rows,
    "features": training.export_feature_matrix,
    "demo": demo.run_demo,
    "init": init.init_spec,
    "ablate": experiments.ablate_blocks,
    "tune": experiments.tune_model,
    "runs": experiments.show_runs,
    "serve": serve.serve_deployments,
    "score": scoring.score_rows,
    "monitor": monitoring.monitor_model,
    "versions": versions.list_versions,
    "promote": versions.promote_version,
    "rollback": versions.roll_back_version,
    "gc": gc.collect_store_garbage,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(_command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"foldloom {version('foldloom')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    _version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None: ...


def main() -> None:
    """Run the command in `sys.argv`. Exit with 2 for a user's error and 1 for other failures."""
    logger = logging.getLogger("foldloom")
    logger.addHandler(logging.StreamHandler())
    logger.propagate = False
    set_threshold(50_000)  # garbage collection takes a fifth of Prefect's import time
    try:
        app()
    except (Mistake, StepFailed, OSError) as error:
        if os.environ.get("FOLDLOOM_TRACEBACK"):
            raise
        print(format_error(error) if isinstance(error, OSError) else error, file=sys.stderr)
        if isinstance(error, StepFailed):
            print("Set FOLDLOOM_TRACEBACK=1 to see the traceback.", file=sys.stderr)
        sys.exit(2 if isinstance(error, Mistake) else 1)
    finally:
        if worker_pool := sys.modules.get("foldloom.engine.worker_pool"):
            worker_pool.shutdown_idle_workers()
        freeze()  # skips the interpreter's garbage collection at exit
