"""Keep a related table that is too large for memory in a temporary directory."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from foldloom.tables.related_table import RelatedTable


def create_temporary_table(write_table: Callable[[Path], RelatedTable]) -> RelatedTable:
    """Return what `write_table` writes to a new directory, which is removed with the result."""
    directory = Path(tempfile.mkdtemp(prefix="foldloom-table-"))
    try:
        table = write_table(directory)
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    weakref.finalize(table, _remove_directory, directory, os.getpid())
    return table


def is_table_readable(table: RelatedTable) -> bool:
    """Return False if the file of `table` is gone, as after a cleanup of old temporary files."""
    return isinstance(table.source, pa.Table) or table.source.path.is_file()


def _remove_directory(directory: Path, owner_process_id: int) -> None:
    if os.getpid() == owner_process_id:  # a forked worker shares the directory with its parent
        shutil.rmtree(directory, ignore_errors=True)
