"""Compare the engine with naive references on long histories, late data and mixed magnitudes."""

import math
import statistics
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from support import compute_features, make_context

from foldloom.tables import partitions

START = pd.Timestamp("2024-01-01")
WINDOWS = ["all", "1 month", "40 rows"]
STATS = ["count", "sum", "mean", "min", "max", "std", "median", "first", "last", "distinct"]
BLOCKS = [
    {
        "kind": "aggregate",
        "columns": "v",
        "rows": ["count", "recency", "history", "mean_gap"],
        "stats": [*STATS, "trend", "decayed_mean"],
        "half_life": "7 days",
        "windows": WINDOWS,
    },
    {"kind": "aggregate", "columns": "kind", "stats": "mode", "rows": [], "windows": WINDOWS},
    {
        "kind": "aggregate",
        "columns": "v",
        "rows": ["count", "recency"],
        "stats": ["sum", "median"],
        "roll_up": ["sum", "mean", "min", "std"],
        "windows": WINDOWS,
    },
    {
        "kind": "pivot",
        "column": "kind",
        "rows": ["share", "recency"],
        "values": "v",
        "stats": ["sum", "std"],
        "windows": WINDOWS,
    },
    {"kind": "ranked", "column": "kind", "by": "v"},
    {"kind": "ranked", "column": "kind"},
    {"kind": "history", "levels": "kind", "bins": "9 days"},
]


def generate_tables(seed, is_late):
    """Return rows and events. Entity 1 has huge values, and 2 has small deviations from 1e12."""
    random = np.random.default_rng(seed)
    event_count = 700
    users = random.choice(4, event_count, p=[0.5, 0.2, 0.28, 0.02])
    values = random.integers(-5, 20, event_count) * np.array([1e-7, 1e20, 1, 0.1])[users]
    events = pd.DataFrame(
        {
            "basket": users * 100 + random.integers(40, size=event_count),
            "user": users,
            "when": START + pd.to_timedelta(random.integers(480, size=event_count) * 6, "h"),
            "v": np.where(random.random(event_count) < 0.1, np.nan, values + 1e12 * (users == 2)),
            "kind": random.choice(["a", "b", "c", None], event_count, p=[0.5, 0.35, 0.05, 0.1]),
        }
    )
    lags = random.integers(40, size=event_count) * (random.random(event_count) < 0.3 * is_late)
    events["known"] = events["when"] + pd.to_timedelta(lags, "D")
    # The second window of a month opens before the first: both start on 29 February.
    month_ends = pd.to_datetime(["2024-03-30 23:00", "2024-03-31 01:00"])
    cutoffs = START + pd.to_timedelta(random.integers(130, size=14), "D")
    main = pd.DataFrame(
        {"user": [0, 0, *random.integers(5, size=14)], "at": month_ends.append(cutoffs)}
    )
    return pd.concat([main, main[:2]], ignore_index=True).reset_index(names="id"), events


def compute_all_features(main, events, threads=1):
    baskets = events[["basket", "user"]].drop_duplicates()
    tables = {
        "baskets": (baskets, {"link": "user", "static": True}),
        "e": (events, {"parent": "baskets", "link": "basket", "time": "when", "known_at": "known"}),
    }
    rows = make_context(main, tables, cutoff="at", threads=threads)
    return pd.concat([compute_features(rows, table="e", **block) for block in BLOCKS], axis=1)


def compute_statistic(name, values):
    values = [value for value in values if not math.isnan(value)]
    if name in ("count", "sum", "distinct"):
        return {"count": len, "sum": math.fsum, "distinct": lambda v: len(set(v))}[name](values)
    if len(values) < 1 + (name == "std"):
        return np.nan
    return {
        "mean": statistics.fmean,
        "min": min,
        "max": max,
        "std": statistics.stdev,
        "median": statistics.median,
        "first": lambda v: v[0],
        "last": lambda v: v[-1],
    }[name](values)


def compute_window_reference(events):
    """Return the features of one window's `events`, a list of rows in the order of time."""
    ages = [event.age for event in events]
    expected = {f"{name}(v)": compute_statistic(name, [e.v for e in events]) for name in STATS}
    expected["count"] = len(events)
    expected["recency"] = compute_statistic("min", ages)
    expected["history"] = compute_statistic("max", ages)
    expected["mean_gap"] = compute_statistic("mean", [a - b for a, b in pairwise(ages)])
    times, values = (
        np.array([(-e.age, e.v) for e in events if not math.isnan(e.v)]).reshape(-1, 2).T
    )
    expected["trend(v)"] = expected["decayed_mean(v)"] = np.nan
    if len(set(times)) > 1:
        expected["trend(v)"] = statistics.linear_regression(times, values - values[0]).slope
    if len(times):
        expected["decayed_mean(v)"] = np.average(values, weights=2 ** (times / 7))
    kinds = [event.kind for event in reversed(events) if isinstance(event.kind, str)]
    expected["mode(kind)"] = max(kinds, key=kinds.count, default=np.nan)
    baskets = [[e for e in events if e.basket == basket] for basket in {e.basket for e in events}]
    valued = [[e.v for e in rows] for rows in baskets if not all(math.isnan(e.v) for e in rows)]
    by_basket = {
        "count": [float(len(rows)) for rows in baskets],
        "recency": [rows[-1].age for rows in baskets],
        "sum(v)": [compute_statistic("sum", basket) for basket in valued],
        "median(v)": [compute_statistic("median", basket) for basket in valued],
    }
    for term, basket_values in by_basket.items():
        for name in ("sum", "mean", "min", "std"):
            expected[f"{name}({term} per parent)"] = compute_statistic(name, basket_values)
    for kind in "abc":
        rows = [event for event in events if event.kind == kind]
        expected[f"share where kind = {kind}"] = len(rows) / max(len(events), 1)
        expected[f"recency where kind = {kind}"] = compute_statistic("min", [e.age for e in rows])
        for name in ("sum", "std"):
            value = compute_statistic(name, [event.v for event in rows])
            expected[f"{name}(v) where kind = {kind}"] = value
    return expected


