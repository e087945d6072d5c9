"""Compare every aggregate and pivot statistic with a naive pandas reference, on random tables."""

import numpy as np
import pandas as pd
import pytest
from support import compute_features, make_context

from foldloom.tables import partitions

START = pd.Timestamp("2024-01-01")
WINDOWS = ["all", "10 days", "1 month", "3 rows"]


def compute_slope(visible_rows):
    present = visible_rows.dropna(subset="v")
    return (
        np.polyfit(-present["age"], present["v"], 1)[0] if present["age"].nunique() > 1 else np.nan
    )


def compute_decayed_mean(visible_rows):
    present = visible_rows.dropna(subset="v")
    return np.average(present["v"], weights=0.5 ** (present["age"] / 7)) if len(present) else np.nan


def compute_mode(values):
    """Return the most frequent of `values`. The latest wins a tie."""
    latest_first = values.dropna().tolist()[::-1]
    return max(latest_first, key=latest_first.count) if latest_first else np.nan


def get_non_null_value(values, index):
    return values.dropna().iloc[index] if values.notna().any() else np.nan


ROW_REFERENCES = {
    "count": len,
    "recency": lambda visible_rows: visible_rows["age"].min(),
    "history": lambda visible_rows: visible_rows["age"].max(),
    "mean_gap": lambda visible_rows: visible_rows["age"].sort_values().diff().mean(),
}
NUMERIC_REFERENCES = {
    **{
        stat: lambda visible_rows, stat=stat: visible_rows["v"].agg(stat)
        for stat in ("count", "sum", "mean", "min", "max", "std", "median")
    },
    "first": lambda visible_rows: get_non_null_value(visible_rows["v"], 0),
    "last": lambda visible_rows: get_non_null_value(visible_rows["v"], -1),
    "distinct": lambda visible_rows: visible_rows["v"].nunique(),
    "trend": compute_slope,
    "decayed_mean": compute_decayed_mean,
}
TEXT_REFERENCES = {
    "count": lambda visible_rows: visible_rows["kind"].count(),
    "distinct": lambda visible_rows: visible_rows["kind"].nunique(),
    "first": lambda visible_rows: get_non_null_value(visible_rows["kind"], 0),
    "last": lambda visible_rows: get_non_null_value(visible_rows["kind"], -1),
    "mode": lambda visible_rows: compute_mode(visible_rows["kind"]),
}


@pytest.fixture(params=range(4))
def random_tables(request, monkeypatch):
    """Include nulls, ties, childless entities, orphans, a two-column link and cutoff events."""
    for name in ("_MIN_PARTITION_COST", "_MAX_PARTITION_COST"):
        monkeypatch.setattr(partitions, name, [10**6, 30][request.param % 2])
    random = np.random.default_rng(request.param)

    def draw_days(count):
        return START + pd.to_timedelta(random.integers(20, size=count) * 5, "D")

    main = pd.DataFrame(
        {
            "id": range(30),
            "user": random.integers(8, size=30),
            "shop": random.choice(["x", "y"], 30),
            "at": draw_days(30),
        }
    )
    events = pd.DataFrame(
        {
            "user": random.choice([2, 3, 4, 5, 6, 7, 99, np.nan], 200),
            "store": random.choice(["x", "y"], 200),
            "when": pd.Series(draw_days(200)).mask(random.random(200) < 0.05),
            "v": random.choice([np.nan, 0, 0.1, 0.1, 2, -3.5, 1000], 200),
            "kind": random.choice(["a", "b", "c", None], 200),
        }
    )
    entry = {"link": {"user": "user", "store": "shop"}, "time": "when"}
    return main, events, make_context(main, {"e": (events, entry)}, cutoff="at", threads=2)


def select_visible_rows(row, events, window):
    visible_rows = events[
        (events["user"] == row.user) & (events["store"] == row.shop) & (events["when"] < row.at)
    ]
    visible_rows = visible_rows.sort_values("when", kind="stable").assign(
        age=(row.at - visible_rows["when"]).dt.days
    )
    if window == "3 rows":
        return visible_rows.tail(3)
    window_starts = {
        "all": START,
        "10 days": row.at - pd.Timedelta(days=10),
        "1 month": row.at - pd.DateOffset(months=1),
    }
    return visible_rows[visible_rows["when"] >= window_starts[window]]


