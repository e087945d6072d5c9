"""Test drafting a `population` spec from event tables that have no labelled file."""

import re

import numpy as np
import pandas as pd
import pytest
import typer
import yaml
from support import Workspace
from typer.testing import CliRunner

from foldloom.cli.init import init_spec
from foldloom.draft import draft_spec
from foldloom.draft.demo.events import generate_shop_events
from foldloom.errors import Mistake


@pytest.fixture(scope="module")
def shop_tables():
    tables = generate_shop_events("2025-01-01", customer_count=120)
    return {name: table.to_pandas() for name, table in tables.items()}


@pytest.fixture
def draft(tmp_path):
    """Return a function that writes tables, and returns their draft and its parsed spec."""

    def write_and_draft(tables, **options):
        write_tables(tmp_path, tables)
        result = draft_spec(tmp_path, **options)
        return result, yaml.safe_load(result.text)

    return write_and_draft


def write_tables(directory, tables):
    for name, frame in tables.items():
        frame.to_parquet(directory / f"{name}.parquet", index=False)


def make_events(day_count, mean_gap_days, entity="user_id"):
    """Return Poisson events of 200 entities over `day_count` days from 2020-01-01."""
    generator = np.random.default_rng(0)
    count = int(200 * day_count / mean_gap_days)
    days = pd.to_timedelta(generator.integers(day_count, size=count), "D")
    dates = (pd.Timestamp("2020-01-01") + days).date
    return pd.DataFrame({entity: generator.integers(200, size=count), "date": dates})


def test_draft_of_the_shop_has_a_population_and_uses_every_table(draft, shop_tables):
    _, spec = draft(shop_tables)
    assert spec.pop("tables") == {
        "customers": {"path": "customers.parquet", "link": "customer_id"},
        "products": {"path": "products.parquet"},
        "visits": {"path": "visits.parquet", "link": "customer_id", "time": "visited_at"},
        "orders": {
            "path": "orders.parquet",
            "link": "customer_id",
            "lookup": {"products": "product_id"},
            "time": "ordered_at",
        },
    }
    del spec["name"]
    assert spec == {
        "population": {
            "table": "orders",
            "every": "1 month",
            "start": "2024-04-01",
            "active_within": "3 months",
        },
        "key": ["customer_id", "as_of"],
        "cutoff": "as_of",
        "horizon": "1 month",
        "target": "churned",
        "label": {"table": "orders", "stat": "none"},
        "metric": "roc_auc",
    }


@pytest.mark.integration
def test_draft_trains_on_the_rows_that_its_evidence_describes(draft, shop_tables, tmp_path):
    result, spec = draft(shop_tables)
    orders = shop_tables["orders"]
    is_active = []
    for cutoff in pd.date_range("2024-04-01", "2024-12-01", freq="MS"):
        earlier, later = (
            set(orders["customer_id"][orders["ordered_at"].between(*bounds, inclusive="left")])
            for bounds in (
                (cutoff - pd.DateOffset(months=3), cutoff),
                (cutoff, cutoff + pd.DateOffset(months=1)),
            )
        )
        is_active += [customer in later for customer in earlier]
    summary = " ".join(result.summary_lines)
    assert f"{len(is_active):,} rows at 9 cutoffs, 2024-04-01 to 2024-12-01" in summary
    assert f"{np.mean(is_active):.0%} of rows have an event" in summary
    fast_settings = {"models": {"lightgbm": {"rounds": 15, "num_leaves": 4}}, "folds": {"count": 2}}
    assert Workspace(tmp_path, spec | fast_settings, {}).train().score > 0.75


def test_each_alternative_in_the_comments_is_the_draft_of_its_option(draft, shop_tables):
    tables = {"orders": shop_tables["orders"]}
    alternatives = re.findall(r"# +(\w+): (label: .*) with (metric: .*)", draft(tables)[0].text)
    assert [name for name, _, _ in alternatives] == ["activity", "count", "spend"]
    for name, *lines in alternatives:
        assert yaml.safe_load("\n".join(lines)).items() <= draft(tables, predict=name)[1].items()


