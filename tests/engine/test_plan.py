"""Test the reasons that an execution plan gives for cache misses."""

import pytest

from foldloom import flows

pytestmark = pytest.mark.integration


def test_reason_names_every_changed_setting(shop):
    shop.spec["models"] = {"lightgbm": {"rounds": 2}}
    shop.train()
    changes = {"rounds": 3, "num_leaves": 5, "learning_rate": 0.2, "max_bin": 31}
    shop.spec["models"]["lightgbm"] = changes
    reason = flows.plan(shop.write()).reasons["fit lightgbm, fold 1"]
    assert sorted(clause.split()[0] for clause in reason.split("; ")) == sorted(changes)
