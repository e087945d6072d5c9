"""The `init` command."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from foldloom.errors import UsageError
from foldloom.readers.column_names import match_column
from foldloom.store.destinations import parse_output_path, require_writable_file


def init_spec(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A directory of tables.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: spec.yaml in DIR.")
    ] = None,
    train: Annotated[Path | None, typer.Option(metavar="FILE", help="The training table.")] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The target: a column or an SQL expression."),
    ] = None,
    cutoff: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN_OR_TIME",
            help='Point-in-time cutoff: features use only earlier rows; "none" uses all.',
        ),
    ] = None,
    horizon: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="The label window after the cutoff."),
    ] = None,
    entity: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="For raw events: the entities to predict for."),
    ] = None,
    events: Annotated[
        str | None,
        typer.Option(metavar="TABLE", help="For raw events: the table that defines activity."),
    ] = None,
    predict: Annotated[
        str | None,
        typer.Option(metavar="QUESTION", help="For raw events: activity, churn, spend or count."),
    ] = None,
    every: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="For raw events: the interval between cutoffs."),
    ] = None,
    active_within: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="For raw events: how recent an entity's last event must be."
        ),
    ] = None,
) -> None:
    """Draft a commented spec from a directory of tables: raw events, or labelled rows."""
    from foldloom.draft import draft_spec

    out = out or directory / "spec.yaml"
    path = parse_output_path(out)
    if os.path.lexists(path):
        raise UsageError(f"{out} exists already. Remove it, or name another file with --out.")
    require_writable_file(path)
    draft = draft_spec(
        directory,
        out=path,
        train=train,
        target=target,
        cutoff=cutoff,
        horizon=horizon,
        entity=entity,
        events=events,
        predict=predict,
        every=every,
        active_within=active_within,
        ask_cutoff=_prompt_for_cutoff if _is_interactive() else None,
        ask_choice=_prompt_for_choice if _is_interactive() else None,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(draft.text)
    print(*draft.summary_lines, sep="\n")
    print(f"Wrote {out}. Check its guesses, then: foldloom run {shlex.quote(str(out))}")


def _is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()


def _prompt_for_cutoff(question: str) -> str:
    print(question)
    answer: str = typer.prompt("Cutoff")
    return answer.strip()


def _prompt_for_choice(question: str, choices: Sequence[str]) -> str:
    print(question)
    while True:
        answer: str = typer.prompt("Choice").strip()
        if choice := match_column(answer, choices):
            return choice
        print(f'"{answer}" is not one of the choices.')
