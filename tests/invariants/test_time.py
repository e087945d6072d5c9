"""Invariants: features and folds are point-in-time correct, so no future data leaks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import make_context, make_labels, save_and_reload_state, to_feature_frame

from foldloom.dataset.labels import Labels
from foldloom.dataset.matrix import Matrix
from foldloom.dataset.splits.splitters import Split
from foldloom.errors import Mistake
from foldloom.features.base import Block
from foldloom.features.execution import finalize_block_fit, transform_rows
from foldloom.features.registry import BLOCKS
from foldloom.tables.main_table import MainTable

ALL_STATISTICS = [
    "count",
    "sum",
    "mean",
    "min",
    "max",
    "std",
    "median",
    "first",
    "last",
    "trend",
    "decayed_mean",
    "distinct",
    "mode",
]
CHILD_TABLES = ["orders", "items", "notes"]
CHILD_TABLE_BLOCKS = [
    settings | {"table": table}
    for table in CHILD_TABLES
    for settings in (
        {
            "kind": "aggregate",
            "columns": "v",
            "stats": ALL_STATISTICS,
            "half_life": 5,
            "rows": ["count", "recency", "history", "mean_gap"],
            "windows": ["all", 15, "2 rows"],
        },
        {"kind": "pivot", "column": "kind", "rows": ["count", "share", "recency"], "values": "v"},
        {"kind": "ranked", "column": "kind", "by": "v"},
        {"kind": "history", "levels": "kind", "bins": [5, 20]},
        {"kind": "auto"},
        {"kind": "auto", "wide": True},
    )
] + [{"kind": "aggregate", "table": "items", "columns": "v", "roll_up": ["mean", "max"]}]


def draw_child_rows(random, count, parents, first_id, earliest):
    return pd.DataFrame(
        {
            "row_id": np.arange(first_id, first_id + count),
            "parent": random.choice(parents, count),
            "day": random.integers(earliest, 60, count),
            "v": random.choice([np.nan, 0.1, 0.2, -0.3, 7], count),
            "kind": random.choice([f"k{n}" for n in range(15 + earliest)], count),
        }
    )


def make_nested_context(main, orders, items, notes):
    """Return rows with orders (two days' delay), their items, and the items' untimed notes."""
    tables = {
        "orders": (orders, {"link": {"parent": "user"}, "time": "day", "delay": 2}),
        "items": (items, {"link": {"parent": "row_id"}, "parent": "orders", "time": "day"}),
        "notes": (notes, {"link": {"parent": "row_id"}, "parent": "items"}),
    }
    return make_context(main, tables, cutoff="at")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.integration
def test_future_child_rows_do_not_change_features_at_any_depth(seed):
    random = np.random.default_rng(seed)
    main = pd.DataFrame(
        {"id": range(40), "user": random.integers(6, size=40), "at": random.integers(10, 60, 40)}
    )
    orders = draw_child_rows(random, 80, range(6), 0, 0)
    items = draw_child_rows(random, 200, orders["row_id"], 0, 0)
    notes = draw_child_rows(random, 300, items["row_id"], 0, 0)
    boundary = int(main["at"].median())

    def rewrite_future_rows(table, future, added):
        noisy = table.assign(v=table["v"].mask(future, 1e6), kind=table["kind"].mask(future, "k1"))
        retained = noisy[~future | (random.random(len(table)) < 0.7)]
        sort_keys = np.concatenate(
            [np.arange(len(retained)), random.uniform(-1, len(retained), len(added))]
        )
        return pd.concat([retained, added]).iloc[np.argsort(sort_keys)]

    late_order = orders["day"] + 2 >= boundary
    late_item = (items["day"] >= boundary) | items["parent"].isin(orders["row_id"][late_order])
    new_orders = draw_child_rows(random, 30, range(6), 1000, boundary - 2)
    new_items = pd.concat(
        [
            draw_child_rows(random, 50, orders["row_id"], 1000, boundary),
            draw_child_rows(random, 50, new_orders["row_id"], 2000, 0),
        ]
    )
    before = make_nested_context(main, orders, items, notes)
    after = make_nested_context(
        main,
        rewrite_future_rows(orders, late_order, new_orders),
        rewrite_future_rows(items, late_item, new_items),
        rewrite_future_rows(
            notes,
            notes["parent"].isin(items["row_id"][late_item]),
            draw_child_rows(random, 80, new_items["row_id"], 1000, 0),
        ),
    )
    early = (main["at"] <= boundary).to_numpy()
    for settings in CHILD_TABLE_BLOCKS:
        block = Block.build(settings)
        state = block.fit(before)
        old, new = (block.transform(rows, state).to_dense().dense for rows in (before, after))
        np.testing.assert_array_equal(new[early], old[early], err_msg=str(settings))
        assert not np.array_equal(new[~early], old[~early], equal_nan=True), settings


SMALL_MODEL = {"rounds": 3, "min_data_in_leaf": 3}
EVENTS = {"table": "events"}
# These are fitted again on the changed tables.
REFITTED_BLOCKS = [
    {"kind": "aggregate", "columns": "v", "stats": ALL_STATISTICS, "half_life": "2 days", **EVENTS}
    | {"rows": ["count", "recency", "history", "mean_gap"], "windows": ["all", "1 day", "2 rows"]},
    {"kind": "auxiliary", "columns": "x", "exclude": "site", "folds": 2, "model": SMALL_MODEL},
    {"kind": "columns", "calendar": True},
    {"kind": "encode", "method": "count", "interactions": 2},
    {"kind": "encode", "method": "share", "over": "train+test"},
    {"kind": "encode", "method": "category"},
    {"kind": "group_stats", "by": ["site", ["site", "colour"]], "columns": ["x", "y"]}
    | {"stats": ["mean", "median", "min", "max", "std", "sum", "count"]},
    {"kind": "group_stats", "by": "site", "over": "train+test"},
    {"kind": "history", "levels": "kind", "bins": ["1 day", "1 month"], **EVENTS},
    {"kind": "interest_rate", "credit": "10 * y", "annuity": "y + x", "term": 12},
    {"kind": "join", "table": "profile"},
    {"kind": "model_features", "columns": ["x", "y"], "model": SMALL_MODEL},
    {"kind": "neighbour_labels", "group": "site", "look_ahead": False, "scales": 2},
    {"kind": "pivot", "column": "kind", "rows": ["count", "share", "recency"], **EVENTS},
    {"kind": "ranked", "column": "kind", **EVENTS},
    {"kind": "row_stats"},
    {"kind": "sequence", "group": "site", "look_ahead": False, "values": "x", "neighbours": 2},
    {"kind": "target", "stats": ["mean", "std", "min", "max", "share_mean"]},
    {"kind": "words", "columns": "colour"},
]
# These may learn from all training rows, so they keep their state, which holds only these keys:
# the choice of columns, vocabularies, scales, axes, centres and bin edges.
FROZEN_BLOCKS = [
    ({"kind": "auto"}, {"parts", "kept"}),
    ({"kind": "auto", **EVENTS}, {"parts", "kept"}),
    ({"kind": "bins"}, {"columns", "edges"}),
    ({"kind": "centroid"}, {"columns", "centre", "spread"}),
    ({"kind": "clusters", "k": 3}, {"columns", "centre", "spread", "centres 3"}),
    ({"kind": "encode", "method": "label"}, {"groups", "levels"}),
    ({"kind": "pairs", "reads": "inputs", "min_z": 0}, {"pairs"}),
    ({"kind": "pca"}, {"columns", "centre", "spread", "axes"}),
    ({"kind": "screen", "reads": "inputs", "min_z": 0}, {"kept"}),
    ({"kind": "transform"}, {"columns", "fitted"}),
]
# Each zone with a daylight saving time transition. Santiago's skips a midnight.
CLOCK_CHANGES = [
    (None, "2024-03-01 00:00"),
    ("Europe/Berlin", "2024-10-27 01:00"),
    ("America/New_York", "2024-03-10 07:00"),
    ("America/Santiago", "2024-09-08 04:00"),
]


class Scenario:
    """Synthetic tables around a clock change, before and after a rewrite of their future."""

    def __init__(self, zone, clock_change, seed):
        self.zone = zone
        self.random = np.random.default_rng(seed)
        self.origin = pd.Timestamp(clock_change, tz="UTC" if zone else None)
        self.boundary = self.origin + pd.Timedelta(hours=6 * int(self.random.integers(3)))
        train = self.draw_main_rows(0, 160)
        test = self.draw_main_rows(200, 40)
        train.loc[:5, "at"] = test.loc[:3, "at"] = self.boundary
        events = self.draw_events(300)
        profile = pd.DataFrame({"user": range(8), "closed": self.draw_times(8)})
        self.before = {"train": train, "test": test, "events": events, "profile": profile}

        # Every second row at the boundary is rewritten, and must not affect the others there.
        self.is_protected = {
            name: (
                (frame["at"] < self.boundary)
                | ((frame["at"] == self.boundary) & (frame["id"] % 2 == 1))
            ).to_numpy()
            for name, frame in (("train", train), ("test", test))
        }
        is_late = (events["time"] >= self.boundary) | (events["recorded"] >= self.boundary)
        is_open = profile["closed"] >= self.boundary
        self.after = {
            "train": self.rewrite_main_rows("train", 1000),
            "test": self.rewrite_main_rows("test", 2000),
            "events": pd.concat(
                [
                    self.draw_events(60).query("recorded >= @self.boundary"),
                    events.assign(v=events["v"].mask(is_late, 99.0)),
                ]
            ),
            "profile": profile.assign(closed=profile["closed"].mask(is_open, self.boundary)),
        }
        self.prepared_rows = [self.prepare_rows(tables) for tables in (self.before, self.after)]

    def draw_times(self, count):
        return self.origin + pd.to_timedelta(6 * self.random.integers(-24, 16, count), unit="h")

    def draw_main_rows(self, first_id, count):
        return pd.DataFrame(
            {
                "id": np.arange(first_id, first_id + count),
                "at": self.draw_times(count),
                "user": self.random.integers(8, size=count),
                "site": self.random.choice(["a", "b", "c", None], count),
                "colour": self.random.choice(["red", "green"], count),
                "x": self.random.random(count),
                "y": self.random.lognormal(size=count),
                "label": self.random.normal(size=count),
            }
        )

    def draw_events(self, count):
        times = self.draw_times(count)
        return pd.DataFrame(
            {
                "user": self.random.integers(8, size=count),
                "time": times,
                "recorded": times + pd.to_timedelta(self.random.integers(3, size=count), unit="h"),
                "kind": self.random.choice(["p", "q", "r"], count),
                "v": self.random.integers(5, size=count).astype(float),
            }
        )

    def rewrite_main_rows(self, name, first_id):
        """Change the unprotected rows and all unavailable labels, and append later rows."""
        frame = self.before[name].copy()
        is_late = ~self.is_protected[name]
        replacements = self.draw_main_rows(0, len(frame))
        for column in ("user", "site", "colour", "x", "y"):
            frame[column] = frame[column].mask(is_late, replacements[column])
        is_unavailable = frame["at"] + pd.Timedelta(hours=12) > self.boundary
        frame["label"] = frame["label"].mask(is_unavailable, replacements["label"])
        added = self.draw_main_rows(first_id, 40).fillna({"site": "a new site"})
        added["at"] = added["at"].clip(lower=self.boundary)
        return pd.concat([frame, added], ignore_index=True)

    def prepare_rows(self, tables):
        """Return the labelled training rows and the test rows, each with features to read."""
        related = {
            "events": (tables["events"], {"link": "user", "time": "time", "known_at": "recorded"}),
            "profile": (tables["profile"], {"link": "user"}),
        }
        train, test = (
            replace(
                make_context(frame.drop(columns="label"), related, cutoff="at", timezone=self.zone),
                inputs=Matrix.of({name: frame[name] for name in "xy"}, len(frame)),
            )
            for frame in (tables["train"], tables["test"])
        )
        labels = replace(
            make_labels(tables["train"]["label"]),
            cutoff=train.cutoffs.values,
            available_at=train.cutoffs.shift_by("12 hours").values,
        )
        return replace(train, labels=labels), test

    def iterate_rows(self, block):
        """Yield the training and test rows as a step passes them to `block`: before, then after."""
        for train, test in self.prepared_rows:
            if not block.reads:
                train = replace(train, inputs=None)
                test = replace(test, inputs=None)
            train_and_test_rows = [train.drop_labels(), test] if block.requires_test_rows() else ()
            labels = train.labels if block.uses_labels else None
            yield replace(train, labels=labels, train_and_test_rows=train_and_test_rows), test

    def assert_only_the_future_changed(self, name, old, new):
        is_protected = self.is_protected[name]
        old = to_feature_frame(old)
        new = to_feature_frame(new).head(len(is_protected))
        assert old[is_protected].notna().any(axis=None)
        pd.testing.assert_frame_equal(new[is_protected], old[is_protected], check_exact=True)
        assert not new[~is_protected].equals(old[~is_protected])


@pytest.fixture(scope="module", params=range(len(CLOCK_CHANGES)))
def scenario(request):
    return Scenario(*CLOCK_CHANGES[request.param], seed=request.param)


def test_every_kind_of_block_is_checked_for_time_leaks():
    examples = [*REFITTED_BLOCKS, *(settings for settings, _ in FROZEN_BLOCKS)]
    assert {settings["kind"] for settings in examples} == set(BLOCKS)


@pytest.mark.parametrize("settings", REFITTED_BLOCKS, ids=lambda settings: settings["kind"])
@pytest.mark.integration
def test_later_rows_of_any_table_change_no_feature(scenario, settings, tmp_path):
    block = Block.build(settings)
    results = []
    for index, (train, test) in enumerate(scenario.iterate_rows(block)):
        state, train_features = finalize_block_fit(*block.fit_transform(train))
        state = save_and_reload_state(state, tmp_path / str(index))
        results.append({"train": train_features, "test": transform_rows(block, test, state)})
    for name in ("train", "test"):
        scenario.assert_only_the_future_changed(name, *(result[name] for result in results))
    single_row = transform_rows(block, test.take(np.array([1])), state)
    np.testing.assert_array_equal(
        single_row.to_dense().dense[0], results[1]["test"].to_dense().dense[1]
    )


@pytest.mark.parametrize(
    ("settings", "state_keys"), FROZEN_BLOCKS, ids=[block["kind"] for block, _ in FROZEN_BLOCKS]
)
@pytest.mark.integration
def test_later_rows_affect_only_vocabularies_and_scales(scenario, settings, state_keys):
    block = Block.build(settings)
    before, after = scenario.iterate_rows(block)
    state = block.fit(before[0])
    assert set(state) == state_keys
    for name, old, new in zip(("train", "test"), before, after, strict=True):
        features = (block.transform(rows.drop_labels(), state) for rows in (old, new))
        scenario.assert_only_the_future_changed(name, *features)


@pytest.fixture
def monthly_shop(shop):
    """Return one row per customer and month, labelled by an order in the next 45 days."""
    customers = shop.tables["train"].drop(columns="churned").head(60)
    months = pd.DataFrame({"month": pd.date_range("2024-01-01", "2024-10-01", freq="MS")})
    shop.tables["train"] = customers.merge(months, how="cross")
    shop.tables["test"] = customers.assign(month="2024-12-01")
    shop.spec |= {
        "key": ["customer_id", "month"],
        "cutoff": "month",
        "horizon": "45 days",
        "target": "orders_soon",
        "label": {"table": "orders"},
    }
    shop.spec["features"] |= {
        "towns": {"kind": "target", "columns": ["town", "customer_id"]},
        "earlier": {
            "kind": "neighbour_labels",
            "group": "customer_id",
            "look_ahead": False,
            "scales": 2,
        },
        "position": {
            "kind": "sequence",
            "group": "customer_id",
            "look_ahead": False,
            "values": "age",
        },
    }
    return shop


def read_labelled_rows(shop):
    main = MainTable.open(shop.get_step_file_path("label rows", "rows.parquet")).table.to_pandas(
        date_as_object=False
    )
    return main, Labels.open(shop.get_step_file_path("label rows", "labels.parquet"))


def compute_expected_labels(rows, orders, days):
    dates = pd.to_datetime(orders["date"])
    return [
        int(
            (
                (orders["customer_id"] == row.customer_id)
                & (dates >= row.month)
                & (dates < row.month + pd.Timedelta(days=days))
            ).any()
        )
        for row in rows.itertuples()
    ]


@pytest.mark.integration
def test_folds_are_time_ordered_and_the_final_model_uses_all_rows(monthly_shop):
    result = monthly_shop.train()
    main, labels = read_labelled_rows(monthly_shop)
    assert labels.values.tolist() == compute_expected_labels(
        main, monthly_shop.tables["orders"], 45
    )
    for fold in (1, 2, 3):
        split = Split.open(monthly_shop.get_step_file_path("folds", f"fold {fold}.parquet"))
        assert (
            main["month"][split.train].max() + pd.Timedelta(days=45)
            <= main["month"][split.validation].min()
        )
    assert pd.to_datetime(result.oof["month"]).agg(["min", "max"]).tolist() == [
        pd.Timestamp("2024-03-01"),
        main["month"].max(),
    ]
    assert (
        monthly_shop.last_step_results["fit lightgbm, all rows"]
        .artifact.info["summary"]
        .startswith("600 rows")
    )
    assert all(list(part.states) == ["all rows"] for part in result.model.manifest.models.values())
    pd.testing.assert_frame_equal(
        result.model.predict(monthly_shop.tables["test"]), result.predictions
    )


@pytest.mark.integration
@pytest.mark.parametrize("folds", [{"count": 3}, {"kind": "group", "column": "town", "count": 2}])
def test_label_does_not_affect_rows_with_a_cutoff_before_its_availability(monthly_shop, folds):
    del monthly_shop.spec["label"]
    train = monthly_shop.tables["train"]
    train["orders_soon"] = np.random.default_rng(0).integers(2, size=len(train))
    monthly_shop.spec["folds"] = folds

    def compute_label_features():
        monthly_shop.train()
        steps = [
            step
            for step in monthly_shop.last_step_results
            if step.startswith(("features towns", "features earlier"))
        ]
        return np.hstack(
            [
                Matrix.open(monthly_shop.get_step_file_path(step, "features.parquet")).dense
                for step in sorted(steps)
            ]
        )

    before = compute_label_features()
    train.loc[train["month"] >= "2024-06-01", "orders_soon"] ^= 1  # available from July 16
    after = compute_label_features()
    too_early = (train["month"] <= "2024-07-01").to_numpy()
    np.testing.assert_array_equal(after[too_early], before[too_early])
    assert not np.array_equal(after, before, equal_nan=True)


@pytest.fixture
def shifted_shop(shop):
    shop.tables["train"] = shop.tables["train"].drop(columns="churned")
    shop.spec |= {
        "cutoff": "2024-12-01",
        "horizon": "30 days",
        "target": "orders_soon",
        "label": {"table": "orders"},
        "shift": {"by": ["1 month", "3 months"]},
    }
    return shop


@pytest.mark.integration
@pytest.mark.parametrize(("entities", "last_id"), [("train", 360), ("train+test", 480)])
def test_shifted_rows_are_labelled_and_trained_on_but_not_scored(shifted_shop, entities, last_id):
    shifted_shop.spec["shift"]["entities"] = entities
    result = shifted_shop.train()
    main, labels = read_labelled_rows(shifted_shop)
    main["month"] = pd.to_datetime(
        np.array(["2024-12-01", "2024-11-01", "2024-09-01"])[labels.shift]
    )
    assert labels.values.tolist() == compute_expected_labels(
        main, shifted_shop.tables["orders"], 30
    )
    assert last_id - 5 < main["customer_id"].max() <= last_id
    assert result.oof["customer_id"].tolist() == list(range(1, 361))
    split = Split.open(shifted_shop.get_step_file_path("folds", "fold 1.parquet"))
    is_expected = labels.shift > 0
    if entities == "train":  # test rows have no shifted rows, so scored rows must have none either
        is_expected &= ~main["customer_id"].isin(main["customer_id"][split.validation]).to_numpy()
    summary = shifted_shop.last_step_results["folds"].artifact.info["summary"]
    assert ("3 group" if entities == "train" else "3 stratified") in summary
    np.testing.assert_array_equal(
        split.train[labels.shift[split.train] > 0], np.flatnonzero(is_expected)
    )


@pytest.mark.integration
def test_validation_on_shifted_rows_notes_optimistic_bias(shifted_shop):
    shifted_shop.spec["folds"] = {"kind": "shifted"}
    result = shifted_shop.train()
    assert len(result.oof) == (read_labelled_rows(shifted_shop)[1].shift == 1).sum()
    assert any("optimistic" in note for note in result.notes)


@pytest.mark.integration
def test_shift_shorter_than_the_horizon_is_rejected(shifted_shop):
    shifted_shop.spec["shift"] = {"by": "2 weeks"}
    with pytest.raises(Mistake, match="shorter than the horizon"):
        shifted_shop.train()


@pytest.mark.integration
def test_a_horizon_past_the_end_of_the_events_gives_no_label(monthly_shop):
    monthly_shop.tables["orders"] = monthly_shop.tables["orders"][
        pd.to_datetime(monthly_shop.tables["orders"]["date"]) < "2024-11-01"
    ]
    assert (
        '60 training rows have a horizon past the end of "orders" and are left out.'
        in monthly_shop.train().notes
    )
