"""Checks labels computed from events, and shifted rows."""

from datetime import date

import pandas as pd
import pytest
from support import make_context, to_typed_arrow_table

from foldloom.dataset.training_rows import LabelSettings, TrainingRowsBuilder
from foldloom.errors import Mistake
from foldloom.spec.schema import LabelRule, RowSettings, Shift

DAYS = [str(day.date()) for day in pd.date_range("2024-01-01", "2024-03-31")]


def build_rows(main, events, horizon="20 days", shift=None, known_at=None, **settings):
    entry = {"link": "id", "time": "day", "known_at": known_at}
    timezone = settings.get("timezone")
    tables = make_context(
        main, {"events": (events, entry)}, cutoff="as_of", timezone=timezone
    ).tables
    label_settings = LabelSettings(
        rows=RowSettings(key=("id", "as_of"), target="y", cutoff="as_of", **settings),
        tasks=("regression",),
        horizon=horizon,
        rule=LabelRule(table="events", stat="count"),
        shift=shift,
    )
    return TrainingRowsBuilder(label_settings, tables["events"]).build(
        to_typed_arrow_table(main), None
    )


def make_panel(*cutoffs):
    return pd.DataFrame([{"id": id_, "as_of": cutoff} for cutoff in cutoffs for id_ in (1, 2)])


@pytest.mark.parametrize("timezone", [None, "America/New_York"])
@pytest.mark.parametrize(
    "outliers",
    [
        [],
        ["9999-12-31"],
        ["2099-12-31", "9999-12-31"],
        ["2025-03-01"],
        ["1900-01-01", "2042-01-05"],
    ],
)
def test_outlying_events_do_not_complete_unfinished_labels(outliers, timezone):
    events = pd.DataFrame({"id": 1, "day": DAYS + outliers})
    main = make_panel("2024-02-01", "2024-03-12", "2024-03-20")
    rows, labels = build_rows(main, events, timezone=timezone)
    assert set(rows.table["as_of"].to_pylist()) == {date(2024, 2, 1), date(2024, 3, 12)}
    assert labels.values.tolist() == [20, 0, 20, 0]


def test_seasonal_gap_is_not_the_end_of_records():
    seasons = [f"{year}-{month:02}-01" for year in range(2000, 2024) for month in range(3, 11)]
    events = pd.DataFrame({"id": 1, "day": [*seasons, "2024-03-01"]})
    _, labels = build_rows(make_panel("2023-10-01", "2024-02-01"), events)
    assert labels.values.tolist() == [1, 0, 0, 0]


def test_a_horizon_counts_local_months():
    events = pd.DataFrame({"id": 1, "day": DAYS})
    main = make_panel("2024-02-01", "2024-03-01")
    _, labels = build_rows(main, events, "1 month", timezone="Europe/Berlin")
    assert labels.values.tolist() == [29, 0, 31, 0]


def test_a_label_is_available_once_its_last_event_is_known():
    events = pd.DataFrame({"id": 1, "day": DAYS, "recorded": DAYS})
    events.loc[5, "recorded"] = "2024-03-15"
    rows, labels = build_rows(make_panel("2024-01-01", "2024-02-01"), events, known_at="recorded")
    available = [rows.cutoffs.format_value(time)[:10] for time in labels.available_at + 1]
    assert available == ["2024-03-16", "2024-01-21", "2024-02-21", "2024-02-21"]


def test_shifted_rows_keep_only_constant_columns():
    events = pd.DataFrame({"id": [1] * len(DAYS) + [2], "day": [*DAYS, DAYS[0]]})
    main = make_panel("2024-03-01").assign(born=[1980, 1990], balance=[5, 7])
    derive = {"age": "12 * (year(as_of) - born) + month(as_of)", "doubled": "2 * balance"}
    rows, _ = build_rows(main, events, shift=Shift(by="1 month", constant="Born"), derive=derive)
    assert rows.table.slice(2).to_pydict() == {
        "age": [530, 410],
        "as_of": [date(2024, 2, 1)] * 2,
        "balance": [None, None],
        "born": [1980, 1990],
        "doubled": [None, None],
        "id": [1, 2],
    }
    assert rows.table["balance"][:2].to_pylist() == [5, 7]


def test_unknown_constant_column_is_rejected():
    events = pd.DataFrame({"id": 1, "day": DAYS})
    main = make_panel("2024-03-01").assign(born=[1980, 1990])
    with pytest.raises(Mistake, match='no column "birth"'):
        build_rows(main, events, shift=Shift(by="1 month", constant="birth"))
