"""Test that no command overwrites an input, adds a part to one, or writes to a URL."""

import os
import sqlite3
from pathlib import Path

import pandas as pd
import pytest
from support import read_output_files
from typer.testing import CliRunner

from foldloom import Mistake, flows
from foldloom.cli.main import app
from foldloom.pipeline.input_guard import InputGuard
from foldloom.readers.sources import find_files
from foldloom.spec.schema import Source


@pytest.fixture
def project(shop, monkeypatch):
    """Return the shop with one small model, and make it the working directory."""
    shop.spec |= {"models": {"lightgbm": {"rounds": 2}}, "folds": {"count": 2}}
    shop.write()
    monkeypatch.chdir(shop.workspace_directory)
    return shop


def invoke_command(*arguments):
    """Run a command in this process, and let its `Mistake` propagate."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def is_rejected(source, path):
    guard = InputGuard()
    guard.add_sources({"orders": source})
    try:
        guard.check_output_file(path.absolute())
    except Mistake as error:
        return 'the input table "orders"' in error.message
    return False


def test_every_path_to_an_input_file_is_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DATA_DIRECTORY", str(tmp_path / "data"))
    orders = tmp_path / "data" / "orders.csv"
    orders.parent.mkdir()
    orders.write_text("id\n1\n")
    Path("other.csv").write_text("id\n1\n")
    Path("symbolic.csv").symlink_to(orders)
    Path("hard.csv").hardlink_to(orders)
    Path("linked").symlink_to("data")
    paths = ["data/orders.csv", "linked/../data/orders.csv", "linked/orders.csv", "symbolic.csv"]
    locations = [orders, "symbolic.csv", f"file://{orders}", "${DATA_DIRECTORY}/orders.csv"]
    for source in (Source(path=str(location)) for location in [*locations, "data", "*/o*.csv"]):
        assert all(is_rejected(source, Path(path)) for path in [*paths, "hard.csv"]), source
        assert not is_rejected(source, Path("other.csv"))


@pytest.mark.parametrize(
    "pattern", ["*.csv", "a/*.csv", "*/x?.csv", "**/*.csv", "a/**", "a/**/x[12].csv", "a/.*"]
)
def test_new_file_is_rejected_exactly_if_the_glob_would_match_it(tmp_path, pattern):
    names = [
        "x1.csv",
        "a/x1.csv",
        "a/x3.parquet",
        "a/b/x2.csv",
        "a/.b/x1.csv",
        "a/.x.csv",
        "b/y.csv",
    ]
    source = Source(path=str(tmp_path / pattern))
    rejected_names = {name for name in names if is_rejected(source, tmp_path / name)}
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert {tmp_path / name for name in rejected_names} == set(find_files(source.path, "orders"))


def test_new_file_in_a_directory_of_parts_is_rejected(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "link").symlink_to("parts")
    for source in (Source(path=str(tmp_path / name)) for name in ("parts", "link")):
        for name in ("parts/new.csv", "link/2024/new.parquet", "parts/../parts/new.csv"):
            assert is_rejected(source, tmp_path / name)
        for name in ("parts.csv", "parts/_new.csv", "parts/../new.csv"):
            assert not is_rejected(source, tmp_path / name)


@pytest.mark.integration
def test_predict_overwrites_no_table_and_no_file_of_the_model(project):
    project.train()
    Path("rows.csv").write_bytes(Path("test.csv").read_bytes())
    Path("override.csv").write_bytes(Path("tickets.csv").read_bytes())
    arguments = ["predict", "out/model", "--rows", "rows.csv", "--table", "tickets=override.csv"]
    original_files = read_output_files(project.workspace_directory)
    tables = ["orders", "products", "tickets", "train", "test", "rows", "override"]
    for output_path in [*(f"{name}.csv" for name in tables), "out/model/training_keys.parquet"]:
        with pytest.raises(Mistake, match="would overwrite"):
            invoke_command(*arguments, "--out", output_path)
    assert read_output_files(project.workspace_directory) == original_files
    for _ in range(2):  # a previous output is not an input
        invoke_command(*arguments, "--out", "scores.csv")
    assert len(pd.read_csv("scores.csv")) == 120


@pytest.mark.integration
def test_tune_overwrites_no_spec_module_table_or_database(project):
    Path("guard_helper.py").write_text("")
    Path("guard_blocks.py").write_text(
        "import guard_helper\nfrom foldloom import Block\nclass Empty(Block): ...\n"
    )
    with sqlite3.connect("shop.db") as connection:
        project.tables["products"].to_sql("products", connection, index=False)
    project.spec["tables"]["products"] = {
        "database": "sqlite:///shop.db",
        "query": "SELECT * FROM products",
    }
    project.spec["features"]["empty"] = {"kind": "guard_blocks:Empty"}
    project.write()
    for output_path in ("spec.yaml", "guard_blocks.py", "guard_helper.py", "orders.csv", "shop.db"):
        with pytest.raises(Mistake, match="would overwrite"):
            flows.tune("spec.yaml", "lightgbm", out=output_path)


@pytest.mark.integration
def test_features_and_runs_overwrite_no_table(project, tmp_path):
    project.tables["orders"].to_parquet("orders.parquet")
    project.spec["tables"]["orders"]["path"] = "orders.parquet"
    project.train()
    snapshot_path = next(Path(".foldloom/runs/scored").iterdir())
    for arguments in (["features", "spec.yaml"], ["runs", "spec.yaml"], ["runs"]):
        with pytest.raises(Mistake, match='would overwrite the input table "orders"'):
            invoke_command(*arguments, "--out", "orders.parquet")
    with pytest.raises(Mistake, match="a file of the run history"):
        invoke_command("runs", "--out", snapshot_path)
    with pytest.raises(Mistake, match="would overwrite"):  # though this call does not read it
        flows.api.export_features("spec.yaml", "orders.parquet", project.tables)
    moved_path = Path("orders.parquet").rename(tmp_path / "moved.parquet")
    with pytest.raises(Mistake, match='"orders" of run 1'):
        invoke_command("runs", "--out", moved_path)
    invoke_command("runs", "--out", "runs.parquet")
    assert pd.read_parquet("runs.parquet")["run"].tolist() == [1]


@pytest.mark.integration
def test_run_does_not_overwrite_a_previous_output_that_is_an_input(project):
    project.train()
    original_files = read_output_files(project.run_output_directory)
    project.spec["tables"]["earlier"] = {"path": "out/oof.parquet", "link": "customer_id"}
    with pytest.raises(Mistake, match='would overwrite the input table "earlier"'):
        flows.train(project.write())
    assert read_output_files(project.run_output_directory) == original_files


@pytest.mark.integration
def test_result_is_not_written_among_the_parts_of_a_table(project):
    Path("parts").mkdir()
    project.tables["orders"].to_parquet("parts/1.parquet")
    project.spec["tables"]["orders"]["path"] = "parts"
    with pytest.raises(Mistake, match='a part of the input table "orders"'):
        flows.train(project.write(), out="parts/result")


@pytest.mark.integration
def test_version_is_not_written_among_the_parts_of_a_table(project):
    Path("parts").mkdir()
    project.tables["orders"].to_parquet("parts/1.parquet")
    project.spec["tables"]["orders"]["path"] = "**/*.parquet"
    with pytest.raises(Mistake, match=r'versions.*a part of the input table "orders"'):
        flows.train(project.write(), out="../result", release=True)


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "spec.yaml", "--out"],
        ["serve", "spec.yaml", "--out"],
        ["features", "spec.yaml", "--out"],
        ["tune", "spec.yaml", "lightgbm", "--out"],
        ["predict", "out/model", "--rows", "test.csv", "--out"],
        ["runs", "--out"],
        ["init", ".", "--out"],
        ["demo"],
    ],
    ids=lambda arguments: arguments[0],
)
@pytest.mark.integration
def test_cli_rejects_a_url_as_the_output_path(project, arguments):
    with pytest.raises(Mistake, match=r'must be a local path, but is a URL \("memory://'):
        invoke_command(*arguments, "memory://results/scores.parquet")
    assert not list(project.workspace_directory.glob("memory*"))


@pytest.mark.integration
def test_python_api_rejects_a_url_as_the_output_path(project):
    for url in ("memory://", Path("memory://results"), "simplecache::memory://results"):
        with pytest.raises(Mistake, match="must be a local path"):
            flows.train("spec.yaml", out=url)


@pytest.mark.integration
def test_url_is_rejected_as_the_store_directory(project, monkeypatch):
    monkeypatch.setenv("FOLDLOOM_HOME", "memory://store")
    with pytest.raises(Mistake, match="FOLDLOOM_HOME must be a local path"):
        flows.plan("spec.yaml")


@pytest.mark.parametrize(
    ("read_only", "arguments", "remedy"),
    [
        (".", ["run", "spec.yaml"], "FOLDLOOM_HOME"),
        (".", ["init", ".", "--out", "draft.yaml"], "--out"),
        (".", ["demo"], "another directory"),
        ("locked", ["run", "spec.yaml", "--out", "locked/result"], "--out"),
        ("locked", ["features", "spec.yaml", "--out", "locked/f.parquet"], "--out"),
        ("locked", ["tune", "spec.yaml", "lightgbm", "--out", "locked/t.yaml"], "--out"),
        ("versions", ["run", "spec.yaml", "--release"], "beside the spec"),
    ],
)
@pytest.mark.integration
def test_read_only_directory_is_rejected_before_any_step_runs(
    project, monkeypatch, read_only, arguments, remedy
):
    directory = project.workspace_directory / read_only
    check_access = os.access
    directory.mkdir(exist_ok=True)
    # Modes do not restrict root, which may be running the tests.
    monkeypatch.setattr(
        os, "access", lambda path, *args: Path(path) != directory and check_access(path, *args)
    )
    with pytest.raises(Mistake, match=f"is read-only.*{remedy}"):
        invoke_command(*arguments)
    assert not (project.workspace_directory / ".foldloom" / "objects").exists()
