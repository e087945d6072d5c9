"""Test the cutoffs and the rows of a population against pandas and worked examples."""

import numpy as np
import pandas as pd
import pytest
from support import make_context

from foldloom.dataset import population as population_module
from foldloom.dataset.event_labels import EventLabeler
from foldloom.dataset.population import (
    build_population_rows,
    find_scoring_cutoff,
    find_training_cutoffs,
)
from foldloom.errors import Mistake
from foldloom.spec.schema import LabelRule, Population, RowSettings
from foldloom.tables.main_table import MainTable


class PopulationCase:
    """Hold a population over `events`, whose table has the settings `entry`."""

    def __init__(
        self, events, entry=None, horizon="1 day", timezone=None, parents=None, **settings
    ):
        entry = entry or {"link": "id", "time": "t"}
        tables = {**(parents or {}), "events": (events, entry)}
        context = make_context(pd.DataFrame({"id": [1]}), tables, timezone=timezone)
        self.table = context.tables["events"]
        self.population = Population(table="events", **settings)
        key = (*self.table.layout.link.values(), "as_of")
        self.settings = RowSettings(key=key, target="y", cutoff="as_of", timezone=timezone)
        self.labeler = EventLabeler(LabelRule(table="events"), self.table, horizon)

    def find_cutoffs(self):
        return find_training_cutoffs(self.population, self.table, self.labeler)

    def format_cutoffs(self):
        cutoffs = self.find_cutoffs()
        return [cutoffs.format_value(value) for value in cutoffs.values]

    def build_rows(self):
        return build_population_rows(
            self.population, self.table, self.settings, self.find_cutoffs()
        )


def make_hourly_events(start, end, timezone=None):
    times = pd.date_range(start, end, freq="h", inclusive="left", tz=timezone)
    return pd.DataFrame({"id": 1, "t": times + pd.Timedelta(minutes=10)})


def make_random_events(seed):
    random = np.random.default_rng(seed)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 200, 400), unit="D")
    return pd.DataFrame(
        {
            "shop": random.choice(["b", "a", None], 400, p=[0.5, 0.45, 0.05]),
            "item": random.integers(0, 25, 400),
            "t": times,
            "known": times + pd.to_timedelta(random.integers(0, 6, 400), unit="D"),
        }
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("active_days", [None, 3, 30])
def test_rows_match_pandas(seed, active_days):
    events = make_random_events(seed)
    link = {"shop": "store", "item": "item"}
    case = PopulationCase(
        events,
        {"link": link, "time": "t", "known_at": "known", "delay": "1 day"},
        every="2 weeks",
        start="2024-01-10",
        active_within=active_days and f"{active_days} days",
    )
    expected = []
    for cutoff in pd.date_range("2024-01-10", "2024-07-10", freq="14D"):
        age_days = (cutoff - events.t).dt.days
        active = events[(events.known < cutoff) & age_days.between(2, active_days or np.inf)]
        entities = sorted(set(active[list(link)].dropna().itertuples(index=False)))
        expected += [(*entity, cutoff.date()) for entity in entities]
    rows = case.build_rows()
    assert rows.column_names == ["store", "item", "as_of"]
    assert [tuple(row.values()) for row in rows.to_pylist()] == expected


def test_later_events_and_row_order_change_no_earlier_rows():
    events = make_random_events(0)
    settings = {"entry": {"link": "item", "time": "t"}, "every": "1 month"}
    later = events[events.t >= "2024-04-01"].assign(item=lambda frame: frame["item"] + 100)
    earlier_rows = PopulationCase(events[events.t < "2024-04-20"], **settings).build_rows()
    changed = pd.concat([later, events[events.t < "2024-04-01"]]).sample(frac=1, random_state=0)
    rows = PopulationCase(changed, **settings).build_rows()
    assert rows[: len(earlier_rows)].equals(earlier_rows)
    assert str(rows["as_of"][len(earlier_rows)]) == "2024-05-01"


def test_child_table_takes_the_entity_and_the_time_of_its_parent():
    orders = pd.DataFrame({"order": range(6), "customer": [1, 2, 3] * 2, "t": range(6)})
    case = PopulationCase(
        pd.DataFrame({"order": [0, 0, 2, 3, 5]}),
        {"link": "order", "parent": "orders"},
        parents={"orders": (orders, {"link": {"customer": "id"}, "time": "t"})},
        horizon="2",
        every="2",
    )
    assert case.build_rows().to_pydict() == {"id": [1, 1, 3], "as_of": [2, 4, 4]}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"every": "1 month", "start": "2024-01-31"}, ["2024-01-31", "2024-02-29", "2024-03-31"]),
        ({"every": "1 month"}, ["2024-02-01", "2024-03-01", "2024-04-01"]),
        ({"every": "1 quarter"}, ["2024-04-01", "2024-07-01"]),
        ({"every": "1 week"}, ["2024-01-22", "2024-01-29", "2024-02-05"]),
        ({"every": "1 day"}, ["2024-01-18", "2024-01-19", "2024-01-20"]),
        (
            {"every": "6 hours"},
            ["2024-01-17T06:00:00", "2024-01-17T12:00:00", "2024-01-17T18:00:00"],
        ),
    ],
)
@pytest.mark.parametrize("timezone", [None, "America/New_York"])
def test_cutoffs_follow_the_calendar(settings, expected, timezone):
    events = make_hourly_events("2024-01-17", "2024-08-01", timezone)
    assert PopulationCase(events, timezone=timezone, **settings).format_cutoffs()[:3] == expected


