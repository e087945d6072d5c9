"""Test the expansion of directories and globs."""

import errno
import os
from pathlib import Path

import pytest

from foldloom.errors import DataError
from foldloom.readers.sources import find_files


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("", ["2024/b.csv", "_day=1/c.csv", "a.csv"]),
        ("**", ["2024/b.csv", "_day=1/c.csv", "a.csv"]),
        ("**/*.csv", ["2024/b.csv", "_day=1/c.csv", "a.csv"]),
        ("*/*.csv", ["2024/b.csv", "_day=1/c.csv"]),
        ("*", ["a.csv"]),
        ("_temporary", ["_temporary/0/d.csv"]),
        ("_t*/*/d.csv", ["_temporary/0/d.csv"]),
    ],
)
def test_hidden_directories_are_skipped_unless_named(tmp_path, pattern, expected):
    root = tmp_path / ".cache" / "events [1]"
    hidden_names = [".ipynb_checkpoints/a.csv", "2024/.old/b.csv", "_temporary/0/d.csv", "_SUCCESS"]
    for name in ("a.csv", "2024/b.csv", "_day=1/c.csv", *hidden_names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    assert find_files(str(root / pattern), "t") == tuple(root / name for name in expected)


def test_unreadable_directory_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "locked").mkdir()
    (tmp_path / "a.csv").touch()
    scan_directory = os.scandir

    def deny_access(path):
        if Path(path).name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scan_directory(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", deny_access)
        with pytest.raises(DataError, match="locked: Permission denied"):
            find_files(str(tmp_path), "t")
