"""A stored model registry and its batch history open, and give the same monitoring results.

`registry-1/` holds a project on synthetic data. The gate promoted version 1 and refused version 2,
which a user promoted and later rolled back. `orders.csv` is a rolling extract that starts after the
first batch, whose outcomes are therefore only in the history. The HTML pages were removed, and
`locations` and `code_folder` were cleared in each `model.json`. Never regenerate or edit it.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import foldloom
from foldloom.versions.batch_history import BatchHistory
from foldloom.versions.registry import ModelRegistry
from foldloom.versions.scoring import score_batch

FIXTURE_DIRECTORY = Path(__file__).parent / "registry-1"


@pytest.fixture
def registry(tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY, tmp_path, dirs_exist_ok=True)
    return ModelRegistry(tmp_path, "buys")


def test_versions_and_promotions_are_read(registry):
    versions = registry.read_versions()
    assert [version.passed for version in versions.values()] == [True, False]
    assert versions[2].settings.list_model_changes(versions[1].settings) == []
    assert versions[2].settings.evaluation["population"]["every"] == "1 month"
    promotions = [(promotion.source, promotion.version) for promotion in registry.read_promotions()]
    assert promotions == [("promote", 2), ("rollback", 1)]
    assert registry.get_current_version_number() == 1


@pytest.mark.integration
@pytest.mark.usefixtures("registry")
def test_monitoring_gives_the_stored_results(tmp_path):
    expected_batches = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
    batches = foldloom.monitor_batches(tmp_path / "spec.yaml").to_json()["batches"]
    assert [batch["score"] is None for batch in batches] == [False, False, False, True]
    for batch, expected in zip(batches, expected_batches, strict=True):
        for key, value in expected.items():
            assert batch[key] == (pytest.approx(value) if isinstance(value, float) else value), key


@pytest.mark.integration
def test_current_version_repeats_its_last_batch(registry, tmp_path):
    history = BatchHistory(registry)
    record = history.read_records()[-1]
    expected = history.read_rows(record).predictions.to_pandas()
    batch = score_batch(tmp_path / "spec.yaml", cutoff=record.cutoff)
    pd.testing.assert_frame_equal(batch.predictions[expected.columns], expected, rtol=1e-5)
    assert len(history.read_records()) == 4
