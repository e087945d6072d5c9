"""Test listing and comparing the runs in the run history."""

import json
import shutil

import pandas as pd
import pytest
from sklearn.metrics import log_loss

from foldloom import Mistake
from foldloom.flows import diff_runs, runs
from foldloom.store.garbage_collection import collect_garbage

pytestmark = pytest.mark.integration


@pytest.fixture
def two_runs(shop):
    """Return `shop` after two different runs and one fully cached rerun."""
    shop.spec["models"] = {"lightgbm": shop.spec["models"]["lightgbm"] | {"rounds": 1}}
    shop.spec["ensemble"] = {"calibrate": "none"}
    shop.first_oof = shop.train().oof
    shop.train()
    shop.spec["models"]["lightgbm"]["rounds"] = 15
    del shop.spec["features"]["towns"]
    shop.tables["train"] = shop.tables["train"].iloc[30:]
    shop.second_oof = shop.train().oof
    return shop


def test_runs_are_listed_filtered_and_exported(two_runs):
    table = runs(two_runs.spec_yaml_path)
    assert table["run"].tolist() == [1, 2]  # the unchanged rerun is not recorded
    assert table["models.lightgbm.rounds"].tolist() == [1, 15]
    assert table["models.lightgbm.lambda_l2"].tolist() == [1, 1]  # defaults are resolved
    assert table["inputs.train"].nunique() == 2
    assert table["inputs.orders"].nunique() == 1
    assert table["fold_scores"].map(len).tolist() == [3, 3]
    assert runs(two_runs.spec_yaml_path, where='"models.lightgbm.rounds" < 9')["run"].tolist() == [
        1
    ]
    assert runs(two_runs.spec_yaml_path, last=1)["run"].tolist() == [2]
    assert f"{table['score'][1]:.6g}" in two_runs.run_cli_command("runs").stdout
    assert two_runs.run_cli_command("runs", "spec.yaml", "--out", "runs.parquet").returncode == 0
    assert pd.read_parquet(two_runs.workspace_directory / "runs.parquet")["score"].equals(
        table["score"]
    )


def test_diff_lists_setting_changes_and_compares_shared_rows(two_runs):
    collect_garbage(two_runs.store, older_than_days=0)
    difference = diff_runs(1, 2, two_runs.spec_yaml_path)
    assert difference.setting_changes == [
        "features.towns: removed",
        "models.lightgbm.rounds: 1 -> 15",
        "inputs.train: other contents",
    ]
    rows = (
        two_runs.tables["train"]
        .merge(two_runs.first_oof)
        .merge(two_runs.second_oof, on=["customer_id", "churned"])
    )
    before, after = (log_loss(rows["churned"], rows[f"proba_1_{suffix}"]) for suffix in "xy")
    assert (difference.row_count, difference.conclusion) == (330, "better")
    assert difference.score_change.value == pytest.approx(after - before)
    assert diff_runs(2, 2, two_runs.spec_yaml_path).conclusion == "the same"
    assert "Verdict: worse" in two_runs.run_cli_command("runs", "diff", "2", "1").stdout
    process = two_runs.run_cli_command("runs", "diff", "1", "7")
    assert process.returncode == 2
    assert "Choose from: last, 2, 1" in process.stderr


def test_diff_has_no_score_change_without_shared_labels_or_snapshots(two_runs):
    two_runs.tables["train"] = two_runs.tables["train"].assign(
        churned=lambda rows: rows["churned"] + 5
    )
    two_runs.train()
    assert diff_runs(2, 3, two_runs.spec_yaml_path).conclusion.startswith("not comparable")
    shutil.rmtree(two_runs.store.root_directory / "runs/scored")
    assert diff_runs(1, 2, two_runs.spec_yaml_path).score_change is None


def test_unreadable_record_fails_listing_but_not_training(two_runs):
    record = two_runs.store.root_directory / "runs/2.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    with pytest.raises(Mistake, match="format 99"):
        runs(two_runs.spec_yaml_path)
    record.write_text("{")
    with pytest.raises(Mistake, match=r"2\.json is missing or damaged"):
        runs(two_runs.spec_yaml_path)
    assert two_runs.train().computed == []


def test_runs_with_different_positive_classes_are_compared(shop):
    shop.spec["models"] = {"lightgbm": {"rounds": 5}}
    shop.tables["train"]["churned"] = shop.tables["train"]["churned"].map({0: "ok", 1: "fraud"})
    scores = []
    for positive_class in ("ok", "fraud"):
        shop.spec["positive_class"] = positive_class
        scores.append(shop.train().score)
    difference = diff_runs(1, 2, shop.spec_yaml_path)
    assert difference.row_count == len(shop.tables["train"])
    assert difference.score_change.value == pytest.approx(scores[1] - scores[0], abs=1e-6)
