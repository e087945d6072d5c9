"""Test automatic features on small tables, empty tables and unusual column names."""

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.integration

SPECIAL_NAMES = {"age": 'select "age", [é]', "plan": "prediction", "amount": "order", "topic": "i"}


def rename_columns(shop):
    shop.tables = {name: rows.rename(columns=SPECIAL_NAMES) for name, rows in shop.tables.items()}


def map_ids(convert_id):
    def apply_change(shop):
        for rows in shop.tables.values():
            if "customer_id" in rows:
                rows["customer_id"] = rows["customer_id"].map(convert_id)

    return apply_change


def assign_columns(table, **columns):
    return lambda shop: shop.tables.update({table: shop.tables[table].assign(**columns)})


def truncate_table(table, row_count):
    return lambda shop: shop.tables.update({table: shop.tables[table].head(row_count)})


CHANGES = {
    "special names": rename_columns,
    "leading zeros": map_ids(lambda number: f"{number:05}"),
    "huge ids": map_ids(lambda number: 2**60 + number),
    "empty child table": truncate_table("tickets", 0),
    "one test row": truncate_table("test", 1),
    "no test rows": truncate_table("test", 0),
    "fifteen training rows": truncate_table("train", 15),
    "empty column": assign_columns("train", age=None),
    "infinities": assign_columns(
        "orders", amount=lambda rows: np.resize([np.inf, -np.inf, 1e300, 2], len(rows))
    ),
    "a class of one row": assign_columns(
        "train",
        churned=lambda rows: np.where(
            rows.index == 0, "rare", rows["churned"].map({0: "no", 1: "yes"})
        ),
    ),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_edge_case_trains_and_preserves_the_keys(shop, change):
    del shop.spec["features"]
    shop.spec["models"] = {
        "lightgbm": {"max_rounds": 20},
        "linear": {},
        "mlp": {"max_epochs": 2, "seeds": 1},
    }
    change(shop)
    result = shop.train()
    predictions = result.predictions
    assert predictions["customer_id"].tolist() == shop.tables["test"]["customer_id"].tolist()
    np.testing.assert_allclose(predictions.filter(like="proba_").sum(axis=1), 1)
    pd.testing.assert_frame_equal(
        result.model.predict(shop.workspace_directory / "test.csv"), predictions
    )


def test_predictions_are_invariant_to_column_order_and_letter_case(shop):
    del shop.spec["features"]
    shop.spec["models"] = {"lightgbm": {"rounds": 10}, "extra_trees": {"trees": 5}}
    expected = shop.train().predictions
    shop.tables = {
        name: rows.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()}")
        for name, rows in shop.tables.items()
    }
    pd.testing.assert_frame_equal(shop.train().predictions, expected)
