"""The `predict` command."""

from pathlib import Path
from typing import Annotated

import typer

from foldloom.errors import UsageError


def predict_rows(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL",
            help="The model/ directory of a run, or a spec for its current version.",
        ),
    ],
    rows: Annotated[str, typer.Option(metavar="FILE", help="The rows to score.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .parquet or .csv file.")],
    table: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", help="A related table. Default: its path in training."),
    ] = None,
    cutoff: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="One cutoff for all rows, overriding the spec's."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each row's top feature contributions.")
    ] = False,
) -> None:
    """Score new rows with a saved model."""
    from foldloom.inference.output import check_output_suffix, write_table
    from foldloom.pipeline.input_guard import InputGuard
    from foldloom.readers.sources import as_source
    from foldloom.store.destinations import parse_output_path
    from foldloom.versions.spec_file import load_model

    path = parse_output_path(out)
    check_output_suffix(path)
    tables = _parse_tables(table or [])
    saved_model = load_model(model)
    guard = InputGuard()
    for name, location in [("rows", rows), *tables.items()]:
        if source := as_source(location, name):
            guard.add_sources({name: source})
    guard.add_model(saved_model)
    guard.check_output_file(path)
    predictions = saved_model.predict_table(rows, tables, cutoff=cutoff, explain=explain)
    write_table(predictions, path)
    print(f"Wrote {predictions.num_rows:,} predictions to {out}")


def _parse_tables(arguments: list[str]) -> dict[str, str]:
    """Return the location of each table from the `NAME=FILE` values of `--table`."""
    tables: dict[str, str] = {}
    for argument in arguments:
        name, separator, location = argument.partition("=")
        if not separator:
            raise UsageError(f'--table takes NAME=FILE, but got "{argument}".')
        if name in tables:
            raise UsageError(
                f'--table gives "{name}" twice. For several files, give a directory or a glob.'
            )
        tables[name] = location
    return tables
