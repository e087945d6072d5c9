"""End-to-end tests of the CLI commands."""

import json
import subprocess
import sys
from importlib.metadata import version

import pandas as pd
import pyarrow.parquet as pq
import pytest
from support import read_output_files, run_cli

pytestmark = pytest.mark.integration


def test_run_computes_the_planned_steps_and_writes_the_outputs(shop):
    shop.spec["submission"] = {"Id": "customer_id", "Churn": "proba_1"}
    shop.write()
    plan = json.loads(shop.run_cli_command("plan", "spec.yaml", "--json").stdout)
    completed = shop.run_cli_command("run", "spec.yaml", "--out", "result", "--json")
    summary = json.loads(completed.stdout)
    assert plan == {"computed": summary["computed"], "cached": []}
    assert list(summary) == ["metric", "score", "computed", "cached"]
    assert summary["metric"] == "log_loss"
    output_directory = shop.workspace_directory / "result"
    names = {path.name for path in output_directory.iterdir()}
    assert names > {
        "predictions.parquet",
        "oof.parquet",
        "leaderboard.parquet",
        "report.html",
        "model",
    }
    predictions = pd.read_parquet(output_directory / "predictions.parquet")
    assert pd.read_csv(output_directory / "submission.csv").to_dict("list") == {
        "Id": predictions["customer_id"].tolist(),
        "Churn": predictions["proba_1"].tolist(),
    }


def test_a_cached_run_prints_the_leaderboard(shop):
    shop.train()
    completed = shop.run_cli_command("run", "spec.yaml", "--out", "result")
    for expected in ("fold spread", "fit time", "weight", "blend", "0 steps computed"):
        assert expected in completed.stdout


def test_predict_reproduces_the_run_and_reports_default_table_paths(shop):
    shop.train()
    arguments = "predict out/model --rows test.csv --table orders=orders.csv --out p.csv"
    completed = shop.run_cli_command(*arguments.split())
    assert 'Reading table "products"' in completed.stderr
    assert 'Reading table "orders"' not in completed.stderr
    expected = pd.read_parquet(shop.run_output_directory / "predictions.parquet")
    pd.testing.assert_frame_equal(pd.read_csv(shop.workspace_directory / "p.csv"), expected)


def test_a_data_error_prints_one_line_and_preserves_the_outputs(shop):
    shop.train()
    files_before = read_output_files(shop.run_output_directory)
    assert files_before
    shop.tables["train"] = shop.tables["train"].iloc[[0, 1, 2, 2]]
    shop.write()
    completed = shop.run_cli_command("run", "spec.yaml", "--json")
    assert completed.returncode == 2
    assert completed.stdout == ""
    assert len(completed.stderr.splitlines()) == 1, completed.stderr
    assert completed.stderr.startswith("spec.yaml:4: duplicate key")
    assert read_output_files(shop.run_output_directory) == files_before


def test_features_are_exported_with_block_metadata(shop):
    def export_features(*options):
        completed = shop.run_cli_command("features", "spec.yaml", "--out", "f.parquet", *options)
        assert completed.returncode == 0
        return pq.read_table(shop.workspace_directory / "f.parquet")

    shop.write()
    train = export_features()
    test = export_features("--test")
    assert train.column_names == [*test.column_names, "churned"]
    assert train.schema.field("orders.count last 120 days").metadata == {b"block": b"spending"}
    assert test["town"].to_pylist() == shop.tables["test"]["town"].tolist()
    refund_counts = shop.tables["tickets"].query("topic == 'refund'")["customer_id"].value_counts()
    expected = [refund_counts.get(customer_id, 0) for customer_id in range(1, 361)]
    assert train["tickets.count where topic = refund"].to_pylist() == expected


def test_csv_output_escapes_spreadsheet_formulas(shop):
    ids = ["=1+1", "@SUM(A1)", "-5", "-a9Qx"] + [f"c{index}" for index in range(116)]
    shop.spec["tables"] = {}
    shop.spec |= {"features": {"columns": {}}, "models": {"lightgbm": {"rounds": 2}}}
    shop.tables["test"]["customer_id"] = ids
    assert shop.train().predictions["customer_id"].tolist() == ids
    shop.run_cli_command("predict", "out/model", "--rows", "test.csv", "--out", "p.csv")
    written_ids = pd.read_csv(shop.workspace_directory / "p.csv")["customer_id"]
    assert written_ids[:5].tolist() == ["'=1+1", "'@SUM(A1)", "-5", "-a9Qx", "c0"]


def test_version_option_prints_the_installed_version():
    completed = run_cli("--version")
    assert completed.returncode == 0
    assert completed.stdout == f"foldloom {version('foldloom')}\n"


def test_cli_import_and_cached_run_import_no_heavy_library(shop):
    shop.train()
    heavy_modules = "{'prefect', 'torch', 'sklearn', 'lightgbm', 'xgboost', 'pandas'}"
    script = f"""
import sys, foldloom.cli.main
assert 'numpy' not in sys.modules
from foldloom.flows import train
assert train('spec.yaml').computed == []
print({heavy_modules} & set(sys.modules))
"""
    completed = subprocess.run(
        [sys.executable, "-c", script], cwd=shop.workspace_directory, capture_output=True, text=True
    )
    assert completed.stdout == "set()\n", completed.stderr
