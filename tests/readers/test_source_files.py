"""Test tables of several files, corrupt files and transient I/O errors."""

import errno
import gzip
import os
from datetime import date, datetime

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from foldloom.errors import DataError, is_transient
from foldloom.project import inputs
from foldloom.readers import csv
from foldloom.readers.read import read_table
from foldloom.spec.read_options import ReadOptions

CONTENT = ("a,b\n" + "".join(f"{row},{row * 7919 % 1000}\n" for row in range(60_000))).encode()
GZIP = gzip.compress(CONTENT)
ZSTD = pa.compress(CONTENT, "zstd", asbytes=True)


@pytest.fixture
def paths(tmp_path):
    """Return two Parquet files, and the path of a CSV file that the test writes."""
    paths = [tmp_path / name for name in ("a.parquet", "b.parquet", "c.csv")]
    pq.write_table(pa.table({"x": [1], "code": [7], "day": [None]}), paths[0])
    pq.write_table(pa.table({"Code": ["A"], "x": [1.5], "day": [date(2024, 1, 2)]}), paths[1])
    return paths


def test_files_share_one_type_per_column(paths):
    paths[2].write_text("day;x;code\n13.02.2024;3;007\n")
    assert read_table(paths, ReadOptions(), "t").to_pydict() == {
        "x": [1.0, 1.5, 3.0],
        "code": ["007", "A", "007"],
        "day": [None, date(2024, 1, 2), date(2024, 2, 13)],
    }


def test_file_that_lacks_a_column_is_rejected(paths):
    paths[2].write_text("x,code\n3,B\n")
    with pytest.raises(DataError, match=r'a\.parquet has a column "day" that .*c\.csv lacks'):
        read_table(paths, ReadOptions(), "t")


@pytest.mark.parametrize("encoding", [None, "cp1252"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv.zst", ZSTD[:-900]),
        ("t.csv.zst", ZSTD + ZSTD[:20]),
        ("t.csv.gz", GZIP[:-8] + bytes(4) + GZIP[-4:]),
        ("t.csv.gz", GZIP[:-4]),
    ],
    ids=["truncated zstd", "truncated second frame", "wrong checksum", "truncated trailer"],
)
def test_corrupt_compressed_file_is_rejected(tmp_path, name, content, encoding):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=f"{name} cannot be read"):
        read_table([tmp_path / name], ReadOptions(encoding=encoding), "t")


def test_int96_timestamps_do_not_overflow(tmp_path):
    times = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2024, 2, 13, 9, 30, 0, 7)]
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"t": times}), path, use_deprecated_int96_timestamps=True)
    assert read_table([path], ReadOptions(), "t")["t"].to_pylist() == times


def test_transient_duckdb_error_stays_transient(tmp_path, monkeypatch):
    class FailingConnection:
        def __enter__(self):
            return self

        def __exit__(self, *arguments):
            return None

        def sql(self, query, params):
            reason = os.strerror(errno.ESTALE)
            raise duckdb.IOException(f'IO Error: Could not read from file "t.csv": {reason}')

    monkeypatch.setattr(csv, "connect_for_reading", lambda input_bytes: FailingConnection())
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    with pytest.raises(DataError, match=r"t\.csv cannot be read") as raised:
        read_table([tmp_path / "t.csv"], ReadOptions(), "t")
    assert is_transient(raised.value)


@pytest.mark.integration
def test_opening_a_project_retries_transient_errors(shop, monkeypatch):
    def fail_once(function):
        errors = [OSError(errno.EIO, os.strerror(errno.EIO))]

        def call_function(*arguments):
            if errors:
                raise errors.pop()
            return function(*arguments)

        return call_function

    monkeypatch.setattr("foldloom.utils.retries.RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setattr(inputs, "hash_file", fail_once(inputs.hash_file))
    monkeypatch.setattr(csv, "find_header", fail_once(csv.find_header))
    profile = shop.write_and_open_project().profile_dataset()
    assert profile.row_count == len(shop.tables["train"])
