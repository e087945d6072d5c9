"""Download the files at an fsspec URL, which names a file, a directory or a glob."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec

from foldloom.readers.file_listing import ALL_FILES_GLOB, find_matching_files

CONNECT_TIMEOUT_SECONDS = 30.0
READ_TIMEOUT_SECONDS = 60.0  # without a byte from the server


def download_files(url: str, storage_options: dict[str, Any], output_directory: Path) -> list[Path]:
    """Download the files at `url` into `output_directory`, and return them in sorted order.

    `storage_options` are passed to the fsspec file system.
    """
    # A cached file system would reuse the listings of an earlier run in this process.
    storage_options = _add_http_timeouts(url, storage_options) | {"skip_instance_cache": True}
    file_system, path = fsspec.core.url_to_fs(url, **storage_options)
    is_http = path.startswith(("http://", "https://"))  # then ? starts the query string
    remote_paths = _find_remote_files(file_system, path, is_http)
    if not remote_paths:
        raise FileNotFoundError
    local_paths = []
    for index, remote_path in enumerate(sorted(remote_paths, key=PurePosixPath)):
        name = remote_path.partition("?")[0] if is_http else remote_path
        local_path = output_directory / f"{index}{_extract_suffixes(name)}"
        file_system.get_file(remote_path, str(local_path))
        local_paths.append(local_path)
    return local_paths


def _find_remote_files(file_system: Any, path: str, is_http: bool) -> list[str]:
    def list_directory(directory: str) -> list[tuple[str, bool]]:
        # Object stores list an empty object named `directory/` as a file.
        return [
            (entry["name"], entry["type"] == "directory" or entry["name"].endswith("/"))
            for entry in file_system.ls(directory, detail=True)
        ]

    wildcard = re.search(r"\*" if is_http else r"[*?[]", path)
    if wildcard:
        root = path[: path.rfind("/", 0, wildcard.start()) + 1]
        return find_matching_files(root, path.removeprefix(root).split("/"), list_directory)
    if file_system.info(path)["type"] == "directory":
        return find_matching_files(path, ALL_FILES_GLOB, list_directory)
    return [path]


def _add_http_timeouts(url: str, storage_options: dict[str, Any]) -> dict[str, Any]:
    """Replace aiohttp's total timeout of five minutes by connect and read timeouts."""
    match = re.search(r"(?:^|::)(https?)://", url)
    if match is None:
        return storage_options
    if match.start() == 0:
        return _add_client_timeout(storage_options)
    # A chained URL, such as zip://a.csv::https://host/a.zip, has options for each protocol.
    protocol = match[1]
    return storage_options | {protocol: _add_client_timeout(storage_options.get(protocol, {}))}


def _add_client_timeout(http_options: dict[str, Any]) -> dict[str, Any]:
    import aiohttp

    timeout = aiohttp.ClientTimeout(
        total=None, sock_connect=CONNECT_TIMEOUT_SECONDS, sock_read=READ_TIMEOUT_SECONDS
    )
    client_options = {"timeout": timeout} | http_options.get("client_kwargs", {})
    return http_options | {"client_kwargs": client_options}


def _extract_suffixes(name: str) -> str:
    """Return the suffixes of `name`, such as .csv.gz. The rest of it may contain a credential."""
    match = re.search(r"(\.[a-z][a-z0-9]{1,6})?(\.gz|\.zst)?$", name, re.IGNORECASE)
    return match[0] if match else ""
