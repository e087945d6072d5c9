"""Test automated feature engineering: the `auto` block and the default features."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import compute_features, make_context

import foldloom
from foldloom.draft.demo.shop import generate_shop_tables
from foldloom.features.base import Block
from foldloom.features.relational import auto_histories
from foldloom.tables import partitions
from foldloom.tables.column_roles import infer_column_role


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("driverId", [3, 3, 7] * 20, "category"),
        ("SK_ID_PREV", [3, 3, 7] * 20, "category"),
        ("zip", [90210, 10001] * 30, "category"),
        ("DAYS_ID_PUBLISH", [-3, -30, -7] * 20, "measure"),
        ("paid", [3, 3, 7] * 20, "measure"),
        ("row", list(range(60)), "label"),
        ("cents", [n**3 for n in range(60)], "measure"),
        ("email", [f"{n}@example.org" for n in range(60)], "label"),
    ],
)
def test_infer_column_role_distinguishes_ids_from_measures(name, values, role):
    assert infer_column_role(name, pa.array(values)) == role


@pytest.mark.integration
def test_default_features_exclude_ids_constants_and_duplicates(shop):
    del shop.spec["features"], shop.spec["models"]
    orders = shop.tables["orders"]
    shop.tables["orders"] = orders.assign(
        order_no=range(len(orders)), vat=0.2, amount_again=orders["amount"]
    )
    frame = foldloom.flows.features(shop.write()).drop(columns="customer_id")
    assert {
        "age",
        "town",
        "orders.recency",
        "orders.mean(amount) last 90 days",
        "tickets.count where topic = refund",
        "mean label = 1 by town",
    } <= set(frame)
    assert not [
        name
        for name in frame
        if "order_no" in name or ("(vat)" in name and "sum" not in name) or "amount_again" in name
    ]
    assert not [
        name
        for name in frame
        if "product_id)" in name and name.split(".")[-1].startswith(("mean(", "sum(", "max("))
    ]
    assert (frame.nunique(dropna=False) > 1).all()
    assert not frame.filter(regex=r"^orders\.").T.duplicated().any()


@pytest.mark.integration
def test_default_features_score_above_chance(shop):
    del shop.spec["features"], shop.spec["models"]
    shop.spec["metric"] = "roc_auc"
    shop.tables = {name: table.to_pandas() for name, table in generate_shop_tables(3000).items()}
    result = shop.train("fast")
    assert result.score > 0.62
    pd.testing.assert_frame_equal(result.model.predict(shop.tables["test"]), result.predictions)


def test_auto_derives_calendar_parts_from_dates():
    times = pd.to_datetime(["2024-02-29 07:30", "2024-12-01 23:00", "2024-12-02 07:00"])
    frame = compute_features(
        make_context(pd.DataFrame({"id": [1, 2, 3], 'a "time"': times})), kind="auto"
    )
    assert frame.iloc[:, 1:].to_dict("list") == {
        'month of a "time"': [2, 12, 12],
        'weekday of a "time"': [4, 7, 1],
        'hour of a "time"': [7, 23, 7],
    }


def test_auto_computes_row_stats_of_numbered_columns():
    series = {"Score_1": [1, 4, None], "score_2": [2, 6, 1], "score_10": [6, 5, 2]}
    table = pd.DataFrame({"id": [1, 2, 3], "age1": [5, 6, 8], "age2": [1, 9, 2], **series})
    row_stats = compute_features(make_context(table), kind="auto").filter(like="(")
    assert [name.partition("(")[0] for name in row_stats] == ["mean", "min", "max", "std"]
    np.testing.assert_allclose(row_stats.iloc[:, :3].T, [[3, 5, 1.5], [1, 4, 1], [6, 6, 2]])


@pytest.mark.integration
def test_default_features_include_an_informative_word(shop):
    random = np.random.default_rng(0)
    train = shop.tables["train"]
    filler = [" ".join(random.choice(list("abcdefghij"), 6)) for _ in train.index]
    train["note"] = filler + train["churned"].map({0: " renew", 1: " leave"})
    del shop.spec["features"], shop.spec["models"], shop.spec["test"]
    features = foldloom.flows.features(shop.write())
    assert features['note has "leave"'].tolist() == train["churned"].tolist()


def make_shared_store_rows(rows_per_store, future_event_count=0):
    """Return rows of two stores, each of which has 400 visible events of 40 brands."""
    times = [*range(800), *[10_000] * future_event_count]
    events = pd.DataFrame({"store": np.arange(len(times)) % 2, "time": times})
    events["brand"] = [f"b{index // 2 % 40 if index < 800 else index}" for index in events.index]
    main = pd.DataFrame({"store": [0, 1] * rows_per_store, "at": 800}).reset_index(names="id")
    return make_context(main, {"e": (events, {"link": "store", "time": "time"})}, cutoff="at")


@pytest.mark.parametrize(
    ("rows_per_store", "min_budget", "expected_top"),
    [(100, 0, 3000), (400, 0, 10), (5000, 0, 1), (400, 800 * 15 * 25, 25), (400, 10**7, 3000)],
)
def test_sparse_pivots_are_limited_only_where_many_rows_share_an_entity(
    rows_per_store, min_budget, expected_top, monkeypatch
):
    monkeypatch.setattr(auto_histories, "_MIN_PIVOT_BUDGET", min_budget)
    block = Block.build({"kind": "auto", "table": "e", "wide": True})
    rows = make_shared_store_rows(rows_per_store)
    settings = block.select_block_settings(rows)
    assert len(settings["brand"]["rows"]) * len(settings["brand"]["windows"]) == 15
    assert settings["brand"]["top"] == expected_top
    assert len(rows.notes) == (expected_top < 3000)
    monkeypatch.setattr(partitions, "_MIN_PARTITION_COST", 20)
    assert block.select_block_settings(make_shared_store_rows(rows_per_store, 500)) == settings


def test_automatic_fit_reads_a_measure_once_before_it_computes_features(monkeypatch):
    events = pd.DataFrame({"id": np.arange(60) % 3, "time": range(60), "v": np.arange(60) / 7})
    main = pd.DataFrame({"id": range(3), "at": 60})
    rows = make_context(main, {"e": (events, {"link": "id", "time": "time"})}, cutoff="at")
    table_class = type(rows.tables["e"])
    evaluate, expressions = table_class.evaluate, []
    monkeypatch.setattr(
        table_class, "evaluate", lambda table, sql: expressions.extend(sql) or evaluate(table, sql)
    )
    compute_features(rows, kind="auto", table="e", wide=True)
    assert expressions == []
    compute_features(rows, kind="auto", table="e")
    assert expressions == ["v", "v"]
