"""Checks that exceeding a documented limit is rejected, within memory and CPU time limits."""

import resource
import subprocess

import numpy as np
import pandas as pd
import pytest
from support import CLI_EXECUTABLE, make_context

from foldloom.errors import SpecError
from foldloom.features.relational.visible import Visible

pytestmark = pytest.mark.integration


def make_alias_bomb(shop):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 25)]
    return "\n".join(["a0: &a0 [x]", *levels])


def make_merge_bomb(shop):
    levels = [f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}" for n in range(1, 12)]
    return "\n".join(["a0: &a0 {x: 1}", *levels])


def add_many_blocks(shop):
    shop.spec["features"] |= {f"block {n}": {"kind": "columns"} for n in range(600)}


def add_many_interactions(shop):
    shop.tables["train"] = shop.tables["train"].join(
        pd.DataFrame("a", range(360), range(90)).add_prefix("c")
    )
    shop.spec["features"]["towns"] = {"kind": "target", "interactions": 4}


def add_many_aggregates(shop):
    shop.spec["features"]["spending"] |= {
        "columns": [f"amount + {n}" for n in range(300)],
        "windows": [f"{n} days" for n in range(1, 300)],
    }


def add_parent_join_fan_out(shop):
    shop.tables |= {name: pd.DataFrame({"customer_id": [1] * 20_000, "day": 1}) for name in "ab"}
    shop.spec["tables"]["a"] = {"path": "a.csv", "link": "customer_id", "static": True}
    shop.spec["tables"]["b"] = {"path": "b.csv", "link": "day", "parent": "a", "static": True}


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.mark.parametrize(
    ("edit_workspace", "message"),
    [
        (lambda shop: "name: " + "x" * 2_000_000, "at most 1,000,000 bytes"),
        (lambda shop: "name: " + "[" * 100_000, "nest at most 30 levels"),
        (make_alias_bomb, "aliases included"),
        (make_merge_bomb, "aliases included"),
        (add_many_blocks, "the limit is 500"),
        (add_many_interactions, "the limit for a block is 200,000"),
        (add_many_aggregates, "the limit for a block is 200,000"),
        (add_parent_join_fan_out, "the limit is 200,000,000"),
    ],
)
def test_exceeding_a_limit_is_rejected(shop, edit_workspace, message):
    spec_text = edit_workspace(shop)
    shop.write()
    if spec_text:
        shop.spec_yaml_path.write_text(spec_text)
    command = [
        CLI_EXECUTABLE,
        "features",
        shop.spec_yaml_path,
        "--out",
        shop.workspace_directory / "features.parquet",
    ]
    process = subprocess.run(
        command, preexec_fn=set_resource_limits, capture_output=True, text=True
    )
    assert process.returncode == 2, process.stderr
    assert message in process.stderr


def test_too_many_row_pairs_in_sql_are_rejected():
    frame = pd.DataFrame({"id": np.arange(150_000), "shop": 1})
    rows = make_context(frame, {"sales": (frame, {"link": "shop", "static": True})})
    with pytest.raises(SpecError, match="the limit is 20,000,000,000"):
        list(Visible(rows, rows.tables["sales"]).map({}, len))
