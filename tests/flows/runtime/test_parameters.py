"""Test the conversion of a spec and its table overrides to and from flow parameters."""

import json

import pytest

from foldloom import DataError, Source, UsageError
from foldloom.flows.runtime.parameters import build_input_parameters, parse_table_parameters
from foldloom.project.project import ResolvedProject


def record_parameters(spec, tables):
    parameters = build_input_parameters(ResolvedProject.locate(spec, tables), spec, tables)
    return json.loads(json.dumps(parameters))


def test_recorded_tables_locate_the_same_project_from_another_directory(shop, monkeypatch):
    spec_path = shop.write()
    monkeypatch.chdir(shop.workspace_directory)
    tables = {
        "test": Source(path="test.csv", separator=",", where="age > 30"),
        "orders": shop.tables["orders"],
        "tickets": "tickets.csv",
    }
    expected = ResolvedProject.locate(spec_path, tables)
    parameters = record_parameters(spec_path, tables)
    monkeypatch.chdir(shop.workspace_directory.parent)
    project = ResolvedProject.locate(
        parameters["spec"], parse_table_parameters(parameters["tables"])
    )
    assert project.spec == expected.spec
    assert project.sources == expected.sources
    assert project.table_files == expected.table_files


def test_a_literal_credential_is_rejected_before_it_becomes_a_parameter(shop):
    source = Source(database="sqlite:///a.db", query="SELECT 1")
    source = source.replace(database="sqlite:///a.db?password=hunter2")  # skips the validation
    with pytest.raises(UsageError, match='table "tickets"') as raised:
        record_parameters(shop.write(), {"tickets": source})
    assert "hunter2" not in str(raised.value)


def test_a_missing_snapshot_is_a_data_error(shop, tmp_path):
    tables = parse_table_parameters({"orders": {"snapshot": str(tmp_path / "absent.parquet")}})
    with pytest.raises(DataError, match="pass the DataFrame again"):
        ResolvedProject.locate(shop.write(), tables)


def test_spec_directory_is_rejected_for_a_spec_file(shop, tmp_path):
    with pytest.raises(UsageError, match="spec_directory applies only to"):
        ResolvedProject.locate(shop.write(), spec_directory=tmp_path)
