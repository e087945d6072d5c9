"""The point-in-time example of docs/extending.md gives the right values, without a time leak."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.integration

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
[EXAMPLE] = [
    code for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if "Events" in code
]


def compute_expected_features(row, orders):
    orders = orders[(orders["customer_id"] == row.customer_id) & (orders["amount"] > 0)]
    orders = orders[orders["date"] < row.day].sort_values("date", kind="stable")
    recent = orders[orders["date"] >= row.day - pd.Timedelta(days=90)]
    increase_count = (np.diff(orders["amount"][-5:]) > 0).sum() if len(orders) else np.nan
    return recent["amount"].mean() / orders["amount"].mean(), increase_count


def test_example_block_through_training_and_a_saved_model(shop):
    for table in (shop.tables["train"], shop.tables["test"]):
        table["day"] = pd.Timestamp("2024-10-01") + pd.to_timedelta(table.index % 60, "D")
    shop.spec |= {
        "cutoff": "day",
        "features": {"spending": {"kind": "example_blocks:Spending"}},
        "models": {"lightgbm": {"rounds": 20, "num_leaves": 6}},
    }
    shop.write()
    (shop.workspace_directory / "example_blocks.py").write_text(EXAMPLE)
    result = shop.train()

    orders = shop.tables["orders"].assign(date=lambda frame: pd.to_datetime(frame["date"]))
    features = pd.read_parquet(shop.get_step_file_path("features spending", "features.parquet"))
    rows = shop.tables["train"][:40]
    expected = [compute_expected_features(row, orders) for row in rows.itertuples()]
    np.testing.assert_allclose(features[:40], expected, rtol=1e-6)

    test = shop.tables["test"]
    assert result.predictions.iloc[:, -1].nunique() > 10
    future = orders.merge(test[["customer_id", "day"]]).assign(amount=1e9)
    future = future.assign(date=future["day"])[orders.columns]
    tables = {"orders": pd.concat([future, orders], ignore_index=True)}
    batch = result.model.predict(test, tables)
    pd.testing.assert_frame_equal(batch, result.predictions, check_exact=True)
    single_rows = [result.model.predict(test[index : index + 1], tables) for index in range(5)]
    pd.testing.assert_frame_equal(
        pd.concat(single_rows, ignore_index=True), batch[:5], check_exact=True
    )
