"""Test blocks in full training runs: validation errors, and chance scores on shuffled labels."""

import re
from functools import partial

import numpy as np
import pytest

from foldloom.engine.executor import StepExecutor
from foldloom.errors import Mistake

pytestmark = pytest.mark.integration

LABEL_BLOCKS = {
    "customer": {"kind": "columns"},
    "levels": {
        "kind": "target",
        "columns": ["town", "plan", "age", "customer_id"],
        "interactions": 2,
        "stats": ["mean", "min", "max", "std", "share_mean"],
    },
    "left_out": {"kind": "target", "stats": ["mean", "std"], "method": "leave_one_out"},
    "summary": {"kind": "row_stats", "reads": "levels"},
    "selected": {"kind": "screen", "reads": "levels", "min_z": 0, "keep": 3},
    "nearby": {"kind": "neighbour_labels", "group": "town", "order": "age", "scales": 2},
    "ridge": {"kind": "model_features", "model": {"kind": "linear", "penalty": 1}},
    "boosted": {"kind": "model_features", "model": {"rounds": 20, "learning_rate": 0.5}},
    "leaves": {"kind": "model_features", "output": "leaves", "model": {"rounds": 5}},
}


@pytest.fixture
def flat_shop(shop, monkeypatch):
    # An error stops the workers, and new ones take seconds to start.
    monkeypatch.setattr(
        "foldloom.pipeline.workflow.StepExecutor", partial(StepExecutor, in_process=True)
    )
    del shop.spec["cutoff"], shop.spec["tables"]
    shop.spec["models"] = {"lightgbm": {"rounds": 30}}
    for name in ("train", "test"):
        shop.tables[name]["balance"] = np.arange(len(shop.tables[name])) - 3.5
        shop.tables[name]["calls"] = np.arange(len(shop.tables[name])) % 4
    return shop


def set_regression_target(shop, values):
    shop.spec["metric"] = "rmse"
    shop.tables["train"]["churned"] = values


def capture_training_error(shop, block):
    """Train with `block`, and return the error message and the spec line that it names."""
    shop.spec["features"] = {"invalid_block": block}
    with pytest.raises(Mistake) as caught:
        shop.train()
    assert not shop.run_output_directory.exists()
    assert not list(shop.workspace_directory.glob(".foldloom/objects/*/*.txt")), (
        "a model was trained"
    )
    line = int(re.search(r"spec\.yaml:(\d+):", str(caught.value))[1])
    return str(caught.value), shop.spec_yaml_path.read_text().splitlines()[line - 1]


@pytest.mark.parametrize(
    ("block", "column", "expected_text"),
    [
        ({"kind": "transform", "method": "log"}, "balance", "holds -3.5"),
        ({"kind": "transform", "method": "log1p"}, "balance", "holds -3.5"),
        ({"kind": "transform", "method": "sqrt"}, "balance", "holds -3.5"),
        ({"kind": "transform", "method": "box_cox"}, "calls", "holds 0"),
        ({"kind": "pca"}, "town", 'holds text, such as "town '),
        ({"kind": "row_stats"}, "town", "holds text"),
        ({"kind": "bins"}, "town", "holds text"),
        ({"kind": "group_stats", "by": "plan"}, "town", "holds text"),
        ({"kind": "auxiliary"}, "town", "holds text"),
        ({"kind": "auxiliary"}, "nullif(age, age)", "has a value in 0 rows"),
        ({"kind": "encode", "method": "lexical"}, "town", 'holds "town 1"'),
        ({"kind": "target", "stats": "woe"}, "town", "not a numeric target such as -2.5"),
        ({"kind": "target", "target": "log", "shift": 1}, "town", "lowest value is -2.5"),
    ],
)
def test_block_rejects_incompatible_data(flat_shop, block, column, expected_text):
    set_regression_target(flat_shop, np.arange(360) % 9 - 2.5)
    message, line = capture_training_error(flat_shop, {**block, "columns": [column]})
    assert 'block "invalid_block": ' in message
    assert f'"{column}"' in message
    assert expected_text in message
    assert column in line


@pytest.mark.parametrize(
    ("block", "expected_text", "expected_token"),
    [
        ({"kind": "pca", "components": 9}, "3 columns cannot give 9 components", "components"),
        ({"kind": "pca", "components": 2, "variance": 0.5}, "not both", "components"),
        ({"kind": "clusters", "k": [2, 999]}, "360 rows cannot form 999 clusters", "999"),
        ({"kind": "encode", "sparse": True}, "one_hot", "sparse"),
        ({"kind": "target", "shift": 1}, 'needs "target: log"', "shift"),
        ({"kind": "target", "stats": "max", "method": "leave_one_out"}, "would leak", "stats"),
        ({"kind": "model_features", "model": {"round": 3}}, 'Did you mean "rounds"?', "round"),
        ({"kind": "model_features", "model": "linear", "output": "leaves"}, "lightgbm", "output"),
    ],
)
def test_block_rejects_invalid_settings(flat_shop, block, expected_text, expected_token):
    message, line = capture_training_error(flat_shop, block)
    assert "invalid_block" in message
    assert expected_text in message
    assert expected_token in line


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_shuffled_labels_score_no_better_than_chance(flat_shop, task):
    shop = flat_shop
    random = np.random.default_rng(0)
    if task == "binary":
        labels = random.permutation(shop.tables["train"]["churned"])
        shop.tables["train"]["churned"] = labels
        task_settings = {"stats": "woe"}
    else:
        labels = random.lognormal(0, 0.5, 360)
        set_regression_target(shop, labels)
        task_settings = {"stats": ["mean", "max"], "target": "log", "shift": 1}
    shop.spec["features"] = LABEL_BLOCKS | {
        "more": {"kind": "target", "interactions": 2} | task_settings
    }
    result = shop.train()
    if task == "binary":
        chance = np.where(labels == 1, labels.mean(), 1 - labels.mean())
        gain = np.log(np.where(labels == 1, result.oof["proba_1"], result.oof["proba_0"]) / chance)
    else:
        gain = (labels - labels.mean()) ** 2 - (labels - result.oof["prediction"]) ** 2
    assert gain.mean() < 2 * gain.std() / np.sqrt(len(gain))
    single_prediction = result.model.predict(shop.tables["test"].iloc[[7]])
    np.testing.assert_allclose(
        single_prediction.iloc[0, -1], result.predictions.iloc[7, -1], rtol=1e-5
    )