@pytest.mark.parametrize(
    ("every", "timezone", "interval_hours"),
    [("1 day", "Europe/Prague", {24, 25}), ("1 hour", "Europe/Prague", {1}), ("1 day", None, {24})],
)
def test_cutoff_column_holds_the_cutoffs_across_daylight_saving(every, timezone, interval_hours):
    events = make_hourly_events("2024-10-22", "2024-11-01", "UTC")
    case = PopulationCase(events, timezone=timezone, every=every, start="2024-10-24")
    cutoffs = MainTable.prepare("train", case.build_rows(), case.settings).cutoffs
    assert cutoffs.kind == case.labeler.event_table.layout.axis
    np.testing.assert_array_equal(cutoffs.values, case.find_cutoffs().values)
    assert set(np.diff(cutoffs.values) / 3.6e9) == interval_hours


@pytest.mark.parametrize(
    ("end", "last_cutoff", "scoring_cutoff"),
    [
        ("2024-05-01", "2024-04-01", "2024-05-01"),
        ("2024-04-30 15:00", "2024-03-01", "2024-05-01"),
        ("2024-04-30", "2024-03-01", "2024-04-30"),
    ],
)
def test_nearly_complete_period_is_not_trained_on(end, last_cutoff, scoring_cutoff):
    outlier = pd.DataFrame({"id": [1], "t": [pd.Timestamp("2099-12-31")]})
    events = pd.concat([make_hourly_events("2024-01-01", end), outlier])
    case = PopulationCase(events, horizon="1 month", every="1 month")
    assert case.format_cutoffs()[-1] == last_cutoff
    cutoff = find_scoring_cutoff(case.population, case.table)
    assert cutoff.format_value(cutoff.values[0]) == scoring_cutoff


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"horizon": "2 months"},
            "The first cutoff is 2024-02-01, and its label needs the events until 2024-04-01 (the "
            'horizon is 2 months), but "events" is complete only until 2024-03-10.',
        ),
        ({"start": "2025-01-01"}, '2025-01-01, and "events" ends before it, at 2024-03-10'),
        ({"start": "March"}, 'write start "March" as a number or as year-month-day'),
        ({"start": "3"}, '"start" is given as numbers'),
        ({"every": "30"}, '"30" does not suit a time'),
        ({"every": "1 second"}, "cutoffs; the limit is 100,000"),
        ({"every": "1 day"}, "would have 68 rows at 68 cutoffs; the limit is 50"),
        ({"active_within": "1 minute"}, "no entity is active at any cutoff from 2024-02-01 to"),
    ],
)
def test_impossible_population_is_explained(settings, message, monkeypatch):
    monkeypatch.setattr(population_module, "MAX_POPULATION_ROWS", 50)
    events = make_hourly_events("2024-01-01", "2024-03-10")
    with pytest.raises(Mistake) as error:
        PopulationCase(events, **{"every": "1 month", **settings}).build_rows()
    assert message in error.value.message


def test_default_start_waits_for_the_label_table():
    case = PopulationCase(make_hourly_events("2024-01-01", "2024-06-15"), every="1 month")
    later = PopulationCase(make_hourly_events("2024-03-10", "2024-06-15"), every="1 month")
    case.labeler = later.labeler
    assert case.format_cutoffs() == ["2024-04-01", "2024-05-01", "2024-06-01"]
