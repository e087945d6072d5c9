"""Test batch scoring with registered model versions."""

from datetime import UTC, datetime, timedelta, timezone

import pandas as pd
import pytest

from foldloom import Mistake, load_model
from foldloom.errors import SpecError, UsageError
from foldloom.versions.scoring import score_batch
from foldloom.versions.staleness import StaleDataError


def test_scoring_requires_a_current_version(shop):
    with pytest.raises(UsageError, match="no current version"):
        score_batch(str(shop.write()))


def test_staleness_limit_of_an_unknown_table_is_rejected(shop):
    shop.spec["scoring"] = {"stale_after": {"order": "3 days"}}
    with pytest.raises(SpecError, match='"order"'):
        score_batch(shop.write())


@pytest.mark.integration
def test_batch_is_scored_by_the_selected_version_at_its_cutoff(shop, retrain, registry):
    spec = str(shop.write())
    retrain()
    expected = pd.read_parquet(shop.run_output_directory / "predictions.parquet")
    shop.spec |= {"seed": 1, "gate": {"bound": 0}}
    assert not retrain().is_current
    (shop.workspace_directory / "train.csv").unlink()

    batch = score_batch(spec)
    assert (batch.version, batch.row_count, batch.path.parent.name) == (1, 120, "scores")
    added_columns = {"cutoff": pd.Timestamp("2025-01-01"), "model_version": 1}
    pd.testing.assert_frame_equal(pd.read_parquet(batch.path), expected.assign(**added_columns))
    assert not score_batch(spec, version=2).predictions[expected.columns].equals(expected)

    scheduled = datetime(2025, 1, 3, 1, tzinfo=timezone(timedelta(hours=2)))
    later = pd.read_parquet(score_batch(spec, cutoff=scheduled).path)
    expected_later = load_model(registry.get_version_directory(1)).predict(
        shop.tables["test"], cutoff="2025-01-02 23:00"
    )
    pd.testing.assert_frame_equal(later[expected.columns], expected_later)
    assert not expected_later.equals(expected)

    def shift_table(name, column, days):
        frame = shop.tables[name]
        times = pd.to_datetime(frame[column]) + pd.Timedelta(days=days)
        frame.assign(**{column: times}).to_csv(
            spec.replace("spec.yaml", f"{name}.csv"), index=False
        )

    assert "that of training" in batch.format_summary()
    shift_table("orders", "date", 9)  # they ended on January 31, and the tickets a month earlier
    with pytest.raises(StaleDataError, match='"tickets" is stale'):
        score_batch(spec)
    shift_table("tickets", "opened", 40)
    assert score_batch(spec).cutoff == "2025-02-10"


@pytest.mark.integration
def test_output_cannot_overwrite_an_input_or_any_version(shop, retrain, registry):
    retrain()
    shop.spec |= {"seed": 1, "gate": {"bound": 0}}
    assert not retrain().is_current
    for path in (
        shop.workspace_directory / "orders.csv",
        registry.get_version_directory(2) / "training_keys.parquet",
    ):
        with pytest.raises(Mistake, match="would overwrite"):
            score_batch(str(shop.spec_yaml_path), out=str(path))


@pytest.mark.integration
def test_score_command_reports_the_row_count_and_version(shop, retrain):
    retrain()
    process = shop.run_cli_command("score", "spec.yaml", "--rows", "test.csv", "--out", "today.csv")
    assert process.stdout.startswith("Wrote 120 predictions of version 1"), process.stderr


@pytest.mark.integration
def test_model_with_numeric_cutoffs_rejects_a_datetime(shop, retrain):
    shop.spec |= {"cutoff": "10", "tables": {}, "features": {"customer": {"kind": "columns"}}}
    retrain()
    assert score_batch(str(shop.spec_yaml_path), cutoff="12").row_count == 120
    with pytest.raises(UsageError, match="must be a number"):
        score_batch(str(shop.spec_yaml_path), cutoff=datetime.now(UTC))


@pytest.mark.integration
def test_drift_is_reported_only_for_changed_columns(shop, retrain):
    shop.spec["features"]["customer"]["calendar"] = True
    retrain()

    def collect_drift(**options):
        return {
            entry.column: entry.detail for entry in score_batch(str(shop.write()), **options).drift
        }

    assert collect_drift() == collect_drift(cutoff="2025-01-02") == {}
    test = shop.tables["test"]
    orders = shop.tables["orders"]
    for row_count in (0, 1, 8):
        shop.tables["test"] = test[:row_count]
        assert collect_drift() == {}

    shop.tables["test"] = test.assign(plan="gold", age=test.age.where(test.index % 2 == 0))
    shop.tables["orders"] = orders.assign(amount=orders.amount * 100)
    details = collect_drift()
    assert "missing or unseen 100%, was 0%" in details["plan"]
    assert "missing 50%, was 0%" in details["age"]
    assert "median" in details["orders.mean(amount)"]
    assert not {"town", "orders.count"} & details.keys()

    shop.tables["test"] = test
    shop.tables["orders"] = orders[orders.date.astype(str) < "2024-08"]
    shop.spec["scoring"] = {"stale_after": "never"}
    assert "prediction" in collect_drift(cutoff="2025-01-01")