def test_spend_multiplies_a_unit_price_by_the_quantity(draft):
    sales = make_events(365, 20, "Customer ID").assign(**{"Unit Price": 2.5, "Qty": 2, "Tax": 1})
    _, spec = draft({"sales": sales}, predict="spend")
    assert spec["label"] == {"table": "sales", "stat": "sum", "value": '"Unit Price" * "Qty"'}


@pytest.mark.parametrize(
    ("day_count", "mean_gap_days", "expected_horizon", "expected_target"),
    [
        (365, 20, "1 month", "churned"),
        (365, 4, "1 week", "churned"),  # hardly any entity is inactive for two weeks
        (80, 20, "1 week", "active"),  # too short for six longer horizons
        (1460, 900, "3 months", "active"),  # hardly any entity returns within a month
    ],
)
def test_horizon_suits_the_time_span_and_the_frequency(
    draft, day_count, mean_gap_days, expected_horizon, expected_target
):
    _, spec = draft({"logins": make_events(day_count, mean_gap_days)})
    assert (spec["horizon"], spec["target"]) == (expected_horizon, expected_target)


def test_long_history_starts_at_the_cutoff_that_gives_enough_rows(draft):
    result, spec = draft({"logins": make_events(4383, 20)})  # until the end of 2031
    row_count = int(re.search(r"([\d,]+) rows", result.text)[1].replace(",", ""))
    assert 20_000 <= row_count < 20_200
    assert spec["population"]["start"].startswith("2023-")


def test_outlier_dates_do_not_move_the_calendar(draft):
    events = make_events(365, 20)
    expected = draft({"logins": events})[0].summary_lines[2]
    outliers = pd.DataFrame(
        {"user_id": 1, "date": pd.to_datetime(["1900-01-01", "2199-12-31"]).date}
    )
    assert draft({"logins": pd.concat([events, outliers])})[0].summary_lines[2] == expected


def test_options_override_the_guesses(draft, shop_tables):
    calendar = {"every": "1 week", "active_within": "10 days"}
    options = {"entity": "CUSTOMER_ID", "events": "visits.parquet", "horizon": "14 days"}
    _, spec = draft(shop_tables, **options, **calendar)
    assert spec["population"] == calendar | {"table": "visits", "start": "2024-01-15"}
    assert spec["horizon"] == "14 days"
    assert draft(shop_tables, entity="product_id", predict="count")[1]["key"][0] == "product_id"


def test_the_entity_option_accepts_a_column_with_any_name(draft):
    _, spec = draft({"games": make_events(365, 20, "team")}, entity="team")
    assert spec["key"] == ["team", "as_of"]


def test_numeric_times_give_a_numeric_calendar(draft):
    events = make_events(360, 20)
    events["day"] = pd.to_datetime(events.pop("date")).dt.day_of_year
    _, spec = draft({"logins": events})
    assert (spec["horizon"], spec["tables"]["logins"]["time"]) == ("30", "day")
    assert (spec["population"]["start"], spec["population"]["active_within"]) == ("90", "90")


def test_mixed_naive_and_aware_times_set_the_timezone(draft, shop_tables):
    orders = shop_tables["orders"].copy()
    orders["ordered_at"] = orders["ordered_at"].dt.tz_localize("UTC")
    _, spec = draft(shop_tables | {"orders": orders})
    assert (spec["timezone"], "visits" in spec["tables"]) == ("UTC", True)


def test_values_from_after_a_cutoff_are_kept_out(draft, shop_tables):
    orders = shop_tables["orders"].assign(order_id=lambda frame: frame.index)
    customers = shop_tables["customers"].assign(
        last_order_at=pd.Timestamp("2024-12-31"), status="left", marital_status="single"
    )
    delivered_at = orders["ordered_at"] + pd.Timedelta(days=3)
    tables = {
        "orders": orders,
        "customers": customers,
        "deliveries": pd.DataFrame({"order_id": orders["order_id"], "delivered_at": delivered_at}),
        "scores": orders[["customer_id", "ordered_at"]].assign(model_version=1),
    }
    tables = draft(tables)[1]["tables"]
    assert set(tables) == {"orders", "customers", "deliveries"}
    assert set(customers) - set(tables["customers"]["columns"]) == {"last_order_at", "status"}
    assert "lookup" not in tables["orders"]
    assert (tables["deliveries"]["parent"], tables["deliveries"]["time"]) == (
        "orders",
        "delivered_at",
    )


