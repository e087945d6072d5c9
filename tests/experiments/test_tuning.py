"""Test hyperparameter searches."""

import json
import time

import psutil
import pytest
from prefect_api import wait_until
from support import CLI_EXECUTABLE, assert_processes_exited

import foldloom
from foldloom import Mistake, Model
from foldloom.experiments.tuning import TuningWorkflow
from foldloom.models.registry import MODELS
from foldloom.pipeline.identifiers import StepKind
from foldloom.project.project import ResolvedProject
from foldloom.spec.document import read_spec_document
from foldloom.spec.search import override_settings


def tune_lightgbm(shop, **options):
    return shop.execute_without_prefect(
        TuningWorkflow(shop.write_and_open_project(), "lightgbm", **options)
    )


def list_fitted_step_ids(shop):
    return shop.list_computed_step_ids(StepKind.FIT_MODEL)


@pytest.mark.integration
def test_best_grid_point_is_written_as_a_spec_whose_score_is_marked_optimistic(shop):
    shop.spec["models"]["lightgbm"]["rounds"] = 1
    shop.spec["search"] = {
        "lightgbm": {"rounds": {"low": 2, "high": 18, "log": True}, "params.max_depth": [1, 3]}
    }
    tuning_result = tune_lightgbm(shop, sampler="grid")
    assert [tuple(trial.settings.values()) for trial in tuning_result.trials] == [
        (rounds, depth) for rounds in (2, 6, 18) for depth in (1, 3)
    ]
    assert tuning_result.score == tuning_result.table["score"].min() < tuning_result.score_before
    assert tuning_result.tuned_spec_path == shop.workspace_directory / "spec.tuned.yaml"

    shop.spec = read_spec_document(tuning_result.tuned_spec_path).data
    leaderboard = shop.train().leaderboard.set_index("name")
    assert leaderboard.loc["lightgbm", "score"] == pytest.approx(tuning_result.score)
    assert "optimistic" in leaderboard.loc["lightgbm", "remark"]
    assert "optimistic" not in leaderboard.loc["trees", "remark"]
    assert {step_id.component for step_id in list_fitted_step_ids(shop)} == {"trees"}
    history = foldloom.flows.runs(shop.spec_yaml_path, trials=True)
    assert history["tuned"].all()
    assert set(history.query("kind == 'trial'")["run"]) == set(tuning_result.table["run"].dropna())


@pytest.mark.integration
def test_trials_worse_than_the_median_are_pruned_after_the_first_fold(shop):
    shop.spec["search"] = {"lightgbm": {"learning_rate": [0.1, 0.12, 0.14, 0.16, 1e-4, 1e-5]}}
    tuning_result = tune_lightgbm(shop, sampler="grid")
    assert [trial.score is None for trial in tuning_result.trials] == [False] * 4 + [True] * 2
    fit_names = [
        step_id.name for step_id in list_fitted_step_ids(shop) if step_id.variant == "trial 6"
    ]
    assert fit_names == ["fit lightgbm, fold 1, trial 6"]


@pytest.mark.integration
def test_resumed_search_equals_an_uninterrupted_search(shop, tmp_path, monkeypatch):
    tune_lightgbm(shop, trials=4)
    resumed_result = tune_lightgbm(shop, trials=12)
    assert resumed_result.resumed == 4
    assert not shop.list_computed_step_ids(StepKind.COMPUTE_FEATURES)
    monkeypatch.setenv("FOLDLOOM_HOME", str(tmp_path / "other store"))
    assert tune_lightgbm(shop, trials=12).rows == resumed_result.rows
    shop.spec["features"]["topics"]["top"] = 2
    assert tune_lightgbm(shop, trials=2).resumed == 0


