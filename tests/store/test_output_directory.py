"""Test that publishing replaces the files of an output directory atomically."""

import itertools
import os

import pytest
from support import read_output_files

from foldloom.store.output_directory import publish_files


def create_files(directory, label, names):
    """Create a file in `directory` for each of `names`, and return their paths by name."""
    directory.mkdir()
    paths = {name: directory / name.replace("/", "-") for name in names}
    for name, path in paths.items():
        path.write_text(f"{label} {name}")
    return paths


def publish_with_crash(output_directory, files, max_operation_count):
    """Publish in a child process that exits without cleanup after so many file operations.

    Returns:
        Whether publishing finished within `max_operation_count` operations.
    """
    if child_pid := os.fork():
        return os.waitpid(child_pid, 0)[1] == 0
    counter = itertools.count()

    def wrap_operation(operation):
        def call_or_exit(*args, **kwargs):
            if next(counter) >= max_operation_count:
                os._exit(1)
            return operation(*args, **kwargs)

        return call_or_exit

    for name in ("replace", "link", "symlink", "unlink", "rmdir", "fsync"):
        setattr(os, name, wrap_operation(getattr(os, name)))
    publish_files(output_directory, files)
    os._exit(0)


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_crash_at_any_operation_leaves_the_complete_old_or_new_result(tmp_path):
    old = create_files(tmp_path / "old", "old", ["a.parquet", "model/model.json", "model/gone/x"])
    new = create_files(tmp_path / "new", "new", ["a.parquet", "model/model.json", "model/added/y"])
    user_files = {"notes.txt": b"mine", "model/card.md": b"mine too"}
    old_contents = {name: path.read_bytes() for name, path in old.items()} | user_files
    new_contents = {name: path.read_bytes() for name, path in new.items()} | user_files
    observed_versions = []
    for operation_count in itertools.count():
        directory = tmp_path / f"out {operation_count}"
        publish_files(directory, old)
        for name, content in user_files.items():
            (directory / name).write_bytes(content)
        has_finished = publish_with_crash(directory, new, operation_count)
        observed_versions.append([old_contents, new_contents].index(read_output_files(directory)))
        publish_files(directory, new)
        assert read_output_files(directory) == new_contents
        assert not [path for path in directory.rglob("*") if path.is_symlink()]
        if has_finished:
            break
    assert observed_versions == sorted(observed_versions)
    assert min(observed_versions.count(0), observed_versions.count(1)) > 5


def test_publishing_works_without_symlink_support(tmp_path, monkeypatch):
    def raise_unsupported(*args, **kwargs):
        raise OSError("not supported")

    monkeypatch.setattr(os, "symlink", raise_unsupported)
    publish_files(tmp_path / "out", create_files(tmp_path / "old", "old", ["a", "b"]))
    publish_files(tmp_path / "out", create_files(tmp_path / "new", "new", ["a", "model/c"]))
    assert read_output_files(tmp_path / "out") == {"a": b"new a", "model/c": b"new model/c"}
