"""Write a table as Parquet or CSV to an fsspec URL."""

import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any
from uuid import uuid4

import fsspec
import pyarrow as pa

from foldloom.errors import UsageError
from foldloom.inference.output import write_table

# An object appears only when its upload is complete, and its directory need not exist.
_OBJECT_STORE_PROTOCOLS = {"s3", "gs", "abfs", "oss", "memory"}


def upload_table(table: pa.Table, url: str, storage_options: dict[str, Any]) -> None:
    """Write `table` atomically to `url`, whose suffix selects Parquet or CSV.

    `storage_options` are passed to the fsspec file system.
    """
    scheme, separator, _ = url.partition("://")
    if separator and (scheme.lower() in ("http", "https") or "::" in url):
        raise UsageError("HTTP and chained URLs are read-only. Use one such as s3:// or sftp://")
    options = storage_options | {"skip_instance_cache": True}
    file_system, path = fsspec.core.url_to_fs(url, **options)
    protocols = file_system.protocol
    protocols = {protocols} if isinstance(protocols, str) else set(protocols)
    if "file" in protocols:
        write_table(table, Path(path))
        return
    with tempfile.TemporaryDirectory(prefix="foldloom-") as directory:
        local_path = Path(directory, "scores" + PurePosixPath(path).suffix)
        write_table(table, local_path)
        if protocols & _OBJECT_STORE_PROTOCOLS:
            try:
                file_system.put_file(str(local_path), path)
            except FileNotFoundError:
                raise UsageError("the bucket does not exist") from None
        else:
            _upload_and_rename(file_system, local_path, PurePosixPath(path))


def _upload_and_rename(file_system: Any, local_path: Path, path: PurePosixPath) -> None:
    temporary_path = str(path.with_name(f".{uuid4().hex}.tmp"))
    file_system.makedirs(str(path.parent), exist_ok=True)
    try:
        file_system.put_file(str(local_path), temporary_path)
        file_system.mv(temporary_path, str(path))
    except BaseException:
        with suppress(Exception):
            file_system.rm_file(temporary_path)
        raise
