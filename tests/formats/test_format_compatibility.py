"""Models and run histories that earlier releases wrote still load, with the same results.

Each directory holds one format version, made from synthetic data, with its expected results. Never
regenerate one: add a directory when a format changes.
"""

import json
from pathlib import Path

import pandas as pd
import pytest

import foldloom
from foldloom.ensemble.graph import EnsembleGraph
from foldloom.inference.manifest import MANIFEST_FORMAT_VERSION
from foldloom.tracking import records

FORMATS_DIRECTORY = Path(__file__).parent


@pytest.mark.parametrize("version", range(1, MANIFEST_FORMAT_VERSION + 1))
@pytest.mark.integration
def test_model_of_each_format_predicts_the_stored_values(version):
    directory = FORMATS_DIRECTORY / f"format-{version}"
    model = foldloom.load_model(directory / "model")
    tables = {name: directory / f"{name}.csv" for name in model.manifest.tables}
    expected = pd.read_csv(directory / "predictions.csv")
    assert model.manifest.format == version
    predictions = model.predict(directory / "rows.csv", tables)
    if model.manifest.rows.cutoff in model.manifest.rows.key:  # a CSV file has its dates as text
        predictions = predictions.astype({model.manifest.rows.cutoff: str})
    pd.testing.assert_frame_equal(predictions, expected, rtol=1e-5)


def test_format_5_has_the_baseline_and_every_statistic_of_child_rows():
    manifest = foldloom.load_model(FORMATS_DIRECTORY / "format-5" / "model").manifest
    weights = EnsembleGraph.from_json(manifest.ensemble).compute_effective_weights()
    assert min(weights["previous period"], weights["linear"]) > 0.1
    settings = [manifest.blocks[name].settings for name in ("amounts", "channels")]
    assert {name for entry in settings for name in (*entry["rows"], *entry["stats"])} == {
        *("count", "recency", "history", "mean_gap", "sum", "mean", "min", "max", "std"),
        *("median", "first", "last", "trend", "decayed_mean", "distinct", "mode"),
    }


@pytest.mark.parametrize("version", range(1, records.RUN_RECORD_FORMAT_VERSION + 1))
def test_history_of_each_format_is_listed_and_compared(version, monkeypatch):
    monkeypatch.setenv("FOLDLOOM_HOME", str(FORMATS_DIRECTORY / f"history-{version}"))
    expected = json.loads((FORMATS_DIRECTORY / f"history-{version}" / "expected.json").read_text())
    table = foldloom.flows.runs(trials=True)
    difference = foldloom.flows.diff_runs(1, 2)
    assert {name: table[name].tolist() for name in expected["runs"]} == expected["runs"]
    assert (difference.setting_changes, difference.conclusion) == (
        expected["changes"],
        expected["verdict"],
    )
    assert difference.score_change.to_json() == pytest.approx(expected["change"])
