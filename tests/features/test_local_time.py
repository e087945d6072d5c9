"""Calendar parts and day arithmetic in the spec's time zone, and the order of restated rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import compute_features, make_context, to_typed_arrow_table

from foldloom.spec.dialect import Dialect
from foldloom.spec.schema import Table
from foldloom.tables.preprocessing import TablePreprocessor

NEW_YORK = "America/New_York"
BERLIN = "Europe/Berlin"


def test_cutoff_calendar_parts_are_local():
    times = pd.to_datetime(["2024-01-05 21:00", "2024-07-05 21:00", "2024-12-31 23:00"])
    frame = pd.DataFrame({"id": range(3), "at": times, "seen": times.tz_localize(NEW_YORK)})
    actual = compute_features(
        make_context(frame, cutoff="at", timezone=NEW_YORK), kind="columns", calendar=True
    )
    assert actual["hour of the cutoff"].tolist() == [21, 21, 23]
    assert actual["weekday of the cutoff"].tolist() == [5, 5, 2]
    assert actual["day of the year of the cutoff"].tolist() == [5, 187, 366]


def test_auto_calendar_parts_are_local():
    times = pd.to_datetime(["2024-01-05 21:00", "2024-07-05 21:00", "2024-12-31 23:00"])
    frame = pd.DataFrame({"id": range(3), "seen": times.tz_localize(NEW_YORK)})
    automatic = compute_features(
        make_context(frame[["id", "seen"]], timezone=NEW_YORK), kind="auto"
    )
    assert automatic["hour of seen"].tolist() == [21, 21, 23]
    assert automatic["month of seen"].tolist() == [1, 7, 12]
    assert np.floor(automatic["seen"][0]) == (times[0] - pd.Timestamp(0)).days


@pytest.mark.parametrize("zone", [BERLIN, NEW_YORK, "Asia/Tokyo"])
def test_join_counts_local_days_and_hides_dates_from_the_cutoff_on(zone):
    dates = pd.to_datetime(["2024-10-01", "2024-11-09", "2024-11-10", "2024-11-11"])
    profile = pd.DataFrame(
        {"id": range(4), "date": dates.date, "naive": dates, "zoned": dates.tz_localize(zone)}
    )
    tables = {"profile": (profile, {"link": "id"})}
    rows = make_context(profile[["id"]], tables, cutoff="2024-11-10", timezone=zone)
    actual = compute_features(rows, kind="join", table="profile")
    np.testing.assert_array_equal(actual.T, [[40, 1, np.nan, np.nan]] * 3)


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "aggregate", "rows": ["count", "recency", "history", "mean_gap"], "columns": "v"}
        | {"stats": ["trend", "decayed_mean"], "half_life": "3 days"}
        | {"windows": ["1 day", "7 days", "1 month"]},
        {"kind": "history", "levels": "code", "bins": ["7 days", "1 month"]},
        {"kind": "pivot", "column": "code", "rows": "recency"},
    ],
    ids=lambda settings: settings["kind"],
)
@pytest.mark.parametrize("zone", [BERLIN, NEW_YORK])
def test_local_times_give_the_same_features_in_every_zone(zone, settings):
    times = pd.date_range("2024-09-20 00:30", "2024-11-20", freq="23h")
    times = times[(times.hour == 0) | (times.hour > 3)]  # no repeated hour
    events = pd.DataFrame({"user": 1, "time": times, "code": "a", "v": np.arange(len(times))})
    cutoffs = pd.to_datetime(["2024-10-28", "2024-11-01", "2024-11-04"])
    main = pd.DataFrame({"id": range(3), "user": 1, "at": cutoffs})
    tables = {"events": (events, {"link": "user", "time": "time"})}
    expected, actual = (
        compute_features(
            make_context(main, tables, cutoff="at", timezone=name), table="events", **settings
        )
        for name in (None, zone)
    )
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def build_restated_rows(cutoff):
    """Return two ids with the value 10 and its revision 12, in different file orders."""
    events = pd.DataFrame(
        {"id": [1, 1, 2, 2], "time": 1, "recorded": [20, 2, 2, 20], "v": [12, 10, 10, 12]}
    )
    tables = {"events": (events, {"link": "id", "time": "time", "known_at": "recorded"})}
    return make_context(pd.DataFrame({"id": [1, 2]}), tables, cutoff=cutoff)


@pytest.mark.parametrize("cutoff", ["30", None])
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"stats": "last"}, 12),
        ({"stats": "first"}, 10),
        ({"stats": "mode"}, 12),
        ({"stats": "sum", "windows": "1 row"}, 12),
        ({"kind": "ranked", "column": "v", "count": 1}, 12),
    ],
)
def test_known_at_breaks_a_tie_in_time(cutoff, settings, expected):
    if "kind" not in settings:
        settings = {"kind": "aggregate", "rows": [], "columns": "v", **settings}
    actual = compute_features(build_restated_rows(cutoff), table="events", **settings)
    assert actual.iloc[:, 0].astype(float).tolist() == [expected, expected]


def test_known_at_orders_revisions_that_arrive_on_the_day_of_their_date():
    recorded = pd.to_datetime(["2024-03-01 15:00", "2024-03-01 10:00"])
    events = pd.DataFrame({"id": 1, "day": recorded.date, "recorded": recorded, "v": [12, 10]})
    tables = {"events": (events, {"link": "id", "time": "day", "known_at": "recorded"})}
    rows = make_context(pd.DataFrame({"id": [1]}), tables, cutoff="2024-04-01")
    actual = compute_features(rows, kind="aggregate", table="events", columns="v", stats="last")
    assert actual["events.last(v)"].tolist() == [12]


def test_dialect_of_0_3_0_breaks_ties_by_file_order():
    events = pd.DataFrame(
        {"id": [1, 1, 2, 2], "time": 1, "recorded": [20, 2, 2, 20], "v": [12, 10, 10, 12]}
    )
    entry = Table(link="id", time="time", known_at="recorded")
    rows = make_context(pd.DataFrame({"id": [1, 2]}), cutoff="30")
    for ties_in_file_order, expected in ((True, [10, 12]), (False, [12, 12])):
        dialect = Dialect(ties_in_file_order=ties_in_file_order)
        table = TablePreprocessor("events", entry, {}, dialect).run(
            to_typed_arrow_table(events), True
        )
        actual = compute_features(
            replace(rows, tables={"events": table}), kind="aggregate", table="events", stats="last"
        )
        assert actual["events.last(v)"].tolist() == expected
