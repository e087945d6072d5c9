"""Model versions and a run history saved by release 0.3.0 open, and predict the same values.

`release-0.3.0/` holds three projects on synthetic data. Each has its spec, its tables, version 1
and the predictions of 0.3.0 for `rows.csv`. Only `locations` and `code_folder` were cleared in each
`model.json`. Never regenerate or edit them.

The predictions depend on behaviour that later releases changed for newly trained models:

blocks      windows, `delay`, calendar parts and `hour(x)` computed in UTC under `timezone`; `0/0`
            and `1/0` in expressions; `last` with tied times; `group_stats` over all cutoffs;
            integers above 2^24 as float32; the labels `fraud` and `ok`; `63.7%` as text; codes with
            leading zeros; links between `007` and `7`
models      aliases and misspelt keys in `params`; CatBoost's Poisson loss without its log link
automatic   automatic features in UTC under `timezone`, with dates, zoned times and one cutoff
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import foldloom
from foldloom.cli.versions import list_versions
from foldloom.versions.scoring import score_batch

FIXTURE_DIRECTORY = Path(__file__).parent / "release-0.3.0"
PROJECTS = ["automatic", "blocks", "models"]
# The registries of 0.3.0. A kind that is added later belongs in a later fixture.
BLOCK_KINDS = {
    *("aggregate", "auto", "auxiliary", "bins", "centroid", "clusters", "columns", "encode"),
    *("group_stats", "history", "interest_rate", "join", "model_features", "neighbour_labels"),
    *("pairs", "pca", "pivot", "ranked", "row_stats", "screen", "sequence", "target"),
    *("transform", "words"),
}
MODEL_KINDS = {
    *("catboost", "extra_trees", "kernel_ridge", "knn", "lightgbm", "linear", "mlp"),
    *("random_forest", "refined_forest", "tabm", "xgboost"),
}


def get_model_directory(name):
    return FIXTURE_DIRECTORY / name / "versions" / name / "1"


def read_manifest(name):
    return json.loads((get_model_directory(name) / "model.json").read_text())


def assert_predictions_equal(actual, expected_path):
    expected = pd.read_csv(expected_path, dtype={"id": str})
    pd.testing.assert_frame_equal(actual.astype({"id": str}), expected, rtol=1e-5)


def test_fixture_covers_every_kind_of_block_and_model():
    def collect_kinds(name, section):
        return {
            component["settings"]["kind"] for component in read_manifest(name)[section].values()
        }

    assert collect_kinds("blocks", "blocks") == BLOCK_KINDS | {"release_blocks:AgeGap"}
    assert collect_kinds("models", "models") == MODEL_KINDS | {"sklearn.linear_model:Ridge"}
    nodes = [
        node for name in PROJECTS for node in read_manifest(name)["ensemble"]["nodes"].values()
    ]
    calibrators = {"linear", "sigmoid", "temperature"}
    assert {node["kind"] for node in nodes} >= {"blend", "correction", "stack", *calibrators}
    assert all(min(node["learned"]["weights"]) > 0 for node in nodes if node["kind"] == "blend")


@pytest.mark.parametrize(
    ("name", "cutoff"), [*((name, None) for name in PROJECTS), ("automatic", "2024-03-13")]
)
@pytest.mark.integration
def test_saved_model_predicts_the_same_values(name, cutoff, monkeypatch):
    directory = FIXTURE_DIRECTORY / name
    monkeypatch.chdir(directory)  # the user's module is found in the working directory
    model = foldloom.load_model(get_model_directory(name))
    tables = {table: directory / f"{table}.csv" for table in model.manifest.tables}
    if "returns" in tables:
        tables["returns"] = tables["orders"]
    actual = model.predict(directory / "rows.csv", tables, cutoff=cutoff)
    expected_name = f"predictions-{cutoff}.csv" if cutoff else "predictions.csv"
    assert_predictions_equal(actual, directory / expected_name)


@pytest.mark.parametrize("name", PROJECTS)
@pytest.mark.integration
def test_released_version_is_listed_and_scores(name, tmp_path, monkeypatch, capsys):
    directory = shutil.copytree(FIXTURE_DIRECTORY / name, tmp_path / name)
    monkeypatch.chdir(directory)
    list_versions(directory / "spec.yaml")
    first_line = capsys.readouterr().out.splitlines()[0]
    assert first_line.split()[:2] == ["*", "1"]
    assert "passed" in first_line

    cutoff = "2024-03-11" if name == "automatic" else None  # its training cutoff
    batch = score_batch(str(directory / "spec.yaml"), cutoff=cutoff)
    assert (batch.version, batch.drift) == (1, [])
    cutoff_columns = {"automatic": ["cutoff"], "blocks": ["as_of"], "models": []}[name]
    predictions = pd.read_parquet(batch.path).drop(columns=[*cutoff_columns, "model_version"])
    assert_predictions_equal(predictions, directory / "predictions.csv")


@pytest.mark.integration
def test_run_history_is_listed_and_compared(monkeypatch):
    monkeypatch.setenv("FOLDLOOM_HOME", str(FIXTURE_DIRECTORY / "history"))
    expected = json.loads((FIXTURE_DIRECTORY / "history" / "expected.json").read_text())
    runs = foldloom.flows.runs()
    difference = foldloom.flows.diff_runs(1, 2)
    assert {column: runs[column].tolist() for column in expected["runs"]} == expected["runs"]
    assert (difference.setting_changes, difference.conclusion) == (
        expected["changes"],
        expected["verdict"],
    )
    assert difference.score_change.to_json() == pytest.approx(expected["change"])
