"""Test drafting a spec from a directory of data files."""

import numpy as np
import pandas as pd
import pytest
import typer
import yaml
from support import Workspace
from typer.testing import CliRunner

from foldloom.cli.init import init_spec
from foldloom.draft import draft_spec
from foldloom.errors import Mistake
from foldloom.flows import export_features, features
from foldloom.spec.document import read_spec_document

IDS = np.arange(1, 61)
EMAILS = np.array([f"{number}@example.org" for number in IDS])
DAYS = pd.date_range("2024-01-01", periods=60)


def write_tables(directory, **tables):
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(directory / f"{name}.csv", index=False)


def make_customers(key="customer_id", **extra_columns):
    return {key: IDS, "age": IDS % 7, "target": IDS % 2, **extra_columns}


def draft_and_read_spec(directory, **options):
    """Write the draft to `directory`, and return it as a run would parse it."""
    path = directory / "spec.yaml"
    path.write_text(draft_spec(directory, **options).text, encoding="utf-8")
    return read_spec_document(path).data


def get_table_settings(spec):
    """Return the settings of each related table, without its path."""
    return {
        name: {key: value for key, value in table.items() if key != "path"}
        for name, table in spec.get("tables", {}).items()
    }


def invoke_init(*arguments, **options):
    app = typer.Typer()
    app.command()(init_spec)
    return CliRunner().invoke(app, list(map(str, arguments)), **options)


@pytest.mark.integration
def test_draft_of_the_shop_matches_its_spec_and_trains(shop):
    shop.write()
    spec = draft_and_read_spec(shop.workspace_directory, cutoff="2025-01-01")
    for setting in ("name", "train", "test", "key", "target", "cutoff", "tables"):
        assert spec[setting] == shop.spec[setting]
    assert spec["metric"] == "roc_auc"
    fast_settings = {"models": {"lightgbm": {"rounds": 15, "num_leaves": 4}}, "folds": {"count": 2}}
    assert Workspace(shop.workspace_directory, spec | fast_settings, {}).train().score > 0.5


@pytest.mark.integration
def test_explicit_blocks_reproduce_the_automatic_features(shop):
    shop.write()
    spec = draft_and_read_spec(shop.workspace_directory, cutoff="2025-01-01")
    kinds = {block["kind"] for block in spec.pop("features").values()}
    assert {"screen", "target"} <= kinds
    assert "auto" not in kinds
    explicit = features(shop.spec_yaml_path, test=True)
    shop.spec_yaml_path.write_text(yaml.safe_dump(spec, sort_keys=False))
    automatic = features(shop.spec_yaml_path, test=True)
    pd.testing.assert_frame_equal(explicit[automatic.columns], automatic)


