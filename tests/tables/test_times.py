"""Checks time arithmetic in the spec's time zone against the standard library."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import compute_features, make_context

from foldloom.spec.dialect import Dialect
from foldloom.tables.times import to_time_array

ZONES = ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Sao_Paulo"]


def make_noons(zone):
    first_noon = datetime(2018, 1, 1, 12, tzinfo=ZoneInfo(zone))
    return [first_noon + timedelta(days) for days in range(365)]


def make_times(values, zone):
    return to_time_array(pa.array(values), Dialect(timezone=zone), "time")


@pytest.mark.parametrize("zone", ZONES)
def test_shift_by_days_follows_the_wall_clock(zone):
    noons = make_noons(zone)
    expected = [(noon - timedelta(days=7)).timestamp() * 1e6 for noon in noons]
    np.testing.assert_array_equal(make_times(noons, zone).shift_by("1 week", -1).values, expected)


@pytest.mark.parametrize("zone", ZONES)
def test_shift_by_hours_adds_elapsed_time(zone):
    times = make_times(make_noons(zone), zone)
    np.testing.assert_array_equal(times.shift_by("24 hours").values, times.values + 86400e6)


@pytest.mark.parametrize("zone", ZONES)
def test_dates_round_trip_through_to_arrow(zone):
    dates = [date(2018, 1, 1) + timedelta(n) for n in range(365)]  # Sao Paulo skips a midnight
    assert make_times(dates, zone).to_arrow(pa.date32()).to_pylist() == dates


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize(
    ("cutoff", "window", "expected"),
    [
        ("2024-03-01", "1 month", 29),
        ("2024-10-28", "1 day", 1),
        ("2024-11-05", "2 weeks", 14),
        ("2024-04-01", "1 quarter", 91),
        ("2018-11-04", "1 day", 1),
        ("2018-11-05", "1 day", 1),
        ("2019-02-17", "3 days", 3),
    ],
)
def test_window_counts_local_days(zone, cutoff, window, expected):
    events = pd.DataFrame({"id": 1, "day": pd.date_range("2018-01-01", "2024-12-31").date})
    tables = {"events": (events, {"link": "id", "time": "day"})}
    rows = make_context(pd.DataFrame({"id": [1]}), tables, cutoff=cutoff, timezone=zone)
    features = compute_features(
        rows, kind="aggregate", table="events", rows="count", windows=window
    )
    assert features.iloc[0, 0] == expected
