"""The command for batch scoring."""

from typing import Annotated, Any

import typer

from foldloom.cli.options import DataDirectoryOption, SpecArgument
from foldloom.errors import UsageError


def score_rows(
    spec: SpecArgument,
    data: DataDirectoryOption = None,
    rows: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Default: the spec's population or test table."),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="PATH_OR_URL",
            help="A .parquet or .csv file, whose name may contain {cutoff}, or a database. "
            "Default: the spec's scoring.out, or a file in scores/ next to the spec.",
        ),
    ] = None,
    out_table: Annotated[
        str | None, typer.Option(metavar="NAME", help="The table in the database of --out.")
    ] = None,
    storage_option: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="An fsspec option for the URL of --out."),
    ] = None,
    cutoff: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="One cutoff for all rows. Default: the rows' own, or the end of the data.",
        ),
    ] = None,
    version: Annotated[
        int | None, typer.Option(metavar="NUMBER", help="Default: the current version.")
    ] = None,
    explain: Annotated[
        bool | None,
        typer.Option("--explain/--no-explain", help="Add each row's top feature contributions."),
    ] = None,
) -> None:
    """Score a batch with the current model version, and report data drift."""
    import foldloom.flows  # noqa: F401  (registers the reader of Prefect secrets)
    from foldloom.versions.scoring import score_batch

    batch = score_batch(
        spec,
        data=data,
        rows=rows,
        out=_build_destination(out, out_table, storage_option or []),
        cutoff=cutoff,
        version=version,
        explain=explain,
    )
    print(batch.format_summary())
    for drift in batch.drift:
        print(f"Drift in {drift.column} (PSI {drift.distance:.2f}): {drift.detail}")


def _build_destination(
    out: str | None, table: str | None, storage_options: list[str]
) -> dict[str, Any] | None:
    """Return the keys of `scoring.out` that `--out`, `--out-table` and `--storage-option` set."""
    if out is None:
        if table is not None or storage_options:
            raise UsageError("--out-table and --storage-option need --out.")
        return None
    if not all("=" in option for option in storage_options):
        raise UsageError("--storage-option takes NAME=VALUE.")  # the value may be a credential
    pairs = (option.split("=", 1) for option in storage_options)
    options = {name: {"true": True, "false": False}.get(value, value) for name, value in pairs}
    location = {"path": out} if table is None else {"database": out, "table": table}
    return {**location, "storage_options": options}
