"""Identify the contents of files and in-memory tables, in far less time than reading them takes."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import xxhash

from foldloom.utils.arrow_columns import is_text
from foldloom.utils.hashing import hash_file

if TYPE_CHECKING:
    import pandas as pd

# Upper bounds of a file system's timestamp resolution, in seconds.
_FINE_RESOLUTION = 0.05  # one tick of the kernel's clock
_COARSE_RESOLUTION = 2.05  # FAT; HFS+, ext3 and some network file systems count whole seconds
_NANOSECONDS_PER_SECOND = 10**9


@dataclass(frozen=True)
class _FileRecord:
    status: tuple[int, ...]
    settles_at: float  # from this `time.monotonic()` on, any write changes `status`
    hashed_at: float
    digest: str


class FileFingerprinter:
    """Compute the digests of one table's files, and reuse them while the files' status proves it.

    A write within the timestamp resolution can leave the status equal. So a digest is reused only
    if it was computed after the status had been observed for that long. The timestamps are never
    compared with this machine's clock, which may differ from a file server's.
    """

    def __init__(self) -> None:
        self._records: dict[Path, _FileRecord] = {}

    def fingerprint_files(self, paths: Sequence[Path]) -> object | None:
        """Return a value that changes with `paths` or their contents; None if unreadable."""
        try:
            records = {path: self._update_record(path) for path in paths}
        except OSError:  # reading the table reports it
            return None
        self._records = records
        return [(path, record.status, record.digest) for path, record in records.items()]

    def _update_record(self, path: Path) -> _FileRecord:
        stat = _read_status(path)
        status = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        now = time.monotonic()
        record = self._records.get(path)
        if record is None or record.status != status:
            is_fine = all(timestamp % _NANOSECONDS_PER_SECOND for timestamp in status[-2:])
            resolution = _FINE_RESOLUTION if is_fine else _COARSE_RESOLUTION
            return _FileRecord(status, now + resolution, now, hash_file(path))
        if record.hashed_at < record.settles_at:
            return _FileRecord(status, record.settles_at, now, hash_file(path))
        return record


def _read_status(path: Path) -> os.stat_result:
    with path.open("rb", buffering=0) as file:  # NFS refreshes its cached attributes on open
        return os.fstat(file.fileno())


@dataclass(frozen=True, eq=False)
class Identity:
    """Compare immutable data by its `addresses`, which `owner` keeps from being reused."""

    addresses: object
    owner: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self.addresses == other.addresses


def fingerprint_frame(frame: "pd.DataFrame") -> object | None:
    """Return a value that changes with the contents of `frame`, or None for unsupported types."""
    columns: list[tuple[object, pd.Series[Any] | pd.Index[Any]]] = list(frame.items())
    columns += [
        (name, frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None
    ]
    try:
        return [(repr(name), _fingerprint_column(values)) for name, values in columns]
    except (pa.ArrowException, TypeError):
        return None


def _fingerprint_column(values: "pd.Series[Any] | pd.Index[Any]") -> object:
    import pandas as pd

    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = pd.Series(pd.Categorical(values).codes, copy=False)
        return _fingerprint_column(codes), _fingerprint_column(dtype.categories)
    if dtype == np.dtype(object) or isinstance(values.array, pd.arrays.StringArray):
        # The cells that a table can use, such as strings, numbers and dates, are immutable.
        cells = np.asarray(values)
        return Identity(xxhash.xxh3_128_digest(cells.tobytes()), cells.copy())
    if isinstance(dtype, np.dtype):
        return dtype, xxhash.xxh3_128_digest(np.ascontiguousarray(values).view(np.uint8).data)
    column = pa.chunked_array(pa.array(values.array, from_pandas=True))
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    extents = [(chunk.offset, len(chunk)) for chunk in column.chunks]
    buffers = [buffer for chunk in column.chunks for buffer in chunk.buffers()]
    if is_text(column.type):  # unlike numbers, Arrow's text never shares memory with NumPy
        addresses = [buffer and buffer.address for buffer in buffers]
        return column.type, extents, Identity(addresses, column)
    return column.type, extents, [buffer and xxhash.xxh3_128_digest(buffer) for buffer in buffers]