def compute_reference(row, events):
    events = events[(events["user"] == row.user) & (events["known"] < row.at)]
    events = events.assign(age=(row.at - events["when"]) / pd.Timedelta(days=1))
    visible = list(events.sort_values(["when", "known"], kind="stable").itertuples())
    month = [event for event in visible if event.when >= row.at - pd.DateOffset(months=1)]
    expected = {}
    for suffix, rows in {
        "": visible,
        " last 1 month": month,
        " last 40 rows": visible[-40:],
    }.items():
        expected |= {name + suffix: value for name, value in compute_window_reference(rows).items()}
    by_value = sorted(visible, key=lambda event: math.inf if math.isnan(event.v) else -event.v)
    for rank in range(3):
        for suffix, rows in {"": visible[::-1], " by v": by_value}.items():
            expected[f"kind #{rank + 1}{suffix}"] = rows[rank].kind if rank < len(rows) else np.nan
    for kinds, suffix in {"abc": "", **{kind: f" where kind = {kind}" for kind in "abc"}}.items():
        days = sorted({(event.when - START).days for event in visible if event.kind in [*kinds]})
        gaps = [float(later - earlier) for earlier, later in pairwise(days)]
        expected[f"median gap{suffix}"] = compute_statistic("median", gaps)
        expected[f"largest gap{suffix}"] = compute_statistic("max", gaps)
        expected[f"duration{suffix}"] = days[-1] - days[0] if days else np.nan
        bin_count = sum(event.kind in [*kinds] and event.age <= 9 for event in visible)
        expected[f"count last 9 days{suffix}"] = bin_count if days else np.nan
    return expected


@pytest.mark.parametrize(("seed", "is_late"), [(0, False), (1, True), (2, True)])
def test_every_statistic_matches_the_reference(seed, is_late):
    main, events = generate_tables(seed, is_late)
    features = compute_all_features(main, events)
    expected = pd.DataFrame([compute_reference(row, events) for row in main.itertuples()])
    for name, values in expected.items():
        actual = features[f"e.{name}"]
        if values.dtype.kind in "if":
            np.testing.assert_allclose(actual.astype(float), values, rtol=2e-7, err_msg=name)
        else:
            assert actual.fillna("-").tolist() == values.fillna("-").tolist(), name


def assert_same_features(first, second):
    """Compare at float32, because the choice of float64 columns depends on the training rows."""
    for name, values in first.items():
        if values.dtype.kind == "f":
            np.testing.assert_array_equal(np.float32(values), np.float32(second[name]), name)
        else:
            assert values.fillna("-").tolist() == second[name].fillna("-").tolist(), name


@pytest.mark.parametrize("is_late", [False, True])
def test_features_do_not_depend_on_partitions_or_other_rows(is_late, monkeypatch):
    main, events = generate_tables(3, is_late)
    batch = compute_all_features(main, events)
    assert_same_features(compute_all_features(main[1:2], events), batch[1:2])
    for name in ("_MIN_PARTITION_COST", "_MAX_PARTITION_COST"):
        monkeypatch.setattr(partitions, name, 20)
    pd.testing.assert_frame_equal(compute_all_features(main, events, 2), batch, check_exact=True)


@pytest.mark.parametrize("is_late", [False, True])
def test_huge_values_that_are_not_visible_change_nothing(is_late):
    main, events = generate_tables(4, is_late)
    hidden = events.assign(v=1e90, known=main["at"].max())
    if not is_late:
        hidden["when"] = hidden["known"]
    other_entity = events.assign(user=9, basket=900, v=-1e80)
    extended = pd.concat([other_entity, hidden, events], ignore_index=True)
    assert_same_features(compute_all_features(main, extended), compute_all_features(main, events))


def test_value_that_has_left_the_window_leaves_no_rounding_error():
    events = pd.DataFrame({"id": 1, "day": range(100), "v": [1e25] + [0.5] * 99})
    main = pd.DataFrame({"id": 1, "day": [50, 100]})
    tables = {"e": (events, {"link": "id", "time": "day"})}
    rows = make_context(main, tables, cutoff="day", key=("id", "day"))
    features = compute_features(
        rows, kind="aggregate", table="e", stats=["sum", "std"], windows="60"
    )
    assert features.iloc[1].tolist() == [60, 30, 0]
