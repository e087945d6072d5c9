"""Test which modules the workers import while they wait for their first step."""

import importlib

import pytest

from foldloom.pipeline import workflow


@pytest.mark.parametrize(
    ("block", "expected_count"),
    [({"kind": "columns"}, 0), ({"kind": "auto", "table": "orders"}, 1)],
)
def test_only_as_many_workers_load_the_engine_as_steps_need_it(
    shop, block, expected_count, monkeypatch
):
    calls = []
    monkeypatch.setattr(workflow, "prestart_workers", lambda *arguments: calls.append(arguments))
    shop.spec["features"] = {"block": block}
    del shop.spec["models"]
    shop.prepare_training_run().prestart_workers("general")
    [(_, engine_count, engine_modules), (_, count, modules)] = calls
    assert engine_count == expected_count <= count
    [engine_module] = set(engine_modules) - set(modules)
    importlib.import_module(engine_module)
