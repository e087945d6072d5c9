"""Test that `plan` raises the errors that a run raises before training."""

import pytest

from foldloom import Mistake, flows
from foldloom.pipeline import preflight

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    "settings",
    [
        {"cutoff": "latest"},
        {"key": "town"},
        {"target": "churn"},
        {"submission": {"Churn": "proba_yes"}},
        {"folds": {"count": 3, "column": "region"}},
        {"features": {"spending": {"kind": "aggregate", "table": "orders", "columns": "price"}}},
        {"features": {"towns": {"kind": "target", "columns": "city"}}},
    ],
    ids=str,
)
def test_plan_raises_the_same_error_as_a_run(shop, settings):
    shop.spec |= settings
    if "submission" not in settings:
        del shop.spec["test"]  # or either main table could be the first to fail
    with pytest.raises(Mistake) as plan_error:
        flows.plan(shop.write())
    with pytest.raises(Mistake) as run_error:
        shop.train()
    assert str(plan_error.value) == str(run_error.value)


def test_only_the_main_tables_are_checked_above_the_size_limits(shop, monkeypatch):
    monkeypatch.setattr(preflight, "_MAX_BYTES_FOR_RELATED_TABLES", 0)
    monkeypatch.setattr(preflight, "_MAX_BYTES_FOR_FEATURES", 0)
    shop.spec["tables"]["orders"]["time"] = "placed"
    assert "load orders" in flows.plan(shop.write()).computed
    shop.spec["cutoff"] = "latest"
    with pytest.raises(Mistake, match="latest"):
        flows.plan(shop.write())


def test_plan_is_repeatable_and_stores_nothing(shop):
    assert flows.plan(shop.write()) == flows.plan(shop.spec_yaml_path)
    assert not (shop.workspace_directory / ".foldloom" / "objects").exists()


def test_error_names_an_unparsable_value_in_a_referenced_test_column(shop):
    shop.tables["test"] = shop.tables["test"].astype({"age": str})
    shop.tables["test"].loc[1, "age"] = "many"
    with pytest.raises(Mistake, match=r'column "age" has "many"'):
        flows.plan(shop.write())
