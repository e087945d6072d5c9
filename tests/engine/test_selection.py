"""Test the selection of steps by `only`, `until` and `force`."""

import pytest

from foldloom.errors import Mistake
from foldloom.flows import plan
from foldloom.pipeline.identifiers import StepKind

pytestmark = pytest.mark.integration


def get_computed_base_names(workspace, kind=None):
    return {step_id.base_name for step_id in workspace.list_computed_step_ids(kind)}


def test_only_runs_a_model_and_its_dependencies_without_publishing(shop):
    result = shop.train(only=["trees"])
    assert get_computed_base_names(shop) == {
        "load train",
        "load products",
        "load orders",
        "label rows",
        "folds",
        "features customer",
        "features spending",
        "fit trees",
        "calibrate trees",
    }
    assert result.leaderboard_rows[0]["name"].startswith("trees")
    assert result.out is None
    assert not shop.run_output_directory.exists()
    assert set(result.computed) <= set(shop.train().cached)


@pytest.mark.parametrize(
    ("until", "block_count"), [("features", 4), ("topics", 1), ("features towns, fold 2", 1)]
)
def test_until_stops_after_a_stage_a_block_or_a_step(shop, until, block_count):
    result = shop.train(until=until)
    assert len(get_computed_base_names(shop, StepKind.COMPUTE_FEATURES)) == block_count
    assert {"load test", "check links", "folds"} <= set(result.computed)
    assert result.score is None
    assert not shop.list_computed_step_ids(StepKind.FIT_MODEL)


def test_force_recomputes_steps_but_not_the_dependents_of_identical_outputs(shop):
    shop.train()
    expected_reasons = {"features spending": "it is forced"}
    assert plan(shop.spec_yaml_path, force="spending").reasons == expected_reasons
    assert shop.train(force=["spending"]).reasons == expected_reasons
    shop.train(force=["lightgbm"])
    assert get_computed_base_names(shop) == {"fit lightgbm", "calibrate lightgbm"}


def test_unknown_name_suggests_the_closest_match(shop):
    with pytest.raises(Mistake, match='Did you mean "spending"'):
        plan(shop.write(), only="spendng")
