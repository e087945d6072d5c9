"""Test that a block reports each column that it drops by default."""

import numpy as np
import pandas as pd
import pytest
from support import compute_features, make_context

ROW_COUNT = 60


def build_table():
    amounts = np.random.default_rng(0).normal(size=ROW_COUNT)
    return pd.DataFrame(
        {
            "id": np.arange(ROW_COUNT),
            "amount": amounts,
            "copy": amounts,
            "email": [f"user{index}@example.org" for index in range(ROW_COUNT)],
            "country": "CZ",
            "vat": 0.2,
        }
    )


def format_expected_notes(table):
    prefix = "Automatic features leave out"
    return {
        f'{prefix} 1 column of "{table}" (nearly unique, like ids): "email".',
        f'{prefix} 1 column of "{table}" (duplicates of other features): "copy".',
        f'{prefix} 2 columns of "{table}" (constant or empty): "country", "vat".',
    }


def test_auto_notes_each_reason_for_the_main_table():
    rows = make_context(build_table())
    assert list(compute_features(rows, kind="auto")) == ["amount"]
    assert set(rows.notes) == format_expected_notes("train")


@pytest.mark.parametrize("rows_per_link", [1, 3])
def test_auto_notes_each_reason_for_a_related_table(rows_per_link):
    table = build_table().assign(id=np.arange(ROW_COUNT) // rows_per_link)
    rows = make_context(table[["id"]].drop_duplicates(), {"other": (table, {"link": "id"})})
    compute_features(rows, kind="auto", table="other")
    compute_features(rows, kind="auto", table="other", wide=True)
    assert sorted(rows.notes) == sorted(format_expected_notes("other"))


def test_aggregate_notes_columns_omitted_by_default():
    rows = make_context(pd.DataFrame({"id": [1, 2]}), {"other": (build_table(), {"link": "id"})})
    compute_features(rows, kind="aggregate", table="other", columns="amount")
    assert not rows.notes
    compute_features(rows, kind="aggregate", table="other")
    [note] = rows.notes
    assert note.endswith('2 columns of "other" (text, ids or dates): "country", "email".')


@pytest.mark.integration
def test_the_run_reports_an_unused_column(shop):
    shop.tables["train"]["vat"] = shop.tables["test"]["vat"] = 0.2
    shop.spec["features"] = {"main": {"kind": "auto"}}
    shop.spec["models"] = {"lightgbm": {"rounds": 3}}
    assert any(note.endswith('(constant or empty): "vat".') for note in shop.train("fast").notes)
