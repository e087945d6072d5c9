"""Fetch a remote table into a directory, with retries and without credentials in errors."""

from pathlib import Path
from uuid import uuid4

from foldloom.readers.remote.access import run_remote_operation
from foldloom.spec.placeholders import PlaceholderResolver
from foldloom.spec.schema import Source


def fetch_table(source: Source, table_name: str, output_directory: Path) -> list[Path]:
    """Fetch `source` into `output_directory`, and return its files in order.

    Raises:
        DataError: If the failure is permanent. The message names `table_name`.
        StepFailed: If a transient failure persists through all retries.
    """
    return run_remote_operation(
        lambda placeholders: _fetch_files(
            source, table_name, placeholders, output_directory / uuid4().hex
        ),
        f'table "{table_name}": cannot read {source.location}',
        is_database=bool(source.database),
    )


def _fetch_files(
    source: Source, table_name: str, placeholders: PlaceholderResolver, output_directory: Path
) -> list[Path]:
    # The imports are lazy, so that local tables load neither SQLAlchemy nor fsspec.
    output_directory.mkdir()
    if source.database:
        from foldloom.readers.remote.database import snapshot_query

        url = placeholders.substitute_url(source.database)
        query = placeholders.substitute(source.query)
        return [snapshot_query(url, query, table_name, output_directory)]
    from foldloom.readers.remote.files import download_files

    url = placeholders.substitute_url(source.path or "")
    return download_files(url, placeholders.substitute(source.storage_options), output_directory)
