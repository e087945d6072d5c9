"""Test that a saved model requires only the inputs it uses, and reads them as in training."""

import numpy as np
import pandas as pd
import pytest
from support import Workspace

from foldloom import Mistake

pytestmark = pytest.mark.integration

ROW_COUNT = 40
ZIP_CODES = [f"{37 * index:05}" for index in range(ROW_COUNT)]
TRAIN = pd.DataFrame(
    {
        "id": ZIP_CODES,
        "amount": [f"{1 + index % 9}.500,00" for index in range(ROW_COUNT)],
        "unused": 1.5,
        "y": [index % 9 + index % 3 for index in range(ROW_COUNT)],
    }
)
ORDERS = pd.DataFrame(
    {
        "order_id": range(ROW_COUNT),
        "id": ZIP_CODES,
        "day": ["03/04/2023", "13/04/2023"] * (ROW_COUNT // 2),
        "coupon_id": pd.array([index % 3 or None for index in range(ROW_COUNT)], "Int64"),
        "store_id": 1,
        "discount": 0,
    }
)
TABLES = {
    "train": TRAIN,
    "test": pd.DataFrame({"id": [0, 37], "amount": "8.500", "unused": "broken"}),
    "orders": ORDERS,
    "items": pd.DataFrame({"order_id": range(1, ROW_COUNT), "price": np.arange(1, ROW_COUNT) % 4}),
    "coupons": pd.DataFrame({"coupon_id": [1, 2], "discount": [5, 10]}),
    "stores": pd.DataFrame({"store_id": [1], "size": [3]}),
    "profiles": pd.DataFrame({"id": ZIP_CODES, "visits": np.arange(ROW_COUNT) % 2}),
}
SPEC = {
    "name": "batches",
    "train": "train.csv",
    "test": "test.csv",
    "key": "id",
    "target": "y",
    "metric": "rmse",
    "cutoff": "2024-01-01",
    "derive": {"thousands": "amount / 1000", "twice": "unused * 2"},
    "folds": {"count": 2},
    "models": {"linear": {}},
    "tables": {
        "coupons": {"path": "coupons.csv"},
        "stores": {"path": "stores.csv"},
        "orders": {
            "path": "orders.csv",
            "link": "id",
            "time": "day",
            "lookup": {"coupons": "coupon_id", "stores": "store_id"},
            "derive": {"area": "size * size"},
        },
        "items": {"path": "items.csv", "link": "order_id", "parent": "orders"},
        "profiles": {"path": "profiles.csv", "link": "id"},
    },
    "features": {
        "main": {"kind": "columns", "columns": ["thousands"]},
        "orders": {"kind": "aggregate", "table": "orders", "columns": ["coupons.discount"]},
        "items": {"kind": "aggregate", "table": "items", "columns": ["price"]},
        "profiles": {"kind": "aggregate", "table": "profiles", "columns": ["visits"]},
    },
}
ROWS = pd.DataFrame({"id": ZIP_CODES[:2], "amount": 8500})


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("batches"), SPEC, TABLES).train()


def test_test_table_is_read_with_the_frozen_schema(result):
    pd.testing.assert_frame_equal(result.predictions, result.model.predict(ROWS))


@pytest.mark.parametrize(
    "tables",
    [
        {"orders": ORDERS[:1], "items": TABLES["items"][:1]},
        {"orders": ORDERS[:1].assign(id=0), "items": TABLES["items"][:0]},
        {"orders": ORDERS[:1], "coupons": TABLES["coupons"][:0]},
        {"orders": ORDERS.drop(columns=["store_id", "discount"]), "stores": "absent.csv"},
        {"orders": ORDERS.assign(discount="broken", size=[[1]] * ROW_COUNT)},
        {"profiles": pd.concat([TABLES["profiles"], TABLES["profiles"][1:]])},
    ],
)
def test_single_row_requires_only_its_related_data(result, tables):
    pd.testing.assert_frame_equal(result.model.predict(ROWS[:1], tables), result.predictions[:1])


def test_orphaned_child_rows_are_ignored(result):
    expected = result.model.predict(ROWS, {"orders": ORDERS[2:]})
    pd.testing.assert_frame_equal(result.model.predict(ROWS, {"orders": ORDERS[:0]}), expected)


@pytest.mark.parametrize(
    ("rows", "tables", "message"),
    [
        (ROWS.assign(amount="many"), {}, 'column "amount" has "many"'),
        (ROWS[["id"]], {}, 'no column "amount"'),
        (ROWS, {"coupons": "absent.csv"}, 'table "coupons": there is no file'),
        (ROWS, {"coupons": TABLES["coupons"].assign(discount="x")}, 'column "discount" has "x"'),
        (ROWS, {"orders": ORDERS.drop(columns="coupon_id")}, 'no column "coupon_id"'),
        (ROWS, {"orders": ORDERS.assign(day="soon")}, 'column "day" has "soon"'),
    ],
)
def test_unreadable_required_input_raises_its_root_cause(result, rows, tables, message):
    with pytest.raises(Mistake, match=message):
        result.model.predict(rows, tables)


def test_training_rejects_a_number_that_matches_several_keys(tmp_path):
    train = TRAIN.assign(id=["007", "07", *ZIP_CODES[2:]])
    spec = {key: SPEC[key] for key in ("name", "train", "key", "target", "metric", "models")}
    spec["tables"] = {"profiles": SPEC["tables"]["profiles"]}
    tables = {"train": train, "profiles": pd.DataFrame({"id": [7, 74], "visits": [1, 2]})}
    with pytest.raises(Mistake, match='"id" of table "profiles" has the number 7, which matches'):
        Workspace(tmp_path, spec, tables).train()
