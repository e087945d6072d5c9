"""Store every scored batch of a spec, whatever the destination of its scores.

versions/<name>/batches/<cutoff>[-<key digest>]-v<version>.parquet

One file holds a batch's rows and, in its metadata, its record, so one rename replaces both.
"""

import json
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from pydantic import BaseModel

from foldloom.diagnostics.drift import ColumnDrift
from foldloom.errors import DataError, UsageError
from foldloom.spec.dialect import Dialect
from foldloom.store.destinations import require_writable_directory
from foldloom.tables.main_table import MainTable
from foldloom.tables.related_table import INTERNAL_COLUMN_PREFIX, get_user_columns
from foldloom.tables.times import TimeArray, TimeKind
from foldloom.utils.files import write_atomically
from foldloom.utils.hashing import hash_json
from foldloom.versions.registry import ModelRegistry

logger = logging.getLogger("foldloom")

BATCH_FORMAT_VERSION = 1
_KEY_DIGEST_LENGTH = 12
_METADATA_KEY = b"foldloom"
_CUTOFF_COLUMN = f"{INTERNAL_COLUMN_PREFIX}cutoff"
_OUTPUT_PREFIX = f"{INTERNAL_COLUMN_PREFIX}output "  # of `prediction` and `proba_<label>`


class TableState(BaseModel):
    """Describe a related table at the time of a batch. The field names are stored keys."""

    last_time: str  # of its last regular record, for display
    end: float  # where its records end, as a value of a `TimeArray`
    unchanged_since: datetime  # the wall-clock time of the first batch that saw this `end`
    is_live: bool = True  # False if it had already ended before training


class BatchRecord(BaseModel):
    """Describe one scored batch. The field names are stored keys."""

    format: int = BATCH_FORMAT_VERSION
    # The latest cutoff of the rows, as a number or in ISO 8601. None if the model has no cutoff.
    cutoff: str | None
    cutoff_value: float | None  # the same, as a value of a `TimeArray`
    axis: TimeKind | None
    model_version: int
    row_count: int
    scored_at: datetime  # the wall-clock time, in UTC
    key: list[str]
    dialect: Dialect = Dialect()
    tables: dict[str, TableState] = {}
    drift: list[ColumnDrift] = []
    # None for the spec's own rows at one common cutoff, which replace those of an earlier run.
    key_digest: str | None = None
    is_ad_hoc: bool = False  # the caller passed the rows, although the spec has its own

    @property
    def name(self) -> str:
        """The file name without its suffix. A batch replaces the stored one of the same name."""
        parts = [format_cutoff_for_path(self.cutoff or "none"), self.key_digest]
        return "-".join([*filter(None, parts), f"v{self.model_version}"])


@dataclass(frozen=True)
class BatchRows:
    """Hold the rows of a batch and their predictions, in the same order."""

    main: MainTable  # the key columns, the columns that links refer to, and the cutoffs
    predictions: pa.Table  # `prediction` and any `proba_<label>`


class BatchHistory:
    """Manage the batches that the versions in `registry` scored."""

    def __init__(self, registry: ModelRegistry) -> None:
        self.directory = registry.directory / "batches"

    def read_records(self) -> list[BatchRecord]:
        """Return the records of all batches, sorted by cutoff and version, or else by time."""
        return sorted(map(_read_record, self.directory.glob("*-v*.parquet")), key=_get_sort_key)

    def find_record(self, name: str) -> BatchRecord | None:
        """Return the record of the batch `name`, if there is one."""
        path = self._get_path(name)
        return _read_record(path) if path.exists() else None

    def read_rows(self, record: BatchRecord) -> BatchRows:
        """Return the rows and the predictions of the batch `record`."""
        path = self._get_path(record.name)
        with translate_read_errors(path), pq.ParquetFile(path) as file:
            data = file.read().replace_schema_metadata()
        cutoffs = None
        if record.axis is not None:
            cutoffs = TimeArray(data[_CUTOFF_COLUMN].to_numpy(), record.axis, record.dialect.zone)
        columns = data.select(get_user_columns(data.column_names))
        predictions = {
            name.removeprefix(_OUTPUT_PREFIX): data[name]
            for name in data.column_names
            if name.startswith(_OUTPUT_PREFIX)
        }
        main = MainTable("rows", columns, tuple(record.key), cutoffs, dialect=record.dialect)
        return BatchRows(main, pa.table(predictions))

    def check_writable(self, consequence: str) -> bool:
        """Return whether the history can be written, or else log a warning with `consequence`."""
        try:
            require_writable_directory(self.directory, consequence)
        except UsageError as error:
            logger.warning("%s", error)
            return False
        return True

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the history's exclusive file lock for the duration of the block."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / ".lock"):
            yield

    def write_batch(self, record: BatchRecord, rows: BatchRows) -> None:
        """Store `record` and `rows` atomically, replacing the batch of the same name."""
        data = rows.main.table
        if rows.main.cutoffs is not None:
            data = data.append_column(_CUTOFF_COLUMN, [rows.main.cutoffs.values])
        for name in rows.predictions.column_names:
            data = data.append_column(_OUTPUT_PREFIX + name, rows.predictions[name])
        data = data.replace_schema_metadata({_METADATA_KEY: record.model_dump_json()})
        with write_atomically(self._get_path(record.name)) as temporary_path:
            pq.write_table(data, temporary_path)

    def _get_path(self, name: str) -> Path:
        return self.directory / f"{name}.parquet"


def hash_row_keys(rows: MainTable) -> str:
    """Return a short digest of the keys of `rows`, which does not depend on their order."""
    keys = pa.table({name: rows.keys[name].cast(pa.string()) for name in rows.keys.column_names})
    sorted_keys = keys.sort_by([(name, "ascending") for name in keys.column_names])
    return hash_json(sorted_keys.to_pydict())[:_KEY_DIGEST_LENGTH]


def format_cutoff_for_path(cutoff: str) -> str:
    """Return the formatted `cutoff` without colons, which some file systems do not allow."""
    return cutoff.replace(":", "")


def _get_sort_key(record: BatchRecord) -> tuple[float, int, bool, datetime]:
    if record.cutoff_value is None:
        return -math.inf, 0, False, record.scored_at
    return record.cutoff_value, record.model_version, record.is_ad_hoc, record.scored_at


def _read_record(path: Path) -> BatchRecord:
    with translate_read_errors(path):
        stored = json.loads(pq.read_schema(path).metadata[_METADATA_KEY])
        if stored["format"] > BATCH_FORMAT_VERSION:
            raise DataError(
                f"{path} has format {stored['format']}; this foldloom reads up to "
                f"{BATCH_FORMAT_VERSION}. Upgrade foldloom."
            )
        return BatchRecord.model_validate(stored)


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert the errors of reading the history's file `path` to a `DataError`."""
    try:
        yield
    except (ValueError, KeyError, TypeError, FileNotFoundError):
        raise DataError(f"{path} is missing or damaged. Restore it, or remove it.") from None
