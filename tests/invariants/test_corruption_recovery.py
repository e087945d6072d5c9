"""Test that corrupt files are rebuilt, and that failures and dropped rows are reported."""

from pathlib import Path

import pandas as pd
import pytest
from support import read_output_files

from foldloom.errors import Mistake, StepFailed

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    "corrupt_file", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-1] + b"!")]
)
def test_only_the_step_of_a_missing_or_corrupt_artifact_is_recomputed(shop, corrupt_file):
    expected = shop.train().predictions
    corrupt_file(shop.get_step_file_path("features spending", "features.parquet"))
    corrupt_file(shop.run_output_directory / "predictions.parquet")
    assert shop.prepare_training_run().build_plan().reasons == {
        "features spending": "its stored result is missing or damaged"
    }
    result = shop.train()
    assert result.computed == ["features spending"]
    pd.testing.assert_frame_equal(result.predictions, expected)


def test_corrupt_step_records_are_rebuilt(shop):
    expected = shop.train().predictions
    for index, record_path in enumerate(
        sorted(shop.store.root_directory.glob("[sl][ta]*/*/*.json"))
    ):
        record_path.write_text(["", "[]", '{"files": {}}'][index % 3])
    pd.testing.assert_frame_equal(shop.train().predictions, expected)


def test_conflicting_user_file_is_rejected_before_training(shop):
    shop.run_output_directory.mkdir(parents=True)
    (shop.run_output_directory / "report.html").write_text("mine")
    with pytest.raises(Mistake, match=r"report\.html exists and was not created by foldloom"):
        shop.train()
    assert read_output_files(shop.run_output_directory) == {"report.html": b"mine"}
    assert "fit lightgbm, fold 1" in shop.prepare_training_run().build_plan().computed


def test_failing_model_fails_the_run_and_preserves_the_previous_output(shop):
    shop.train()
    original_files = read_output_files(shop.run_output_directory)
    shop.spec["models"]["broken"] = {
        "kind": "lightgbm",
        "rounds": 5,
        "params": {"boosting": "nonsense"},
    }
    with pytest.raises(StepFailed, match=r"fit broken, fold \d failed: .*nonsense"):
        shop.train()
    assert read_output_files(shop.run_output_directory) == original_files


def test_unmatched_and_unlabelled_rows_are_counted(shop):
    shop.tables["tickets"].loc[:4, "customer_id"] = 99_999
    shop.tables["orders"].loc[:1, "product_id"] = 777
    shop.tables["orders"].loc[5:7, "date"] = None
    shop.tables["train"].loc[:6, "churned"] = None
    unmatched_count = shop.tables["tickets"]["customer_id"].isin([*range(1, 8), 99_999]).sum()
    result = shop.train()
    assert {
        f'{unmatched_count} of {len(shop.tables["tickets"])} rows of "tickets" match no main row.',
        '2 rows of "orders" find nothing in the lookup "products".',
        '3 rows of "orders" are without a time, and are never seen.',
        "7 training rows have no label and are left out.",
    } <= set(result.notes)
    assert len(result.oof) == 360 - 7
    assert (
        "7 training rows have no label" in (shop.run_output_directory / "report.html").read_text()
    )
