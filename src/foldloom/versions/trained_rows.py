"""Read the keys and the cutoffs of the rows that a model version was trained on."""

from pathlib import Path

import pyarrow as pa

from foldloom.store.state import read_parquet
from foldloom.store.version_files import TRAINING_CUTOFFS_FILE_NAME
from foldloom.utils.arrays import Array


def read_training_keys(directory: Path) -> pa.Table:
    """Return the key of each training row of the version in `directory`."""
    return read_parquet(directory / "training_keys.parquet")


def read_training_cutoffs(directory: Path) -> Array | None:
    """Return the cutoff of each training row of the version in `directory`, if it has cutoffs."""
    path = directory / TRAINING_CUTOFFS_FILE_NAME
    return read_parquet(path)["cutoff"].to_numpy() if path.is_file() else None
