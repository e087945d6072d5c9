"""Resolve the destination of a batch's scores, and write them there."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from foldloom.errors import Mistake, UsageError
from foldloom.inference.destinations.score_table import ScoreTable
from foldloom.inference.output import check_output_suffix, write_table
from foldloom.readers.remote.access import run_remote_operation
from foldloom.readers.sources import resolve_source_path
from foldloom.spec.placeholders import PLACEHOLDER_PATTERN, PlaceholderResolver
from foldloom.spec.schema import Source
from foldloom.spec.scoring import Destination
from foldloom.spec.validation import validate_settings
from foldloom.store.destinations import parse_output_path

DestinationInput: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Destination

CUTOFF_PLACEHOLDER = "{cutoff}"
_DATABASE_SCHEMES = ("postgres", "sqlite", "mysql", "mariadb", "mssql", "oracle")


def parse_destination(out: DestinationInput, base_directory: Path) -> Destination:
    """Return `out` as a `Destination`, with a relative path resolved against `base_directory`."""
    if not isinstance(out, Destination):
        settings = dict(out) if isinstance(out, Mapping) else out
        try:
            out = validate_settings(
                Destination, os.fspath(settings) if isinstance(settings, os.PathLike) else settings
            )
        except Mistake as error:  # an argument, so the error must not point to a line of the spec
            raise UsageError(f"out: {error}") from None
    source = _as_source(out)
    if out.path and source.is_url and out.path.startswith(_DATABASE_SCHEMES):
        raise UsageError(
            "out is the URL of a database, so it needs a table. Pass --out-table, or write "
            "{database: URL, table: NAME}."
        )
    if out.path and not source.needs_fetch:
        parse_output_path(out.path)  # rejects a URL whose slashes `Path` has collapsed
    resolved = resolve_source_path(source, base_directory)
    if out.path and resolved.path:
        # A placeholder can hold the suffix, which is then checked when the file is written.
        if not PLACEHOLDER_PATTERN.search(out.path.rpartition("/")[2]):
            check_output_suffix(out.path)
        return out.replace(path=resolved.path)
    return out.replace(database=resolved.database)


def fill_cutoff_placeholder(destination: Destination, cutoff: str | None) -> Destination:
    """Return `destination` with `cutoff` in place of each `{cutoff}` in its path."""
    if CUTOFF_PLACEHOLDER not in (destination.path or ""):
        return destination
    assert destination.path is not None
    if cutoff is None:
        raise UsageError(f"out contains {CUTOFF_PLACEHOLDER}, but the batch has no cutoff.")
    return destination.replace(path=destination.path.replace(CUTOFF_PLACEHOLDER, cutoff))


def get_local_path(destination: Destination) -> Path | None:
    """Return the file of `destination`, or None unless that is a plain local path."""
    if destination.path is None or _as_source(destination).needs_fetch:
        return None
    return Path(destination.path)


def format_destination(destination: Destination) -> str:
    """Return a description of `destination`, with placeholders for credentials unsubstituted."""
    return destination.path or f'the table "{destination.table}" of {destination.database}'


def write_scores(scores: ScoreTable, destination: Destination) -> None:
    """Write `scores` atomically to `destination`."""
    if path := get_local_path(destination):
        write_table(scores.table, path)
        return

    def write_remotely(placeholders: PlaceholderResolver) -> None:
        # The imports are lazy, so that a local file loads neither SQLAlchemy nor fsspec.
        url = placeholders.substitute_url(destination.database or destination.path or "")
        if destination.table:
            from foldloom.inference.destinations.database import write_database_table

            write_database_table(scores, url, destination.table)
        else:
            from foldloom.inference.destinations.upload import upload_table

            upload_table(scores.table, url, placeholders.substitute(destination.storage_options))

    run_remote_operation(
        write_remotely,
        f"cannot write to {format_destination(destination)}",
        is_database=bool(destination.database),
    )


def _as_source(destination: Destination) -> Source:
    return Source().replace(path=destination.path, database=destination.database)
