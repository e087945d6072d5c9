"""The `gc` command."""

from typing import Annotated

import typer

from foldloom.cli.options import SpecArgument


def collect_store_garbage(
    spec: SpecArgument,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Report the size without removing files.")
    ] = False,
    older_than: Annotated[
        float | None,
        typer.Option(metavar="DAYS", help="Retain artifacts used within DAYS. Default: 7."),
    ] = None,
) -> None:
    """Garbage-collect cached artifacts that no spec's latest run uses."""
    from rich.filesize import decimal

    from foldloom.spec.document import read_spec_document
    from foldloom.store.artifact_store import ArtifactStore, get_default_store_directory
    from foldloom.store.garbage_collection import DEFAULT_RETENTION_DAYS, collect_garbage

    read_spec_document(spec)  # a mistyped path must not select a different store
    store = ArtifactStore(get_default_store_directory(spec.absolute().parent))
    retention_days = DEFAULT_RETENTION_DAYS if older_than is None else older_than
    result = collect_garbage(store, older_than_days=retention_days, dry_run=dry_run)
    if result.is_store_in_use:
        print(
            f"A run is using {store.root_directory}, so nothing can be removed. "
            "Try again when it ends."
        )
    else:
        amount = f"{decimal(result.freed_bytes)} in {result.file_count:,} files"
        print(f"{'Would free' if dry_run else 'Freed'} {amount} of {store.root_directory}")
