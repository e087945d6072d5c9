"""Test that transient errors are recognised across wrappers and processes, and are retried."""

import errno
import os

import duckdb
import pytest

from foldloom.errors import Mistake, StepFailed, is_transient
from foldloom.utils import retries
from foldloom.utils.retries import retry_transient

FAILING_BLOCK = """
import errno, os
from pathlib import Path
from foldloom import Block, Matrix, Mistake

class Age(Block):
    failure_count: int
    code: str
    wrapper: str
    attempts_path: str

    def transform(self, rows, state):
        attempts = Path(self.attempts_path)
        with attempts.open("a") as file:
            file.write("x")
        if attempts.stat().st_size <= self.failure_count:
            code = getattr(errno, self.code)
            try:
                raise OSError(code, os.strerror(code))
            except OSError as error:
                wrapper = {"Mistake": Mistake, "RuntimeError": RuntimeError}[self.wrapper]
                raise wrapper("cannot read ages.csv") from error
        return Matrix.of({"age squared": rows.numbers("age") ** 2}, len(rows))
"""


def train_failing_block(shop, monkeypatch, **settings):
    monkeypatch.setattr(retries, "RETRY_DELAYS_SECONDS", (0, 0, 0))
    settings["attempts_path"] = str(shop.workspace_directory / "attempts")
    shop.spec["features"]["age"] = {"kind": "failing_blocks:Age", **settings}
    shop.write()
    (shop.workspace_directory / "failing_blocks.py").write_text(FAILING_BLOCK)
    return shop.train(only=["age"])


def count_attempts(shop):
    return (shop.workspace_directory / "attempts").stat().st_size


@pytest.mark.integration
@pytest.mark.parametrize("wrapper", ["Mistake", "RuntimeError"])
def test_a_transient_cause_in_a_worker_process_is_retried(shop, monkeypatch, wrapper):
    result = train_failing_block(shop, monkeypatch, failure_count=3, code="ESTALE", wrapper=wrapper)
    assert "features age" in result.computed
    assert count_attempts(shop) > 3


@pytest.mark.integration
@pytest.mark.parametrize(
    ("code", "wrapper", "expected_error", "expected_attempts"),
    [
        ("EIO", "Mistake", Mistake, 4),
        ("EACCES", "Mistake", Mistake, 1),
        ("ENOSPC", "RuntimeError", StepFailed, 1),
    ],
)
def test_attempts_are_limited(shop, monkeypatch, code, wrapper, expected_error, expected_attempts):
    with pytest.raises(expected_error, match=r"cannot read ages\.csv"):
        train_failing_block(shop, monkeypatch, failure_count=9, code=code, wrapper=wrapper)
    assert count_attempts(shop) == expected_attempts


def test_nested_retries_do_not_multiply():
    delays = []

    def raise_io_error():
        raise OSError(errno.EIO, "read failed")

    with pytest.raises(OSError, match="read failed"):
        retry_transient(lambda: retry_transient(raise_io_error, delays.append), delays.append)
    assert delays == [1, 4, 15]


def test_an_errno_that_is_only_in_the_message_is_recognised():
    message = f'Could not read from file "a.csv": {os.strerror(errno.ESTALE)}'
    assert is_transient(duckdb.IOException(message))
    assert is_transient(OSError(message))
    assert not is_transient(Mistake(message))
    assert not is_transient(duckdb.IOException("No files found"))
