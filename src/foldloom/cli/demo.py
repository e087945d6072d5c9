"""The `demo` command."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from foldloom.cli.options import Preset
from foldloom.cli.training import run_training
from foldloom.errors import UsageError


def run_demo(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="The directory to write to.")
    ] = Path("foldloom-demo"),
    preset: Annotated[
        Preset | None, typer.Option(help="Models and folds. Default: standard.")
    ] = None,
    tables_only: Annotated[
        bool, typer.Option("--tables-only", help="Write no spec, and do not train.")
    ] = False,
    events_until: Annotated[
        datetime | None,
        typer.Option(
            metavar="DATE",
            formats=["%Y-%m-%d"],
            help="Write raw events from 2024-01-01 to before this date, and no labelled file. "
            "A later date appends rows.",
        ),
    ] = None,
) -> None:
    """Write a small synthetic data set and its spec, and train on them."""
    from foldloom.draft.demo.files import write_demo, write_event_demo

    if tables_only and preset:
        raise UsageError("--preset has no effect with --tables-only, which does not train.")
    if events_until is None:
        spec = write_demo(directory, with_spec=not tables_only)
    else:
        spec = write_event_demo(directory, events_until.date(), with_spec=not tables_only)
    if tables_only:
        print(f"The synthetic tables are in {directory}")
        return
    print(f"The synthetic tables and their spec are in {directory}")
    run_training(spec, preset=preset or Preset.standard)
    print(f"Now edit {spec}, then try: foldloom plan {spec}")
