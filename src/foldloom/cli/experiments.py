"""The commands for ablation, hyperparameter tuning and the run history."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from foldloom.cli.options import (
    DaskOption,
    DataDirectoryOption,
    JsonOption,
    Preset,
    PresetOption,
    SpecArgument,
    TimeLimitOption,
)
from foldloom.errors import UsageError


class Sampler(StrEnum):
    """The values of `--sampler`."""

    tpe = "tpe"
    grid = "grid"


def ablate_blocks(
    spec: SpecArgument,
    data: DataDirectoryOption = None,
    preset: PresetOption = Preset.standard,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A model of the spec. Default: a fast LightGBM."),
    ] = None,
    block: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Ablate only this block.")
    ] = None,
    dask: DaskOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run an ablation study: the change in score without each feature block."""
    from foldloom import flows
    from foldloom.cli import printing

    with printing.show_progress_bar() as progress:
        result = flows.ablate(
            spec,
            data=data,
            preset=preset.value,
            model=model,
            blocks=block or (),
            dask=dask,
            progress=progress,
        )
    if as_json:
        fields = {"metric": result.metric, "model": result.model, "score": result.score}
        print(json.dumps(fields | {"blocks": result.rows}))
    else:
        printing.print_ablation_result(result)


def tune_model(
    spec: SpecArgument,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="One of the spec's models.")],
    data: DataDirectoryOption = None,
    preset: PresetOption = Preset.standard,
    sampler: Annotated[Sampler, typer.Option(help="The search algorithm.")] = Sampler.tpe,
    trials: Annotated[
        int | None, typer.Option(min=1, help="Total trials. Default: 30, or the whole grid.")
    ] = None,
    time_limit: TimeLimitOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: NAME.tuned.yaml next to the spec.")
    ] = None,
    dask: DaskOption = None,
    as_json: JsonOption = False,
) -> None:
    """Tune a model's hyperparameters and write the best as a spec. The search is resumable."""
    from foldloom import flows
    from foldloom.cli import printing

    with printing.show_progress_bar() as progress:
        result = flows.tune(
            spec,
            model,
            data=data,
            preset=preset.value,
            sampler=sampler.value,
            trials=trials,
            time_limit=time_limit,
            out=out,
            dask=dask,
            progress=progress,
        )
    if as_json:
        summary = {
            "metric": result.metric,
            "model": result.model,
            "score_before": result.score_before,
            "score": result.score,
            "settings": result.settings,
            "resumed": result.resumed,
            "spec": None if result.tuned_spec_path is None else str(result.tuned_spec_path),
            "trials": result.rows,
        }
        print(json.dumps(summary))
    else:
        printing.print_tuning_result(result)


def show_runs(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[diff A B] [SPEC]", help="Default: the store in the working directory."
        ),
    ] = None,
    trials: Annotated[bool, typer.Option("--trials", help="Include tuning trials.")] = False,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help='A filter, such as "score < 0.42".')
    ] = None,
    last: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Show the latest N runs.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Export every column to a .parquet file.")
    ] = None,
) -> None:
    """List the run history or, with `diff A B`, compare two runs by number."""
    from foldloom.cli import printing
    from foldloom.flows.history import diff_runs, export_runs, load_runs_table

    match arguments or []:
        case ["diff", first, second, *spec] if len(spec) <= 1:
            options = {"--trials": trials or None, "--where": where, "--last": last, "--out": out}
            list_options = [name for name, value in options.items() if value is not None]
            if list_options:
                raise UsageError(f'{list_options[0]} is for the list of runs, not for "runs diff".')
            printing.print_run_diff(diff_runs(first, second, *spec))
        case [*spec] if len(spec) <= 1 and spec != ["diff"]:
            spec_path = spec[0] if spec else None
            table = load_runs_table(spec_path, trials, where, last)
            if out is None:
                printing.print_run_history(table.to_pylist())
            else:
                export_runs(table, out, spec_path)
                print(f"Wrote {table.num_rows:,} runs to {out}")
        case _:
            raise UsageError('expected "runs [SPEC]" or "runs diff A B [SPEC]".')
