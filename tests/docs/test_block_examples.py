"""Every example of docs/blocks.md builds its features."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from foldloom.engine.executor import StepExecutor
from foldloom.engine.scheduler import run_steps_locally
from foldloom.features.registry import BLOCKS
from foldloom.pipeline.graphs.features import EXPORT_FEATURES, FeatureGraph
from foldloom.project.project import ResolvedProject

PAGE = (Path(__file__).parents[2] / "docs" / "blocks.md").read_text(encoding="utf-8")
EXAMPLES = [yaml.safe_load(text) for text in re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)]
FIXED_CUTOFF_EXAMPLES = {"leaves"}


def add_example_columns(shop):
    rng = np.random.default_rng(0)
    for name in ("train", "test"):
        table = shop.tables[name]
        row_count = len(table)
        table["credit"] = rng.lognormal(9, 0.5, row_count)
        table["annuity"] = table["credit"] / rng.uniform(12, 24, row_count)
        table["income"] = np.where(rng.random(row_count) < 0.2, np.nan, table["credit"] + 1000)
        table["grade"] = rng.choice(["A", "B", "AA"], row_count)
        table["day"] = pd.Timestamp("2024-12-01") + pd.to_timedelta(np.arange(row_count) % 30, "D")
    ids = pd.concat([shop.tables[name]["customer_id"] for name in ("train", "test")])
    shop.tables["profiles"] = pd.DataFrame(
        {
            "customer_id": ids,
            "region": rng.choice(["north", "south"], len(ids)),
            "joined": rng.choice(["2021-03-01", "2023-08-15"], len(ids)),
        }
    )
    shop.spec["tables"]["profiles"] = {"path": "profiles.csv", "link": "customer_id"}


def test_every_kind_has_an_example_and_a_heading():
    assert {block["kind"] for example in EXAMPLES for block in example.values()} == set(BLOCKS)
    assert set(re.findall(r"^### (\w+)$", PAGE, re.MULTILINE)) == set(BLOCKS) - {"auto"}


@pytest.mark.integration
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: " ".join(example))
def test_example_builds_features_for_training_and_test_rows(shop, example):
    add_example_columns(shop)
    if FIXED_CUTOFF_EXAMPLES.isdisjoint(example):
        shop.spec["cutoff"] = "day"
    shop.spec |= {"features": example, "models": {"lightgbm": {}}}
    project = ResolvedProject.open(shop.write())

    def compute_features(test):
        executor = StepExecutor(
            project.store, project.spec.name, project.spec_directory, in_process=True
        )
        steps = FeatureGraph(project).build_export_graph(test=test)
        artifact = run_steps_locally(steps.values(), executor)[EXPORT_FEATURES].artifact
        return pd.read_parquet(project.store.get_object_path(artifact.files["features.parquet"]))

    train = compute_features(test=False)
    test = compute_features(test=True)
    assert list(train) == [*test, "churned"]
    assert (len(train), len(test)) == (len(shop.tables["train"]), len(shop.tables["test"]))
    # A feature selection block may select nothing from so few rows.
    required_blocks = [
        name for name in project.final_blocks if example[name]["kind"] not in ("screen", "pairs")
    ]
    for frame in (train, test):
        as_text = frame.drop(columns="customer_id").map(str)  # sparse features come as lists
        assert (as_text.nunique() > 1).sum() >= len(required_blocks)
