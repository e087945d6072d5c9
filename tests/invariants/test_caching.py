"""Test that a change invalidates only its dependents, and that caching changes no result."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest

from foldloom.flows import plan
from foldloom.pipeline.identifiers import StepKind

pytestmark = pytest.mark.integration

RESULT_STEP_NAMES = {"blend", "report", "assemble model", "predict test"}


def get_training_step_names(model, fold_count=3):
    return {f"fit {model}, fold {n}" for n in range(1, fold_count + 1)} | {f"calibrate {model}"}


def assert_all_cached(workspace, kind):
    """Assert that the last run has steps of `kind`, and that it computed none of them."""
    assert any(result.step_id.kind is kind for result in workspace.last_step_results.values())
    assert workspace.list_computed_step_ids(kind) == []


def test_an_unchanged_rerun_computes_nothing(shop):
    execution_plan = shop.prepare_training_run().build_plan()
    first_result = shop.train()
    assert execution_plan.computed == first_result.computed
    assert shop.prepare_training_run().build_plan().computed == []
    assert shop.train().cached == first_result.computed


def test_editing_a_block_reruns_it_and_the_models_that_use_it(shop):
    shop.train()
    shop.spec["features"]["topics"]["top"] = 2
    execution_plan = shop.prepare_training_run().build_plan()
    assert (
        set(execution_plan.computed)
        == {"features topics", "rate features"}
        | get_training_step_names("lightgbm")
        | RESULT_STEP_NAMES
    )
    assert execution_plan.reasons["features topics"] == "top changed from 50 to 2"
    assert execution_plan.reasons["fit lightgbm, fold 2"] == 'it depends on "features topics"'
    result = shop.train()
    assert result.computed == execution_plan.computed
    assert result.reasons["fit lightgbm, fold 2"] == 'the result of "features topics" changed'


def test_identical_output_does_not_invalidate_dependent_steps(shop):
    shop.train()
    shop.spec["features"]["topics"]["top"] = 40  # there are only five topics
    assert "features topics" in shop.train().computed
    assert_all_cached(shop, StepKind.FIT_MODEL)


def test_adding_a_model_trains_only_that_model(shop):
    shop.train()
    shop.spec["models"] = {"xgb": {"kind": "xgboost", "rounds": 5}, **shop.spec["models"]}
    assert set(shop.train().computed) == get_training_step_names("xgb") | RESULT_STEP_NAMES


def test_changing_the_blend_trains_nothing(shop):
    shop.train()
    shop.spec["ensemble"] = {"members": ["trees"]}
    assert {"blend"} <= set(shop.train().computed) <= RESULT_STEP_NAMES


def test_a_new_test_file_trains_nothing(shop):
    shop.train()
    shop.tables["test"] = shop.tables["test"].iloc[::-2].assign(town="a new town")
    assert set(shop.prepare_training_run().build_plan().computed) == {
        "load test",
        "survey data",
        "check links",
        "report",
        "predict test",
    }
    result = shop.train()
    assert_all_cached(shop, StepKind.FIT_MODEL)
    assert_all_cached(shop, StepKind.COMPUTE_FEATURES)
    assert result.predictions["customer_id"].tolist() == shop.tables["test"]["customer_id"].tolist()


def test_moving_the_project_directory_recomputes_nothing(shop, tmp_path):
    shop.train()
    shop.workspace_directory = shutil.move(shop.workspace_directory, tmp_path / "elsewhere")
    shop.spec_yaml_path = shop.workspace_directory / "spec.yaml"
    assert shop.train().computed == []


def test_modified_file_with_the_same_size_and_mtime_invalidates_its_step(shop):
    shop.train()
    path = shop.workspace_directory / "tickets.csv"
    original_stat = path.stat()
    path.write_text(path.read_text().replace("login", "logon"))
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert plan(shop.spec_yaml_path).reasons["load tickets"] == '"tickets.csv" changed'


EDITS = [
    lambda shop: shop.spec["features"]["topics"].update(top=3),
    lambda shop: shop.spec["features"]["towns"].update(smoothing=2),
    lambda shop: shop.spec["features"].update(counts={"kind": "encode", "method": "count"}),
    lambda shop: shop.spec["models"].update(net={"kind": "mlp", "seeds": 2, "max_epochs": 3}),
    lambda shop: shop.spec["models"].update(xgboost={"max_rounds": 20}),
    lambda shop: shop.spec.update(seed=4),
    lambda shop: shop.spec.update(metric="roc_auc"),
    lambda shop: shop.spec.update(cutoff="2024-11-01"),
    lambda shop: shop.spec["folds"].update(count=2),
    lambda shop: shop.tables.update(orders=shop.tables["orders"].iloc[50:]),
    lambda shop: shop.tables.update(train=shop.tables["train"].iloc[::-1]),
    lambda shop: shop.tables.update(products=shop.tables["products"].assign(weight=np.arange(60))),
]


@pytest.mark.parametrize("seed", [0, 1])
def test_incremental_run_equals_a_run_with_an_empty_cache(shop, seed):
    shop.train()
    for index in np.random.default_rng(0).permutation(len(EDITS))[seed::2]:
        EDITS[index](shop)
        cached_result = shop.train()
    oof = cached_result.oof
    predictions = cached_result.predictions
    shutil.rmtree(shop.store.root_directory)
    shutil.rmtree(shop.run_output_directory)
    uncached_result = shop.train()
    pd.testing.assert_frame_equal(uncached_result.oof, oof, check_exact=True)
    pd.testing.assert_frame_equal(uncached_result.predictions, predictions, check_exact=True)
