"""Arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from foldloom.store.destinations import parse_output_path


class Preset(StrEnum):
    """The values of `--preset`."""

    fast = "fast"
    standard = "standard"
    best = "best"


def _parse_output_directory(value: Path | None) -> Path | None:
    return None if value is None else parse_output_path(value)


SpecArgument = Annotated[Path, typer.Argument(metavar="SPEC", help="The YAML spec.")]
DataDirectoryOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Base of the spec's paths. Default: its directory."),
]
OutputDirectoryOption = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="Output directory. Default: out/ next to the spec.",
        callback=_parse_output_directory,
    ),
]
PresetOption = Annotated[
    Preset, typer.Option(help="Default models and folds, if the spec sets none.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
OnlyOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Run only this table, block, model or step and its inputs."),
]
UntilOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Stop after this table, block, model, stage or step."),
]
ForceOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Compute this even if it is cached.")
]
DaskOption = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help='Run on Dask: "local", or a scheduler\'s address.'),
]
SeedCountOption = Annotated[
    int, typer.Option(metavar="N", min=1, help="Repeat with N seeds, and average the predictions.")
]
TimeLimitOption = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="Time budget. Models that finish within it are used."),
]
