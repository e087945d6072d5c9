"""Test time-limited runs, with models that finish at once or never on any hardware."""

import pandas as pd
import pytest

import foldloom
from foldloom.pipeline.run_factory import create_training_run
from foldloom.pipeline.run_options import RunOptions

pytestmark = pytest.mark.integration

NON_TERMINATING_MODEL = {"kind": "extra_trees", "trees": 5_000_000}


def train_with_time_limit(shop, seconds):
    project = shop.write_and_open_project()
    return shop.execute_without_prefect(
        create_training_run(project, RunOptions(time_limit=seconds))
    )


def test_result_blends_the_finished_models_and_cancelled_fits_are_not_cached(shop):
    expected = shop.train().predictions
    shop.spec["models"] = {"endless": NON_TERMINATING_MODEL} | shop.spec["models"]
    shop.spec["ensemble"] = {"stacks": {"top": {}}, "weights": {"endless": 0.5}}
    result = train_with_time_limit(shop, 6)
    pd.testing.assert_frame_equal(result.predictions, expected)
    assert "Time ran out before these models had finished: endless, top." in result.notes
    assert "had finished: endless, top." in (result.out / "report.html").read_text()
    assert "fit endless, fold 1" in foldloom.flows.plan(shop.spec_yaml_path).computed


def test_fallback_model_is_used_if_no_model_finishes(shop):
    shop.spec["models"] = {"endless": NON_TERMINATING_MODEL}
    result = train_with_time_limit(shop, 0.1)
    assert "stand-in" in set(result.leaderboard["name"])
    assert result.score < 0.69
    pd.testing.assert_frame_equal(
        result.model.predict(shop.workspace_directory / "test.csv"), result.predictions
    )


def test_unexpired_limit_gives_the_result_of_a_run_without_a_limit(shop):
    result = train_with_time_limit(shop, 600)
    assert not [note for note in result.notes if "Time" in note]
    assert shop.train().computed == []


@pytest.mark.parametrize("options", [{"seeds": 2}, {"only": "trees"}, {"dask": "local"}])
def test_incompatible_options_are_rejected(shop, options):
    with pytest.raises(foldloom.Mistake, match="time limit"):
        foldloom.flows.train(shop.write(), time_limit=60, **options)
