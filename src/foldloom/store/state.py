"""Save and load the fitted state of blocks and models, without pickle."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load_file, save

from foldloom.errors import SpecError
from foldloom.utils.files import read_json

# Each value is JSON data, a numpy array, an Arrow table, or bytes in a library's native format.
# The key of a bytes value is a file name, such as "booster.ubj".
State = dict[str, Any]


def save_state(state: State, directory: Path) -> None:
    """Write `state` to `directory` as JSON, safetensors, Parquet and raw files."""
    directory.mkdir(parents=True, exist_ok=True)
    json_values: State = {}
    arrays = {}
    for name, value in state.items():
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            arrays[name] = np.asarray(value, order="C")
        elif isinstance(value, pa.Table):
            pq.write_table(value, directory / f"table.{name}.parquet", compression="zstd")
        elif isinstance(value, bytes):
            (directory / f"file.{name}").write_bytes(value)
        else:
            json_values[name] = value
    if arrays:
        # `save_file` would create the file with mode 0600, whatever the umask.
        (directory / "arrays.safetensors").write_bytes(save(arrays))
    (directory / "values.json").write_text(json.dumps(json_values, default=_convert_numpy_scalar))


def load_state(files: Mapping[str, Path], prefix: str = "state/") -> State:
    """Return the state that is saved in those of `files` whose names start with `prefix`."""
    state: State = {}
    for full_name, path in files.items():
        if not full_name.startswith(prefix):
            continue
        kind, _, name = full_name.removeprefix(prefix).partition(".")
        if kind == "values":
            state |= read_json(path)
        elif kind == "arrays":
            state |= load_file(path)
        elif kind == "table":
            state[name.removesuffix(".parquet")] = read_parquet(path)
        elif kind == "file":
            state[name] = path.read_bytes()
    return state


def read_parquet(path: Path, columns: list[str] | None = None) -> pa.Table:
    """Return `columns`, or all columns if None, of the Parquet file `path`."""
    # ParquetFile skips the dataset machinery, which takes longer to import than a read takes.
    with pq.ParquetFile(path) as file:
        return file.read(columns)


def _convert_numpy_scalar(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise SpecError(
        f"learned state cannot hold a {type(value).__name__}. It may hold JSON data, numeric "
        "numpy arrays, Arrow tables and bytes."
    )