def assert_features_match(frame, expected):
    assert set(frame) == set(expected)
    for name, values in expected.items():
        if frame[name].dtype.kind == "f":
            np.testing.assert_allclose(
                frame[name], np.array(values, float), rtol=1e-5, atol=1e-6, err_msg=name
            )
        else:
            assert (
                frame[name].fillna("-").tolist()
                == pd.Series(values, dtype=object).fillna("-").tolist()
            ), name


def compute_expected(main, events, formulas, where=""):
    expected = {}
    for window in WINDOWS:
        visible_rows = [select_visible_rows(row, events, window) for row in main.itertuples()]
        suffix = where + ("" if window == "all" else f" last {window}")
        expected |= {
            f"e.{name}{suffix}": [formula(rows) for rows in visible_rows]
            for name, formula in formulas.items()
        }
    return expected


@pytest.mark.integration
def test_numeric_statistics_match_reference(random_tables):
    main, events, rows = random_tables
    assert (main.merge(events, left_on=["user", "at"], right_on=["user", "when"])).size
    frame = compute_features(
        rows,
        kind="aggregate",
        table="e",
        columns="v",
        rows=list(ROW_REFERENCES),
        stats=list(NUMERIC_REFERENCES),
        windows=WINDOWS,
        half_life="1 week",
    )
    assert_features_match(
        frame,
        compute_expected(
            main,
            events,
            ROW_REFERENCES
            | {f"{stat}(v)": formula for stat, formula in NUMERIC_REFERENCES.items()},
        ),
    )


@pytest.mark.integration
def test_filtered_text_statistics_match_reference(random_tables):
    main, events, rows = random_tables
    frame = compute_features(
        rows,
        kind="aggregate",
        table="e",
        columns="kind",
        rows=[],
        stats=list(TEXT_REFERENCES),
        windows=WINDOWS,
        where="v >= 0",
    )
    assert_features_match(
        frame,
        compute_expected(
            main,
            events[events["v"] >= 0],
            {f"{stat}(kind)": formula for stat, formula in TEXT_REFERENCES.items()},
            " where v >= 0",
        ),
    )


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.integration
def test_pivot_statistics_match_reference(random_tables, sparse):
    main, events, rows = random_tables
    formulas = {}
    for kind in "abc":
        references = {
            **{name: ROW_REFERENCES[name] for name in ("count", "recency")},
            "any": lambda visible_rows: len(visible_rows) > 0,
            **{
                f"{stat}(v)": NUMERIC_REFERENCES[stat]
                for stat in ("sum", "mean", "min", "max", "std")
            },
        }
        formulas |= {
            f"{name} where kind = {kind}": lambda visible_rows, formula=formula, kind=kind: formula(
                visible_rows[visible_rows["kind"] == kind]
            )
            for name, formula in references.items()
        }
        formulas[f"share where kind = {kind}"] = lambda visible_rows, kind=kind: (
            (visible_rows["kind"] == kind).sum() / max(len(visible_rows), 1)
        )
    frame = compute_features(
        rows,
        kind="pivot",
        table="e",
        column="kind",
        rows=["count", "recency", "any", "share"],
        values="v",
        stats=["sum", "mean", "min", "max", "std"],
        windows=WINDOWS,
        sparse=sparse,
    )
    assert_features_match(frame, compute_expected(main, events, formulas))


def make_loan_context():
    main = pd.DataFrame({"id": [1, 2]})
    loans = pd.DataFrame({"loan": [10, 11, 12], "id": [1, 1, 1], "day": [-50, -20, 0]})
    payments = pd.DataFrame(
        {
            "loan": [10, 10, 10, 11, 12, 99],
            "day": [-40, -30, 0, -10, -60, -5],
            "late": [1, 5, 70, 9, 80, 90],
        }
    )
    tables = {
        "loans": (loans, {"link": "id", "time": "day"}),
        "payments": (payments, {"parent": "loans", "link": "loan", "time": "day"}),
    }
    return make_context(main, tables, cutoff="0")


def test_grandchildren_are_visible_only_through_visible_parents():
    flat = compute_features(make_loan_context(), kind="aggregate", table="payments", stats="mean")
    assert_features_match(flat, {"payments.count": [3, 0], "payments.mean(late)": [5, np.nan]})


def test_roll_up_aggregates_the_statistics_of_visible_parents():
    rows = make_loan_context()
    rolled = compute_features(rows, kind="aggregate", table="payments", stats="max", roll_up="mean")
    assert_features_match(
        rolled,
        {
            "payments.mean(count per parent)": [1.5, np.nan],
            "payments.mean(max(late) per parent)": [7, np.nan],
        },
    )