def test_a_labelled_draft_does_not_look_up_a_later_table(draft, shop_tables):
    orders = shop_tables["orders"].rename_axis("order_id").reset_index()
    delivered_at = orders["ordered_at"] + pd.Timedelta(days=3)
    tables = {
        "train": pd.DataFrame({"customer_id": orders["customer_id"].unique()}).eval(
            "target = customer_id % 2"
        ),
        "orders": orders,
        "deliveries": pd.DataFrame({"order_id": orders["order_id"], "delivered_at": delivered_at}),
    }
    tables = draft(tables, cutoff="2024-06-01")[1]["tables"]
    assert "lookup" not in tables["orders"]
    assert tables["deliveries"]["parent"] == "orders"
    assert tables["deliveries"]["time"] == "delivered_at"


@pytest.mark.parametrize(
    ("table", "column", "values"),
    [("visits", "outcome", "ab"), ("visits", "label", "abc"), ("products", "class", "abc")],
)
def test_an_attribute_is_not_taken_for_the_target(draft, shop_tables, table, column, values):
    frame = shop_tables[table]
    tables = shop_tables | {table: frame.assign(**{column: np.resize(list(values), len(frame))})}
    with pytest.raises(Mistake, match=f'"{column}" of {table}.*--target.*--entity.*customer_id'):
        draft(tables)
    assert "population" in draft(tables, entity="customer_id")[1]


def test_a_file_with_labels_at_shared_cutoffs_is_the_training_file(draft, shop_tables):
    rows = pd.DataFrame({"customer_id": range(1, 41)}).merge(
        pd.DataFrame({"date": pd.date_range("2024-05-01", periods=3, freq="MS")}), how="cross"
    )
    _, spec = draft(shop_tables | {"rows": rows.assign(outcome=rows.index % 2)})
    assert (spec["train"], spec["target"], "population" in spec) == (
        "rows.parquet",
        "outcome",
        False,
    )


def test_init_prompts_for_ambiguous_choices_only_on_a_terminal(tmp_path, monkeypatch):
    events = make_events(365, 20, "buyer_id").assign(seller_id=lambda frame: frame.index % 97)
    write_tables(tmp_path, {"bids": events, "chats": events})
    app = typer.Typer()
    app.command()(init_spec)
    error = str(CliRunner().invoke(app, [str(tmp_path)]).exception)
    assert "buyer_id (200 in bids)" in error
    assert re.search(r"seller_id \(97 in bids\).*--entity", error)
    monkeypatch.setattr("foldloom.cli.init._is_interactive", lambda: True)
    result = CliRunner().invoke(app, [str(tmp_path)], input="buyer\nbuyer_id\nchats\n")
    assert '"buyer" is not one of the choices' in result.output
    spec = yaml.safe_load((tmp_path / "spec.yaml").read_text())
    assert (spec["key"][0], spec["population"]["table"]) == ("buyer_id", "chats")


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        (make_events(365, 20), {"entity": "usr"}, 'column "usr".*choose from: user_id of logins'),
        (make_events(365, 20), {"events": "orders"}, 'no table "orders". Choose from: logins'),
        (make_events(365, 20), {"predict": "chrn"}, 'Did you mean "churn"'),
        (make_events(365, 20), {"predict": "spend"}, "no numeric column"),
        (make_events(365, 20), {"every": "soon"}, '--every: "soon" is not a duration'),
        (make_events(365, 20), {"horizon": "0 days"}, "--horizon must be longer than 0"),
        (make_events(365, 20), {"horizon": "30"}, 'as in "30 days"'),
        (make_events(365, 20), {"horizon": "1 year"}, "fewer than 3 cutoffs"),
        (make_events(365, 20), {"entity": "user_id", "target": "y"}, "Give one of them"),
        (make_events(3, 1), {}, "2020-01-01 to 2020-01-03, which gives fewer than 3 cutoffs"),
        (make_events(365, 1), {"horizon": "1 month"}, "the label has one class"),
        (make_events(365, 20, "zip"), {}, r"zip \(200 in logins\).*--entity.*--target"),
    ],
)
def test_invalid_input_raises_a_specific_error(draft, events, options, message):
    with pytest.raises(Mistake, match=message):
        draft({"logins": events}, **options)
