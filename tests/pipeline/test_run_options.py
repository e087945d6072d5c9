"""Test the validation and the serialization of run options."""

import math

import pytest

from foldloom.errors import UsageError
from foldloom.pipeline.run_options import RunOptions


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 0}, "from 1 to 100, not 0"),
        ({"seeds": 101}, "from 1 to 100, not 101"),
        ({"time_limit": 0}, "above 0 seconds"),
        ({"time_limit": math.nan}, "above 0 seconds"),
        ({"time_limit": 60, "until": "features"}, "requires a full run"),
    ],
    ids=str,
)
def test_invalid_options_raise_usage_error(options, message):
    with pytest.raises(UsageError, match=message):
        RunOptions(**options)


def test_deadline_counts_from_the_creation_time():
    assert RunOptions(time_limit=60, created_at=100).deadline == 160


def test_parameters_have_absolute_paths_and_lists_of_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parameters = RunOptions(data="data", out="out", only="trees", force=None).to_parameters()
    assert parameters["data"] == str(tmp_path / "data")
    assert parameters["out"] == str(tmp_path / "out")
    assert parameters["only"] == ["trees"]
    assert parameters["force"] == []