def test_cutoff_is_inferred_from_the_key_and_time_from_a_lookup(tmp_path):
    write_tables(
        tmp_path,
        dnf_train={"driverId": IDS % 6, "date": DAYS[IDS // 6 + 30], "label": IDS % 3},
        races={"raceId": IDS, "date": DAYS},
        results={"resultId": IDS, "DRIVER_ID": IDS % 6, "raceId": IDS, "date": "x"},
        drivers={"id": np.arange(6), "dob": DAYS[:6], "height": np.arange(6) / 2},
    )
    spec = draft_and_read_spec(tmp_path, horizon="2 days")
    assert (spec["key"], spec["cutoff"]) == (["driverId", "date"], "date")
    assert (spec["metric"], spec["horizon"]) == ("log_loss", "2 days")
    assert get_table_settings(spec) == {
        "races": {},
        "drivers": {"link": {"id": "driverId"}},
        "results": {
            "link": {"DRIVER_ID": "driverId"},
            "lookup": {"races": "raceId"},
            "time": "races.date",
        },
    }


def test_foreign_keys_are_inferred_when_every_primary_key_is_named_id(tmp_path):
    write_tables(
        tmp_path,
        customers=make_customers("id"),
        orders={"id": IDS, "customer_id": IDS % 40 + 1, "placed": DAYS},
        items={"id": IDS, "order_id": IDS % 30 + 1, "category_id": IDS % 5 + 1},
        categories={"id": IDS[:5], "margin": IDS[:5] / 10},
    )
    assert get_table_settings(draft_and_read_spec(tmp_path, cutoff="2024-02-01")) == {
        "categories": {},
        "orders": {"link": {"customer_id": "id"}, "time": "placed"},
        "items": {
            "parent": "orders",
            "link": {"order_id": "id"},
            "lookup": {"categories": {"category_id": "id"}},
        },
    }


def test_overlapping_small_integers_are_not_a_link(tmp_path):
    write_tables(
        tmp_path, train=make_customers(email=EMAILS), stock={"shop_id": IDS % 50 + 1, "n": 1}
    )
    assert "tables" not in draft_and_read_spec(tmp_path)


def test_link_is_inferred_from_text_values(tmp_path):
    write_tables(
        tmp_path,
        train={"email": EMAILS, "y": IDS / 7},
        mails={"to": EMAILS[IDS % 40], "n": 1},
        stock={"shop_id": IDS % 50 + 1, "n": 1},
    )
    spec = draft_and_read_spec(tmp_path)
    assert (spec["metric"], get_table_settings(spec)) == (
        "rmse",
        {"mails": {"link": {"to": "email"}}},
    )


def test_composite_link_is_inferred(tmp_path):
    pairs = {"shop_id": IDS % 6, "item_id": IDS // 6}
    write_tables(
        tmp_path,
        train=pairs | {"y": IDS / 7},
        stock=pairs | {"n": IDS % 4},
        mails={"to": EMAILS[IDS % 40], "n": 1},
    )
    assert get_table_settings(draft_and_read_spec(tmp_path)) == {
        "stock": {"link": ["shop_id", "item_id"]}
    }


@pytest.fixture
def mixed_times_directory(tmp_path):
    """Return a directory with dates as digits, timestamps with a zone, and week numbers."""
    visits = {"customer_id": IDS % 9, "at": DAYS.tz_localize("UTC"), "week": IDS}
    write_tables(
        tmp_path, train=make_customers(date=DAYS.strftime("%y%m%d"), born=DAYS), visits=visits
    )
    return tmp_path


def test_digits_in_a_date_column_are_read_as_dates(mixed_times_directory):
    spec = draft_and_read_spec(mixed_times_directory)
    assert (spec["cutoff"], spec["train"]["types"]) == ("date", {"date": "date"})


def test_mixed_naive_and_aware_times_set_the_timezone(mixed_times_directory):
    spec = draft_and_read_spec(mixed_times_directory)
    assert (spec["timezone"], spec["tables"]["visits"]["time"]) == ("UTC", "at")


def test_numeric_cutoff_selects_a_numeric_time_column(mixed_times_directory):
    spec = draft_and_read_spec(mixed_times_directory, cutoff="30")
    assert spec["tables"]["visits"]["time"] == "week"


@pytest.mark.integration
def test_tables_that_could_leak_are_excluded_with_a_reason(tmp_path):
    write_tables(
        tmp_path,
        train=make_customers(refund=IDS % 2),
        test={"customer_id": IDS + 60, "age": 3},
        sample_submission={"customer_id": IDS + 60, "a": 0},
        earlier={"customer_id": IDS, "predict_1": 0.5},
        copy={"customer_id": IDS, "TARGET": IDS % 2},
        notes={"customer_id": IDS % 9, "product_id": IDS},
        products={"product_id": IDS, "launched": DAYS},
        weather={"rain": IDS / 3},
        exits={"customer_id": IDS, "left": DAYS, "reason": IDS % 3},
    )
    (tmp_path / "budget.xlsx").write_bytes(b"PK")
    spec = draft_and_read_spec(tmp_path, cutoff="2024-02-01")
    assert get_table_settings(spec) == {"exits": {"link": "customer_id", "time": "left"}}
    assert spec["train"]["columns"] == ["customer_id", "age", "target"]
    export_features(tmp_path / "spec.yaml", tmp_path / "features.parquet")
    text = " ".join(draft_spec(tmp_path, cutoff="2024-02-01").text.replace("#", "").split())
    for reason in (
        'its name says "submission"',
        '"predict_1" looks like a prediction',
        'it holds the target "target"',
        "it holds exported features",
        "notes.csv: it has several rows for a link and no time",
        "weather.csv: none of its columns",
        "budget.xlsx cannot be read as a workbook",
    ):
        assert reason in text


@pytest.mark.parametrize(
    ("related", "expected"),
    [
        ({"customer_id": IDS % 9, "date": DAYS}, r'"date" of orders \(2024-01-01 to 2024-02-29\)'),
        ({"customer_id": IDS % 9, "week": IDS}, r'"week" of orders \(1 to 60\)'),
        ({"customer_id": IDS, "closed": DAYS}, '"closed" of orders'),
    ],
)
def test_related_times_without_a_cutoff_raise_an_error_with_candidates(tmp_path, related, expected):
    write_tables(tmp_path, train=make_customers(joined=DAYS, reviewed=DAYS), orders=related)
    with pytest.raises(Mistake, match=f'{expected}.*joined, reviewed.*"none".*--cutoff'):
        draft_spec(tmp_path)
    spec = draft_and_read_spec(tmp_path, cutoff="none")
    assert (spec.keys() & {"cutoff", "folds"}, list(spec["tables"])) == (set(), ["orders"])


def test_cutoff_none_overrides_the_inferred_cutoff(tmp_path):
    write_tables(tmp_path, train=make_customers(day=DAYS))
    assert draft_and_read_spec(tmp_path)["cutoff"] == "day"
    assert "cutoff" not in draft_and_read_spec(tmp_path, cutoff="none")


def test_cutoff_is_not_required_without_time_columns(tmp_path):
    write_tables(
        tmp_path, train=make_customers(), homes={"customer_id": IDS, "year_built": 1900 + IDS}
    )
    assert list(draft_and_read_spec(tmp_path)["tables"]) == ["homes"]


def test_init_prompts_for_the_cutoff_only_on_a_terminal(tmp_path, monkeypatch):
    write_tables(tmp_path, train=make_customers(), orders={"customer_id": IDS % 9, "date": DAYS})
    non_interactive = invoke_init(tmp_path, input="2024-02-01\n")
    assert "Give it with --cutoff" in str(non_interactive.exception)
    assert not (tmp_path / "spec.yaml").exists()
    monkeypatch.setattr("foldloom.cli.init._is_interactive", lambda: True)
    interactive = invoke_init(tmp_path, input="2024-02-01\n")
    assert "A cutoff is needed" in interactive.output
    assert read_spec_document(tmp_path / "spec.yaml").data["cutoff"] == "2024-02-01"


@pytest.mark.integration
def test_names_with_yaml_syntax_round_trip_as_strings(tmp_path):
    names = [
        "no",
        "null",
        "a: b",
        "#1",
        'say "hi"',
        "it's",
        "x\nkey: y",
        "1e3",
        "a,b/c",
        "é\u2028é",
    ]
    columns = {
        name: [f"v{number % (index + 2)}" for number in IDS] for index, name in enumerate(names)
    }
    child = {"customer_id": IDS % 9, **columns}
    files = {"null": child, "a,b: #c\nd": child, "~e\nmetric: f": {"z": IDS / 2}}
    write_tables(tmp_path, train=make_customers(**columns), **files)
    spec = draft_and_read_spec(tmp_path)
    assert list(spec["tables"]) == ["a b: #c d", "null"]
    assert set(names) < set(spec["features"]["train columns"]["columns"])
    assert set(names) < set(features(tmp_path / "spec.yaml").columns)


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ({}, {}, "has no CSV, TSV, Parquet or Excel table"),
        ({"a": make_customers(), "b": make_customers()}, {}, "--train.*a.csv, b.csv"),
        ({"a": make_customers()}, {"train": "b.csv"}, "there is no file b.csv"),
        ({"train": {"id": IDS, "loss": IDS / 2}}, {}, "--target. Choose from: id, loss"),
        ({"train": make_customers()}, {"target": "targte"}, 'Did you mean "target"'),
        ({"train": make_customers(customer_id=IDS % 3)}, {}, "found no key"),
        ({"train": make_customers()}, {"cutoff": "day"}, 'no column "day"'),
        ({"train": make_customers()}, {"horizon": "3 days"}, "--horizon needs a cutoff"),
        ({"train": make_customers(day=DAYS)}, {"horizon": "soon"}, "not a duration"),
        ({"train": {"id": IDS, "y": IDS % 2}}, {}, "nothing to make features from"),
    ],
)
def test_invalid_input_raises_a_specific_error(tmp_path, tables, options, message):
    write_tables(tmp_path, **tables)
    with pytest.raises(Mistake, match=message):
        draft_spec(tmp_path, **options)


def test_init_writes_paths_relative_to_the_spec(tmp_path):
    write_tables(tmp_path, train=make_customers())
    spec_path = tmp_path / "specs" / "first.yaml"
    assert f"foldloom run {spec_path}" in invoke_init(tmp_path, "--out", spec_path).output
    assert read_spec_document(spec_path).data["train"] == "../train.csv"


def test_init_never_overwrites_a_file(tmp_path):
    write_tables(tmp_path, train=make_customers())
    spec_path = tmp_path / "first.yaml"
    spec_path.write_text("mine")
    assert "exists already" in str(invoke_init(tmp_path, "--out", spec_path).exception)
    assert spec_path.read_text() == "mine"
