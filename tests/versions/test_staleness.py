"""Test staleness limits and the check of a batch's tables, on synthetic event times."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from foldloom.errors import SpecError
from foldloom.spec.schema import Spec, Table
from foldloom.spec.scoring import Scoring
from foldloom.spec.validation import validate_settings
from foldloom.tables.preprocessing import TablePreprocessor
from foldloom.tables.times import TimeArray, TimeKind
from foldloom.versions.batch_history import BatchRecord
from foldloom.versions.staleness import StaleDataError, StalenessCheck, TrainingTimes
from foldloom.versions.table_activity import find_coverage_start, measure_activities

NOW = datetime(2026, 1, 1, tzinfo=UTC)
SPEC = Spec(
    name="shop",
    population={"table": "orders", "every": "1 month"},
    key=["id", "as_of"],
    cutoff="as_of",
    horizon="30 days",
    target="buys",
    label={"table": "orders"},
    metric="roc_auc",
)


def generate_times(until, frequency="h", extra=()):
    times = pd.date_range("2023-01-01", until, freq=frequency, inclusive="left").as_unit("us")
    return np.concatenate([times.to_numpy(), np.array(extra, "M8[us]")])


def to_value(text):
    return float(np.datetime64(text, "us").astype(np.int64))


def measure_tables(times_by_table, **settings):
    tables = {}
    for name, times in times_by_table.items():
        data = pa.table({"id": np.arange(len(times)), "time": times})
        entry = Table(link="id", time="time", **settings)
        tables[name] = TablePreprocessor(name, entry, {}, SPEC.dialect).run(data, True)
    return measure_activities(tables, NOW)


def make_check(current, trained=None, records=(), now=NOW, spec=SPEC, limits=None, **settings):
    """Return the check of the tables `current`, for a model trained until 2024-05-01."""
    ends = {name: item.end.values[0] for name, item in measure_tables(trained or {}).items()}
    training = TrainingTimes(to_value("2024-05-01"), ends, [ends])
    spec = spec.replace(scoring=Scoring(stale_after={} if limits is None else limits))
    return StalenessCheck(spec, measure_tables(current, **settings), training, records, now)


def find_stale_tables(check, cutoff=None):
    try:
        if cutoff is None:
            check.check_default_cutoff("default")
        else:
            check.check_cutoff(TimeArray(np.array([to_value(cutoff)]), TimeKind.NAIVE), cutoff)
    except StaleDataError as error:
        return [stale.table for stale in error.tables]
    return []


def make_record(check):
    return BatchRecord(
        cutoff="default",
        cutoff_value=0,
        axis=TimeKind.NAIVE,
        model_version=1,
        row_count=1,
        scored_at=NOW,
        key=["id"],
        tables=check.get_table_states(),
    )


@pytest.mark.parametrize(
    ("frequency", "healthy_cutoff", "stale_cutoff"),
    [
        ("h", "2024-07-02T06:00", "2024-07-04"),
        ("bh", "2024-07-02T09:00", "2024-07-08"),  # closed at night and over a long weekend
        ("D", "2024-07-03", "2024-07-06"),
        ("W", "2024-07-14", "2024-07-25"),
        ("MS", "2024-08-05", "2024-09-15"),  # July's row arrives when July is over
    ],
)
def test_limit_follows_the_frequency_of_the_table(frequency, healthy_cutoff, stale_cutoff):
    check = make_check({"orders": generate_times("2024-07-01", frequency)})
    assert find_stale_tables(check, healthy_cutoff) == []
    assert find_stale_tables(check, "2023-03-01") == []  # a backfill
    assert find_stale_tables(check, stale_cutoff) == ["orders"]


@pytest.mark.parametrize("event_count", [4, 10, 25, 100])
def test_random_sparse_events_rarely_exceed_their_limit(event_count):
    random = np.random.default_rng(0)
    probabilities = []
    for _ in range(100):
        hours = np.cumsum(random.exponential(240, event_count)).astype("m8[h]")
        times = (np.datetime64("2020-01-01T00") + hours).astype("M8[us]")
        limit = measure_tables({"orders": times})["orders"].limit
        probabilities.append(np.exp(-int(limit.split()[0]) / 10))  # of a longer next gap
    assert np.mean(probabilities) < 0.01


def test_outliers_and_a_past_outage_do_not_hide_a_stall():
    times = generate_times("2024-07-01", extra=["9999-12-31", "2042-01-01", "1900-01-01"])
    times = times[(times < np.datetime64("2023-05-01")) | (times > np.datetime64("2023-07-01"))]
    check = make_check({"orders": times})
    with pytest.raises(StaleDataError, match=r'"orders" is stale.*2024-06-30T23:00:00.*2 days'):
        check.check_cutoff(TimeArray(np.array([to_value("2024-07-10")]), TimeKind.NAIVE), "July")


@pytest.mark.parametrize("stalled", ["orders", "visits"])
def test_one_stalled_feed_is_named(stalled):
    trained = {"orders": generate_times("2024-06-01"), "visits": generate_times("2024-06-01")}
    current = dict.fromkeys(trained, generate_times("2024-07-01"))
    assert find_stale_tables(make_check(current, trained)) == []
    current[stalled] = trained[stalled]
    assert find_stale_tables(make_check(current, trained)) == [stalled]
    assert find_stale_tables(make_check(current, trained, limits={stalled: "never"})) == []
    assert find_stale_tables(make_check(current, trained, limits=False)) == []
    assert find_stale_tables(make_check(current, trained, limits="5 weeks")) == []


@pytest.mark.parametrize("spec", [SPEC, SPEC.replace(population=None)])
@pytest.mark.parametrize("is_recorded", [True, False])
def test_future_dated_table_raises_no_alarm_and_is_not_the_clock(spec, is_recorded):
    trained = {"orders": generate_times("2024-06-01"), "offers": generate_times("2024-07-01")}
    current = {"orders": generate_times("2024-07-01"), "offers": generate_times("2024-12-01")}
    check = make_check(current, trained if is_recorded else None, spec=spec)
    assert (find_stale_tables(check), check.find_clock_table()) == ([], "orders")


def test_rows_after_the_wall_clock_do_not_move_the_end():
    activity = measure_tables({"orders": generate_times("2026-03-01", "D")})["orders"]
    assert activity.last_time.values[0] == to_value("2026-01-01")


def test_mistyped_year_does_not_hide_the_stall_of_a_monthly_table():
    check = make_check({"orders": generate_times("2024-07-01", "MS", extra=["2026-06-01"])})
    assert find_stale_tables(check, "2024-12-01") == ["orders"]


def test_table_that_ended_before_training_is_stale_only_if_it_was_scored_while_live():
    tables = {"orders": generate_times("2024-07-01"), "legacy": generate_times("2024-02-01")}
    assert find_stale_tables(make_check(tables, tables)) == []
    assert find_stale_tables(make_check(tables)) == []  # a version that recorded no ends
    assert find_stale_tables(make_check(tables, tables, limits={"legacy": "3 days"})) == ["legacy"]
    truncated = make_check(tables, tables | {"legacy": tables["orders"]})
    assert find_stale_tables(truncated) == ["legacy"]
    assert find_stale_tables(make_check(tables, tables, [make_record(truncated)])) == ["legacy"]


def test_delay_extends_the_limit():
    tables = {"orders": generate_times("2024-07-01")}
    check = make_check(tables, delay="10 days")
    assert find_stale_tables(check, "2024-07-12") == []
    assert find_stale_tables(check, "2024-07-14") == ["orders"]


def find_first_stale_day(deliveries, run_days, limits=None):
    """Return the first of `run_days` that fails, where `deliveries` maps days to ends of data."""
    records = {}
    activities = {
        day: measure_tables({"orders": generate_times(end, "D")}) for day, end in deliveries.items()
    }
    spec = SPEC.replace(scoring=Scoring(stale_after=limits or {}))
    for day in run_days:
        delivery_day = max(candidate for candidate in deliveries if candidate <= day)
        cutoff, now = deliveries[delivery_day], NOW + timedelta(days=day)
        training = TrainingTimes(to_value("2024-05-01"), {})
        check = StalenessCheck(spec, activities[delivery_day], training, [*records.values()], now)
        try:
            check.check_default_cutoff(cutoff)
        except StaleDataError:
            return day
        records[cutoff] = make_record(check).model_copy(update={"cutoff": cutoff, "scored_at": now})
    return None


MONTHLY_DELIVERIES = {0: "2024-07-01", 34: "2024-08-01", 62: "2024-09-01", 95: "2024-10-01"}
DAILY_DELIVERIES = {day: f"2024-07-{day + 1:02}" for day in range(10)}


@pytest.mark.parametrize(
    ("deliveries", "run_days", "expected_day"),
    [
        (MONTHLY_DELIVERIES, range(200), 95 + 40),  # a month and a quarter after the last delivery
        (MONTHLY_DELIVERIES, range(0, 200, 7), 98 + 42),
        (MONTHLY_DELIVERIES, [4, 35, 66, 96, 127], 127),  # the first monthly run without new data
        (MONTHLY_DELIVERIES, [4, 35, *range(66, 200)], 95 + 40),
        ({0: "2024-07-01"}, range(200), 40),  # the interval is not known yet
        ({0: "2024-07-01"}, [0, 28], 28),
        ({0: "2024-07-01", 7: "2024-07-08", 14: "2024-07-15"}, range(200), 14 + 10),
        (DAILY_DELIVERIES, range(200), 9 + 4),
    ],
)
def test_table_is_stale_once_a_delivery_is_overdue(deliveries, run_days, expected_day):
    assert find_first_stale_day(deliveries, run_days) == expected_day


def test_limit_in_the_spec_replaces_the_interval_of_deliveries():
    assert find_first_stale_day(MONTHLY_DELIVERIES, range(200), "5 days") == 6


@pytest.mark.parametrize(
    ("start", "late_count", "expected"),
    [
        ("2024-06-01T00:30", 0, "2024-06-01"),
        ("2024-06-01T15:00", 0, "2024-06-01T14:00"),
        ("2024-06-01T00:30", 100, "2024-06-01"),
    ],
)
def test_extract_covers_the_time_from_its_first_arrival(start, late_count, expected):
    known_at = pd.date_range(start, periods=500, freq="h", unit="us").to_numpy()
    times = known_at - np.timedelta64(100, "h") * (np.arange(500) < late_count)
    data = pa.table({"id": np.arange(500), "time": times, "known_at": known_at})
    entry = Table(link="id", time="time", known_at="known_at")
    table = TablePreprocessor("orders", entry, {}, SPEC.dialect).run(data, True)
    assert find_coverage_start(table) == to_value(expected)


def test_invalid_limit_is_rejected():
    with pytest.raises(SpecError, match='"soon" is not a duration'):
        validate_settings(Scoring, {"stale_after": {"orders": "soon"}})
    with pytest.raises(SpecError, match=r'stale_after of "orders".*"3 days"'):
        make_check({"orders": generate_times("2024-07-01")}, limits=3)
