"""Test where a table's records start and end, and until when they are complete."""

import numpy as np
import pandas as pd
import pytest
from support import make_context

from foldloom.tables.end_of_data import find_complete_until, find_end_of_data, find_start_of_data

HOURS = pd.date_range("2024-01-01 00:10", "2024-03-31 23:59", freq="h")
OPENING_HOURS = HOURS[(HOURS.hour >= 8) & (HOURS.hour < 20)]


def find_time(function, times, known_at=None, **entry):
    events = pd.DataFrame({"id": 1, "t": times})
    if known_at is not None:
        events["known"] = known_at
        entry["known_at"] = "known"
    tables = {"events": (events, {"link": "id", "time": "t", **entry})}
    time = function(make_context(pd.DataFrame({"id": [1]}), tables).tables["events"])
    return time.format_value(time.values[0])


def test_outliers_at_both_ends_are_ignored():
    times = [pd.Timestamp("1900-01-01"), *HOURS, pd.Timestamp("2042-01-05")]
    assert find_time(find_start_of_data, times) == "2024-01-01T00:10:00"
    assert find_time(find_end_of_data, times) == "2024-03-31T23:10:00"


def test_events_after_an_outage_are_not_outliers():
    times = HOURS[(HOURS < "2024-03-25") | (HOURS > "2024-03-30")]
    assert find_time(find_end_of_data, times) == "2024-03-31T23:10:00"


def test_gaps_between_bursts_are_regular():
    starts = pd.date_range("2024-01-01", periods=21, freq="3D")
    times = [start + pd.Timedelta(seconds=second) for start in starts for second in range(200)]
    assert find_time(find_start_of_data, times) == "2024-01-01"
    assert find_time(find_end_of_data, times) == "2024-03-01T00:03:19"


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (HOURS, "2024-04-01"),
        (HOURS[:-3], "2024-03-31T20:10:00"),
        (OPENING_HOURS, "2024-04-01"),
        (OPENING_HOURS[:-3], "2024-03-31T16:10:00"),
        (OPENING_HOURS[OPENING_HOURS.day_of_week < 5], "2024-04-01"),  # the last event is on Friday
        (HOURS.date, "2024-04-01"),
        (HOURS.date[:-20], "2024-03-31"),
        (np.repeat(np.arange(50), 3), "50"),
    ],
)
def test_last_day_is_complete_only_if_it_resembles_earlier_days(times, expected):
    assert find_time(find_complete_until, times) == expected


def test_completeness_waits_for_the_delay():
    assert find_time(find_complete_until, HOURS, delay="2 days") == "2024-03-30"


def test_completeness_waits_for_late_arrivals():
    known_at = HOURS.normalize() + pd.to_timedelta(np.arange(len(HOURS)) % 6, unit="D")
    has_arrived = known_at <= "2024-03-20"
    first_missing_day = HOURS[~has_arrived][0].date()
    assert find_time(
        find_complete_until, HOURS.date[has_arrived], known_at.date[has_arrived]
    ) == str(first_missing_day)


def test_events_recorded_in_advance_do_not_extend_completeness():
    known_at = HOURS - pd.Timedelta(days=10)
    assert find_time(find_complete_until, HOURS, known_at) == "2024-03-22"
