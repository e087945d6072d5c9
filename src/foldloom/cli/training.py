"""The commands `run`, `plan` and `features`."""

import json
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from foldloom.cli.options import (
    DaskOption,
    DataDirectoryOption,
    ForceOption,
    JsonOption,
    OnlyOption,
    OutputDirectoryOption,
    Preset,
    PresetOption,
    SeedCountOption,
    SpecArgument,
    TimeLimitOption,
    UntilOption,
)
from foldloom.errors import UsageError


class GraphFormat(StrEnum):
    """The values of `--draw`."""

    mermaid = "mermaid"
    dot = "dot"


def run_training(
    spec: SpecArgument,
    data: DataDirectoryOption = None,
    out: OutputDirectoryOption = None,
    preset: PresetOption = Preset.standard,
    only: OnlyOption = None,
    until: UntilOption = None,
    force: ForceOption = None,
    seeds: SeedCountOption = 1,
    time_limit: TimeLimitOption = None,
    release: Annotated[
        bool,
        typer.Option(
            "--release",
            help="Add the model to the model registry; promote it if it passes the gate.",
        ),
    ] = False,
    dask: DaskOption = None,
    as_json: JsonOption = False,
) -> None:
    """Build features, train, calibrate and blend. Unchanged steps are read from the cache."""
    from pydantic_core import to_jsonable_python

    from foldloom.cli import printing
    from foldloom.flows import train

    with printing.show_progress_bar() as progress:
        result = train(
            spec,
            data=data,
            out=out,
            preset=preset.value,
            only=only or (),
            until=until,
            force=force or (),
            seeds=seeds,
            time_limit=time_limit,
            release=release,
            dask=dask,
            progress=progress,
        )
    printing.print_notes(result.notes)
    if as_json:
        summary = {
            "metric": result.metric,
            "score": result.score,
            "computed": result.computed,
            "cached": result.cached,
        }
        if result.holdout:
            summary["holdout"] = result.holdout.value
        if result.registration:
            summary["registration"] = to_jsonable_python(result.registration, inf_nan_mode="null")
        print(json.dumps(summary))
    else:
        printing.print_training_result(result)


def plan_training(
    spec: Annotated[
        Path | None, typer.Argument(metavar="SPEC", help="The YAML spec, without --deployment.")
    ] = None,
    data: DataDirectoryOption = None,
    preset: Annotated[
        Preset | None, typer.Option(help="Default models and folds. Default: standard.")
    ] = None,
    only: OnlyOption = None,
    until: UntilOption = None,
    force: ForceOption = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Repeat with N seeds. Default: 1.")
    ] = None,
    deployment: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Plan a run of this training deployment."),
    ] = None,
    parameter_assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--param",
            "-p",
            metavar="NAME=VALUE",
            help="A flow parameter, as `prefect deployment run` takes it.",
        ),
    ] = None,
    draw: Annotated[GraphFormat | None, typer.Option(help="Print the DAG in this format.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show which steps a run would compute, and why (a dry run)."""
    from foldloom import flows
    from foldloom.cli import printing

    if as_json and draw:
        raise UsageError("--json and --draw both choose the output format. Give one of them.")
    with redirect_stdout(sys.stderr):  # users' modules may print while they are imported
        execution_plan = flows.plan(
            spec,
            data=data,
            preset=preset.value if preset else None,
            only=only or (),
            until=until,
            force=force or (),
            seeds=seeds,
            deployment=deployment,
            parameters=dict(map(_parse_parameter, parameter_assignments or ())),
        )
    if as_json:
        print(json.dumps({"computed": execution_plan.computed, "cached": execution_plan.cached}))
    elif draw:
        print(execution_plan.render(draw.value))
    else:
        printing.print_execution_plan(execution_plan)


def _parse_parameter(assignment: str) -> tuple[str, Any]:
    """Return the name and the value in `assignment`. The value is JSON, or else unquoted text."""
    name, separator, value = assignment.partition("=")
    if not (name and separator):
        raise UsageError(f'--param takes NAME=VALUE, not "{assignment}".')
    try:
        return name, json.loads(value)
    except ValueError as error:
        if '"' in value:
            raise UsageError(f'the value of --param "{name}" is not valid JSON: {error}.') from None
        return name, value


def export_feature_matrix(
    spec: SpecArgument,
    data: DataDirectoryOption = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .parquet file.")] = Path(
        "features.parquet"
    ),
    test: Annotated[
        bool, typer.Option("--test", help="Export the test rows instead of the training rows.")
    ] = False,
) -> None:
    """Export the feature matrix."""
    from foldloom.cli import printing
    from foldloom.flows.api import export_features

    with printing.show_long_steps():
        export_features(spec, out, data=data, test=test)
    print(f"Wrote {out}")
