"""Test which child rows are visible at a cutoff, for each kind of time."""

import pandas as pd
import pytest
from support import compute_features, make_context

from foldloom.errors import Mistake


def count_visible_rows(cutoff, times, timezone=None, known=None, window="all", **entry):
    events = pd.DataFrame({"id": 1, "when": times, "known": known or times})
    rows = make_context(
        pd.DataFrame({"id": [1]}),
        {"e": (events, {"link": "id", "time": "when", **entry})},
        cutoff=cutoff,
        timezone=timezone,
    )
    return compute_features(rows, kind="aggregate", table="e", columns=[], windows=window).iloc[
        0, 0
    ]


def test_only_rows_strictly_before_the_cutoff_are_visible():
    assert count_visible_rows("2024-03-01", ["2024-02-29", "2024-03-01"]) == 1
    assert (
        count_visible_rows(
            "2024-03-01 12:00", ["2024-03-01 11:59:59.999999", "2024-03-01 12:00:00"]
        )
        == 1
    )
    assert count_visible_rows("2020", [2018, 2019, 2020]) == 2
    assert count_visible_rows("-10", [-30.0, -10.5, -10.0], window="5") == 1


def test_date_is_visible_only_after_its_day_ends():
    assert count_visible_rows("2024-03-01 12:00", ["2024-02-29", "2024-03-01"]) == 1


def test_month_window_clamps_to_the_end_of_the_month():
    assert count_visible_rows("2024-03-31", ["2024-02-28", "2024-02-29"], window="1 month") == 1


def test_zones_are_compared_as_instants():
    times = ["2024-03-01T09:30:00+02:00", "2024-03-01T07:30:00-01:00"]
    assert count_visible_rows("2024-03-01T08:00:00Z", times) == 1
    assert count_visible_rows("2024-03-01 09:00", times, timezone="Europe/Prague") == 1
    assert count_visible_rows("2024-03-01 09:00", times, timezone="UTC") == 2


def test_naive_cutoff_with_zoned_times_requires_a_timezone():
    times = ["2024-03-01T09:30:00+02:00", "2024-03-01T07:30:00-01:00"]
    with pytest.raises(Mistake, match=r'without a zone.*with a zone.*"timezone"'):
        count_visible_rows("2024-03-01 09:00", times)


def test_delay_and_known_at_postpone_visibility():
    times = ["2024-02-20", "2024-02-27", "2024-02-28", "2024-02-29"]
    assert count_visible_rows("2024-03-01", times, delay="2 days") == 2
    assert (
        count_visible_rows(
            "2024-03-01",
            times,
            known=["2024-03-01", "2024-02-28", None, "2024-02-29"],
            known_at="known",
        )
        == 2
    )
    assert count_visible_rows("2024-03-01", times, delay="2 days", window="5 days") == 1


def test_table_without_time_must_be_declared_static():
    tags = pd.DataFrame({"id": [1, 1], "tag": ["a", "b"]})
    main = pd.DataFrame({"id": [1]})
    with pytest.raises(Mistake, match="static: true"):
        make_context(main, {"tags": (tags, {"link": "id"})}, cutoff="0")
    rows = make_context(main, {"tags": (tags, {"link": "id", "static": True})}, cutoff="0")
    assert compute_features(rows, kind="aggregate", table="tags")["tags.count"].tolist() == [2]


def test_join_masks_dates_after_the_cutoff():
    profile = pd.DataFrame({"id": [1, 2], "left_on": ["2024-02-20", "2024-03-05"]})
    rows = make_context(
        pd.DataFrame({"id": [1, 2]}), {"profile": (profile, {"link": "id"})}, cutoff="2024-03-01"
    )
    assert compute_features(rows, kind="join", table="profile")[
        "days since profile.left_on"
    ].fillna(-1).tolist() == [10, -1]


@pytest.mark.parametrize("child_ids", [[7, 8], [7.0, 8.0], ["007", "x8"], ["7.0", "eight"]])
def test_link_matches_across_column_types(child_ids):
    rows = make_context(
        pd.DataFrame({"id": [7, 9]}), {"e": (pd.DataFrame({"id": child_ids}), {"link": "id"})}
    )
    assert compute_features(rows, kind="aggregate", table="e")["e.count"].tolist() == [1, 0]


def test_join_masks_a_date_until_its_day_ends():
    accounts = pd.DataFrame({"id": [1, 2], "closed": ["2024-03-04", "2024-03-05"]})
    tables = {"accounts": (accounts, {"link": "id"})}
    rows = make_context(pd.DataFrame({"id": [1, 2]}), tables, cutoff="2024-03-05T12:00:00")
    days = compute_features(rows, kind="join", table="accounts").iloc[:, 0]
    assert days.fillna(-1).tolist() == [1.5, -1]
