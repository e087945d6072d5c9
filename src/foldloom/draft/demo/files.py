"""Write a demo's tables and spec to a directory, without overwriting a user's files."""

import datetime
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from foldloom.draft.demo.events import generate_shop_events
from foldloom.draft.demo.shop import generate_shop_tables
from foldloom.errors import UsageError
from foldloom.store.destinations import parse_output_path, require_writable_directory
from foldloom.utils.files import write_atomically


def write_demo(directory: Path, *, with_spec: bool = True) -> Path:
    """Write the labelled tables and, if `with_spec`, their spec to `directory`.

    Return the spec's path. Existing files are not overwritten.
    """
    parse_output_path(directory, "DIR")
    spec_path = directory.expanduser() / "spec.yaml"
    spec_content = Path(__file__).with_name("spec.yaml").read_bytes()
    contents = _encode_tables(generate_shop_tables(), spec_path.parent)
    is_demo = spec_path.is_file() and spec_path.read_bytes().startswith(
        spec_content.splitlines()[0]
    )
    existing = [path for path in (spec_path, *contents) if path.exists()]
    if existing and not is_demo:
        raise UsageError(f"{existing[0]} exists already. Give the demo an empty directory.")
    if with_spec:
        contents = {spec_path: spec_content} | contents
    _write_files(spec_path.parent, {path: contents[path] for path in contents if not path.exists()})
    return spec_path


def write_event_demo(directory: Path, until: datetime.date, *, with_spec: bool = True) -> Path:
    """Write the events before `until` and, if `with_spec`, their spec to `directory`.

    Return the spec's path. An existing spec is kept, and an existing table is only appended to.
    """
    parse_output_path(directory, "DIR")
    spec_path = directory.expanduser() / "spec.yaml"
    contents = _encode_tables(generate_shop_events(until), spec_path.parent)
    for path in [path for path in contents if path.exists()]:
        existing_content = path.read_bytes()
        if existing_content == contents[path]:
            del contents[path]
        elif not contents[path].startswith(existing_content):
            raise UsageError(
                f"{path} exists already, and has rows that the synthetic events before {until} do "
                "not have. Give the demo a later date or an empty directory."
            )
    if with_spec and not spec_path.exists():
        contents[spec_path] = Path(__file__).with_name("events.yaml").read_bytes()
    _write_files(spec_path.parent, contents)
    return spec_path


def _encode_tables(tables: Mapping[str, pa.Table], directory: Path) -> dict[Path, bytes]:
    """Return the CSV content of each of `tables`, by its path in `directory`."""
    contents = {}
    for name, table in tables.items():
        stream = pa.BufferOutputStream()
        csv.write_csv(table, stream)
        contents[directory / f"{name}.csv"] = stream.getvalue().to_pybytes()
    return contents


def _write_files(directory: Path, contents: Mapping[Path, bytes]) -> None:
    require_writable_directory(directory.absolute(), "Give the demo another directory.")
    for path, content in contents.items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
