"""The synthetic shop's raw events."""

from datetime import date

import pandas as pd
import pytest
import yaml

from foldloom.draft import draft_spec
from foldloom.draft.demo.events import generate_shop_events
from foldloom.draft.demo.files import write_event_demo
from foldloom.errors import UsageError


@pytest.fixture(scope="module")
def tables():
    return generate_shop_events("2025-01-01")


def test_a_later_date_only_appends_rows(tables):
    earlier_tables = generate_shop_events("2024-03-01")
    for name, earlier_table in earlier_tables.items():
        assert tables[name].slice(0, len(earlier_table)).equals(earlier_table)
    assert len(earlier_tables["customers"]) < len(tables["customers"])
    assert str(earlier_tables["visits"]["visited_at"][-1]).startswith("2024-02-29")


def test_the_daily_order_rate_is_stationary(tables):
    orders = tables["orders"].to_pandas()
    quarterly_counts = orders.groupby(orders["ordered_at"].dt.quarter).size()
    assert quarterly_counts.max() < 1.15 * quarterly_counts.min()


def test_visits_predict_churn_among_customers_with_a_recent_order(tables):
    orders, visits = (tables[name].to_pandas() for name in ("orders", "visits"))
    frames = []
    for cutoff in pd.date_range("2024-03-01", "2024-11-01", freq="MS"):
        order_days = (orders["ordered_at"] - cutoff).dt.days
        is_recent_return = (visits["visited_at"] - cutoff).dt.days.between(-14, -1) & (
            visits["page"] == "returns"
        )
        recent = orders["customer_id"][order_days.between(-14, -1)].drop_duplicates()
        complained = recent.isin(visits["customer_id"][is_recent_return])
        churned = ~recent.isin(orders["customer_id"][order_days.between(0, 29)])
        frames.append(pd.DataFrame({"complained": complained, "churned": churned}))
    churn_rates = pd.concat(frames).groupby("complained")["churned"].mean()
    assert churn_rates[True] > 2 * churn_rates[False]


def test_a_date_before_the_first_event_is_refused():
    with pytest.raises(UsageError, match="start on 2024-01-01"):
        generate_shop_events("2024-01-01")


def test_a_later_demo_appends_to_the_files_and_keeps_the_spec(tmp_path):
    spec_path = write_event_demo(tmp_path, date(2024, 2, 1))
    spec_path.write_text("edited")
    january = (tmp_path / "orders.csv").read_text()
    write_event_demo(tmp_path, date(2024, 3, 1))
    february = (tmp_path / "orders.csv").read_text().removeprefix(january)
    assert {line.split(",")[1][:7] for line in february.splitlines()} == {"2024-02"}
    assert spec_path.read_text() == "edited"


def test_the_demo_writes_nothing_if_a_file_has_other_rows(tmp_path):
    (tmp_path / "visits.csv").write_text("mine")
    with pytest.raises(UsageError, match=r"visits\.csv exists already"):
        write_event_demo(tmp_path, date(2024, 2, 1))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"visits.csv": "mine"}


def test_the_spec_of_the_demo_is_the_draft_of_its_tables(tmp_path):
    spec_path = write_event_demo(tmp_path / "demo", date(2024, 10, 1))
    draft = draft_spec(spec_path.parent)
    assert yaml.safe_load(spec_path.read_text().replace("2024-04-01", '"2024-04-01"')) == (
        yaml.safe_load(draft.text)
    )
