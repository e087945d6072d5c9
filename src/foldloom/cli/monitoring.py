"""The command that monitors scored batches."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from foldloom.cli.options import DataDirectoryOption, JsonOption, SpecArgument

if TYPE_CHECKING:
    from foldloom.versions.monitoring import MonitoringResult


def monitor_model(
    spec: SpecArgument,
    data: DataDirectoryOption = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The page. Default: versions/NAME/monitoring.html."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare past scores with their outcomes, and with the score that was expected."""
    from foldloom.versions.monitoring import monitor_batches

    result = monitor_batches(spec, data=data, out=out)
    if as_json:
        print(json.dumps(result.to_json(), allow_nan=False))
    else:
        _print_result(result)


def _print_result(result: "MonitoringResult") -> None:
    from foldloom.cli.printing import print_notes, print_table

    columns = {
        "cutoff": ("cutoff", ""),
        "model_version": ("version", "d"),
        "status": ("status", ""),
        "row_count": ("rows", ","),
        "labelled_row_count": ("labelled", ","),
        "metric": ("metric", ""),
        "score": ("score", ".4g"),
        "score_low": ("95% from", ".4g"),
        "score_high": ("to", ".4g"),
        "expected_score": ("expected", ".4g"),
        "prior_score": ("prior", ".4g"),
        "label_mean": ("mean label", ".4g"),
        "prediction_mean": ("mean prediction", ".4g"),
        "drift": ("drifted", "d"),
    }
    if result.batches:
        print_table([batch.to_table_row() for batch in result.batches], columns)
    for batch in result.batches:
        prefix = f"{batch.period}, version {batch.model_version}: "
        print_notes([prefix + note for note in batch.notes])
    print(result.summary)
    if result.page:
        print(f"Wrote {result.page}")
