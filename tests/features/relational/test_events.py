"""Compare the two interfaces for users' blocks, `Events` and `Visible`, with naive references."""

import numpy as np
import pandas as pd
import pytest
from support import compute_features, make_context

from foldloom import Matrix, SpecError
from foldloom.features.relational import visible
from foldloom.features.relational.events import Events
from foldloom.features.relational.visible import Visible
from foldloom.tables import partitions

START = pd.Timestamp("2024-01-01")
DAY = pd.Timedelta(days=1)
WINDOWS = ["all", "20 days", "3 rows"]
TABLE = {"link": "user", "time": "when", "known_at": "known"}


def generate_tables():
    """Return main rows, some equal or without events, and events with ties and late arrivals."""
    random = np.random.default_rng(0)
    events = pd.DataFrame(
        {
            "user": random.integers(4, size=120),
            "when": START + random.integers(60, size=120) * DAY + pd.Timedelta(hours=6),
            "v": np.where(random.random(120) < 0.1, np.nan, random.integers(9, size=120)),
            "kind": random.choice(["a", "b", "c", None], 120),
        }
    )
    events["known"] = events["when"] + random.choice([0, 0, 9], 120) * DAY
    cutoffs = START + random.integers(70, size=14) * DAY + pd.Timedelta(hours=6)
    main = pd.DataFrame({"user": random.integers(5, size=14), "at": cutoffs})
    return pd.concat([main, main[:2]], ignore_index=True).reset_index(names="id"), events


MAIN, EVENTS = generate_tables()


@pytest.fixture(params=["one partition", "many partitions"])
def rows(request, monkeypatch):
    if request.param == "many partitions":
        monkeypatch.setattr(partitions, "_MIN_PARTITION_COST", 20)
        monkeypatch.setattr(partitions, "_MAX_PARTITION_COST", 20)
        monkeypatch.setattr(visible, "_PAIRS_PER_PARTITION", 100)
    return make_context(MAIN, {"e": (EVENTS, TABLE)}, cutoff="at")


def list_expected_pairs(window):
    """Return each main row's visible events in `window` whose `v` is not 0."""
    pairs = MAIN.merge(EVENTS[EVENTS["v"] != 0].reset_index(names="position"), on="user")
    pairs = pairs[pairs["known"] < pairs["at"]].sort_values(["id", "when", "known", "position"])
    pairs["age"] = (pairs["at"] - pairs["when"]) / DAY
    if window == "3 rows":
        return pairs.groupby("id").tail(3)
    return pairs if window == "all" else pairs[pairs["age"] <= 20]


@pytest.mark.parametrize("window", WINDOWS)
def test_list_rows_returns_exactly_the_visible_pairs(rows, window):
    events = Events(rows, "e", where="v IS DISTINCT FROM 0")
    actual = events.list_rows({"kind": "kind", "twice": "2 * v"}, window=window)
    pairs = list_expected_pairs(window)
    expected = pairs.rename(columns={"id": "row", "when": "time"}).assign(twice=2 * pairs["v"])
    expected = expected[["row", "time", "age", "kind", "twice"]].reset_index(drop=True)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


def test_aggregate_equals_the_aggregate_block(rows):
    row_statistics = ["count", "recency", "history", "mean_gap"]
    statistics = ["count", "sum", "mean", "min", "max", "std", "median", "first", "last"]
    statistics += ["trend", "decayed_mean", "distinct", "mode"]
    text_statistics = ["count", "distinct", "first", "last", "mode"]
    block = {"kind": "aggregate", "table": "e", "windows": "20 days", "half_life": "7 days"}
    numbers = compute_features(rows, **block, columns="v", stats=statistics, rows=row_statistics)
    texts = compute_features(rows, **block, columns="kind", stats=text_statistics, rows=[])
    expected = pd.concat([numbers, texts], axis=1)
    terms = [(name, None) for name in row_statistics] + [(name, "v") for name in statistics]
    for statistic, column in terms + [(name, "kind") for name in text_statistics]:
        values = Events(rows, "e").aggregate(
            statistic, column, window="20 days", half_life="7 days"
        )
        term = f"{statistic}({column})" if column else statistic
        reference = expected[f"e.{term} last 20 days"]
        if column == "kind" and statistic in ("first", "last", "mode"):
            assert values.tolist() == [None if pd.isna(text) else text for text in reference]
        else:
            np.testing.assert_allclose(values, reference.astype(float), 1e-6, err_msg=term)


def test_table_without_a_time_has_no_time_or_age_column():
    rows = make_context(pd.DataFrame({"id": [2, 9]}), {"e": (EVENTS, {"link": {"user": "id"}})})
    actual = Events(rows, "e").list_rows("v")
    expected = EVENTS.loc[EVENTS["user"] == 2, ["v"]].reset_index(drop=True)
    pd.testing.assert_frame_equal(actual, expected.assign(row=0)[["row", "v"]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rows: Events(rows, "orders"), r"def tables_used\(self\): return \('e', 'orders'\)"),
        (lambda rows: Visible.of(rows, "orders"), r"tables_used\(\) does not return"),
        (lambda rows: Events(rows, "e").aggregate("meen", "v"), 'Did you mean "mean"'),
        (lambda rows: Events(rows, "e").aggregate("mean"), '"mean" needs a column'),
        (lambda rows: Events(rows, "e").aggregate("recency", "v"), "takes no column"),
        (lambda rows: Events(rows, "e").aggregate("decayed_mean", "v"), 'needs a "half_life"'),
        (lambda rows: Events(rows, "e").list_rows({"age": "v"}), 'adds a column "age" itself'),
    ],
)
def test_invalid_call_names_its_remedy(call, message):
    with pytest.raises(SpecError, match=message):
        call(make_context(MAIN, {"e": (EVENTS, TABLE)}, cutoff="at"))


def test_pairs_that_exceed_the_memory_budget_are_refused(monkeypatch):
    events = Events(make_context(MAIN, {"e": (EVENTS, TABLE)}, cutoff="at"), "e")
    pair_count = len(events.list_rows())
    monkeypatch.setenv("FOLDLOOM_MEMORY_GB", "0.000005")
    with pytest.raises(SpecError, match=f"with {pair_count} rows .* shorter window"):
        events.list_rows()
    assert events.list_rows(window="1 row")["row"].is_unique


@pytest.mark.parametrize("window", WINDOWS)
def test_visible_queries_exactly_the_visible_pairs(rows, window):
    select = """
        SELECT i, count(*) AS count, sum(coalesce(v, 0) * age * weight) AS total,
            max(moment) AS moment, arg_max(coalesce(v, -1), turn) AS last
        FROM seen GROUP BY i
    """

    def compute(partition):
        result = partition.query(select, window, weight=np.full(len(partition), 2.0))
        features = pd.DataFrame(result).set_index("i").reindex(range(len(partition)))
        return Matrix.of(dict(features.astype(float).items()), len(partition))

    selection = Visible.of(rows, "e", "v IS DISTINCT FROM 0")
    [values] = selection.values(["v"])
    actual = selection.map({"v": values}, compute, ordered=True)
    pairs = list_expected_pairs(window)
    by_row = pairs.assign(
        total=2 * pairs["v"] * pairs["age"],
        moment=(pairs["when"] - pd.Timestamp(0)) / DAY,
        last=pairs["v"].fillna(-1),
    ).groupby("id")
    expected = by_row.agg({"age": "size", "total": "sum", "moment": "max", "last": "last"})
    np.testing.assert_allclose(actual.dense, expected.reindex(MAIN["id"]), rtol=1e-6)