@pytest.mark.integration
def test_a_killed_search_repeats_no_finished_trial(shop):
    shop.write()
    process = psutil.Popen(
        [CLI_EXECUTABLE, "tune", "spec.yaml", "lightgbm", "--trials", "9999"],
        cwd=shop.workspace_directory,
    )

    def read_journal():
        paths = list(shop.workspace_directory.glob("*/tuning/*.json"))
        return json.loads(paths[0].read_text()) if paths else []

    try:
        wait_until(lambda: len(read_journal()) >= 4)
    finally:
        child_processes = process.children(recursive=True)
        process.kill()
    assert_processes_exited(child_processes)
    finished = read_journal()
    tuning_result = tune_lightgbm(shop, trials=len(finished) + 2)
    assert [trial.to_json() for trial in tuning_result.trials[:-2]] == finished
    variants = {result.step_id.variant for result in shop.last_step_results.values()}
    assert variants == {"", f"trial {len(finished) + 1}", f"trial {len(finished) + 2}"}


@pytest.mark.integration
def test_trials_missing_from_the_journal_are_not_recorded_twice(shop):
    first_result = tune_lightgbm(shop, trials=2)
    next(shop.workspace_directory.glob("*/tuning/*.json")).unlink()
    assert tune_lightgbm(shop, trials=2).rows == first_result.rows


@pytest.mark.integration
def test_trial_cancelled_by_the_deadline_is_discarded(shop):
    shop.spec["search"] = {"trees": {"trees": [1_000_000, 2_000_000]}}
    shop.train()
    tuning_result = shop.execute_without_prefect(
        TuningWorkflow(shop.write_and_open_project(), "trees", deadline=time.monotonic() + 1)
    )
    assert tuning_result.trials == []
    assert tuning_result.tuned_spec_path is None
    assert tuning_result.score == tuning_result.score_before


@pytest.mark.integration
def test_tuned_spec_overwrites_no_other_file_and_makes_the_preset_explicit(shop):
    del shop.spec["models"], shop.spec["folds"]
    shop.spec["search"] = {"lightgbm": {"num_leaves": [2, 3, 4, 64], "learning_rate": [0.05]}}
    shop.workspace_directory.mkdir()
    (shop.workspace_directory / "spec.tuned.yaml").write_text("mine")
    project = ResolvedProject.open(shop.write(), preset="fast")
    tuning_result = shop.execute_without_prefect(TuningWorkflow(project, "lightgbm", "grid"))
    assert tuning_result.tuned_spec_path.name == "spec.tuned-2.yaml"
    assert (shop.workspace_directory / "spec.tuned.yaml").read_text() == "mine"
    execution_plan = foldloom.flows.plan(tuning_result.tuned_spec_path)
    fit_names = {
        step.name
        for step in execution_plan.graph.values()
        if step.id.kind is StepKind.FIT_MODEL and step.id.component == "lightgbm"
    }
    assert fit_names
    assert fit_names.isdisjoint(execution_plan.computed)


@pytest.mark.parametrize("kind", MODELS)
def test_every_model_kind_has_a_valid_default_search_space(kind):
    model = Model.build({"kind": kind})
    assert model.search_space()
    for name, values in model.search_space().items():
        for value in values.choices or (values.low, values.high):
            changed = Model.build(override_settings(model.dump_settings(), {name: value}))
            assert changed.dump_settings()[name] == value


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"lightgbm": {"num_leafs": [2]}}, 'Did you mean "num_leaves"'),
        ({"lightgbm": {"num_leaves": {"low": 0, "high": 9}}}, "greater than or equal to 2"),
        ({"lightgbm": {"num_leaves": {"low": 9, "high": 2}}}, "must be below"),
        ({"lightgbn": {"num_leaves": [2]}}, 'Did you mean "lightgbm"'),
    ],
)
@pytest.mark.integration
def test_invalid_search_space_is_rejected_with_its_line_number(shop, search, message):
    shop.spec["search"] = search
    with pytest.raises(Mistake, match=rf"spec.yaml:\d+: .*{message}"):
        foldloom.flows.tune(shop.write(), "lightgbm")


@pytest.mark.integration
def test_unknown_model_lists_the_valid_names(shop):
    with pytest.raises(Mistake, match="Choose from: lightgbm, trees"):
        foldloom.flows.tune(shop.write(), "lightgbn")
