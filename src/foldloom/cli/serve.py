"""The `serve` command."""

from pathlib import Path
from typing import Annotated

import typer

from foldloom.cli.options import (
    DaskOption,
    DataDirectoryOption,
    OutputDirectoryOption,
    Preset,
    PresetOption,
    SpecArgument,
)


def serve_deployments(
    spec: SpecArgument,
    data: DataDirectoryOption = None,
    out: OutputDirectoryOption = None,
    preset: PresetOption = Preset.standard,
    cron: Annotated[
        str | None, typer.Option(help='Training schedule, such as "0 3 * * 1".')
    ] = None,
    score_cron: Annotated[str | None, typer.Option(help="Batch scoring schedule.")] = None,
    monitor_cron: Annotated[
        str | None, typer.Option(help="Monitoring schedule. It also runs after each scoring.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(help="The time zone of the schedules. Default: UTC.")
    ] = None,
    score_after_training: Annotated[
        bool,
        typer.Option(
            "--score-after-training", help="Score with the current version after each training."
        ),
    ] = False,
    cutoff_from_schedule: Annotated[
        bool,
        typer.Option(
            "--cutoff-from-schedule",
            help="Score as of the scheduled time, not the end of the data.",
        ),
    ] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Train when the spec, a module or an input changes.")
    ] = False,
    limit: Annotated[int, typer.Option(min=1, help="Concurrency limit of each deployment.")] = 1,
    port: Annotated[
        int | None,
        typer.Option(
            min=1, max=65535, help="Server port, if no server is configured. Default: 4200."
        ),
    ] = None,
    dask: DaskOption = None,
) -> None:
    """Register training, scoring and monitoring on a Prefect server, and execute their runs."""
    from foldloom.flows.deploy.options import ServeOptions
    from foldloom.flows.deploy.serve import serve_spec

    options = ServeOptions(
        spec_file=spec.absolute(),
        data_directory=_to_absolute(data),
        output_directory=_to_absolute(out),
        preset=preset.value,
        dask=dask,
        cron=cron,
        score_cron=score_cron,
        monitor_cron=monitor_cron,
        timezone=timezone,
        score_after_training=score_after_training,
        cutoff_from_schedule=cutoff_from_schedule,
        watch=watch,
        concurrency_limit=limit,
        port=port,
    )
    serve_spec(options, lambda line: print(line, flush=True))


def _to_absolute(path: Path | None) -> Path | None:
    return None if path is None else path.absolute()
