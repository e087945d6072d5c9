"""A canonical form of skops archives, so that equal fits give equal bytes in any process.

skops names objects and files after memory addresses or UUIDs, writes sets in hash order, stamps
each file with the time, and copies the uninitialised padding of structured arrays.
"""

import io
import itertools
import json
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np

_SCHEMA_FILE_NAME = "schema.json"


def canonicalize_archive(data: bytes) -> bytes:
    """Return an archive that skops loads as the same object as `data`."""
    output = io.BytesIO()
    with ZipFile(io.BytesIO(data)) as source, ZipFile(output, "w") as archive:
        schema = json.loads(source.read(_SCHEMA_FILE_NAME))
        new_ids = itertools.count(1)
        ids: dict[int, int] = {}
        file_names: dict[str, str] = {}
        for node in _iterate_nodes(schema):
            if "__id__" in node:
                new_id = next(new_ids)
                # Whether equal strings or numbers are one object depends on interning.
                is_shareable = node["__loader__"] != "JsonNode"
                node["__id__"] = ids.setdefault(node["__id__"], new_id) if is_shareable else new_id
            if (name := node.get("file")) is not None:
                if name not in file_names:
                    file_names[name] = f"{len(file_names)}.{name.rpartition('.')[2]}"
                    content = source.read(name)
                    if name.endswith(".npy"):
                        content = _clear_padding(content)
                    archive.writestr(ZipInfo(file_names[name]), content)  # dated 1980
                node["file"] = file_names[name]
        archive.writestr(ZipInfo(_SCHEMA_FILE_NAME), json.dumps(schema))
    return output.getvalue()


def _iterate_nodes(value: Any) -> Iterator[dict[str, Any]]:
    """Yield the schema's nodes depth first, after sorting the members of each set in place."""
    if isinstance(value, dict):
        loader = value.get("__loader__")
        if isinstance(loader, str):
            if loader == "SetNode":
                value["content"].sort(key=lambda member: json.dumps(_omit_ids(member)))
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _iterate_nodes(item)


def _omit_ids(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _omit_ids(item) for key, item in value.items() if key != "__id__"}
    return [_omit_ids(item) for item in value] if isinstance(value, list) else value


def _clear_padding(content: bytes) -> bytes:
    array = np.load(io.BytesIO(content), allow_pickle=False)
    if array.dtype.names is None:
        return content
    zeroed = np.zeros(array.shape, array.dtype)
    output = io.BytesIO()
    for name in array.dtype.names:
        zeroed[name] = array[name]
    np.save(output, zeroed, allow_pickle=False)
    return output.getvalue()
