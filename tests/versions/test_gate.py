"""Test the gate that decides whether a newly registered model is promoted."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from support import Workspace

from foldloom.draft.demo.events import generate_shop_events
from foldloom.engine.executor import StepExecutor
from foldloom.engine.scheduler import open_local_scheduler
from foldloom.errors import UsageError
from foldloom.spec.document import read_spec_document
from foldloom.spec.gate import Gate
from foldloom.store.garbage_collection import collect_garbage
from foldloom.versions.candidate import CandidateModel
from foldloom.versions.comparison import compute_score_difference
from foldloom.versions.registration import ModelRelease, register_model
from foldloom.versions.registry import ModelRegistry
from foldloom.versions.spec_file import load_model

pytestmark = pytest.mark.integration

RELEASE_FIXTURES = Path(__file__).parents[1] / "formats" / "release-0.3.0"
ENTITY_COUNT = 100
BLOCK_MODULE = """
from foldloom.features.columnar.columns import Columns

class Signal(Columns):
    columns: dict[str, str] = {{"signal": "{column}"}}
"""


def make_rows(month_count):
    """Return synthetic monthly rows. `strong` and `weak` predict `y`, and `noise` does not."""
    months = []
    for month in range(1, month_count + 1):
        generator = np.random.default_rng(month)
        strong, weak, noise, error = generator.normal(size=(4, ENTITY_COUNT)).round(3)
        columns = {"strong": strong, "weak": weak, "noise": noise}
        labels = (3 * strong + 2 * weak + error > 0).astype(int)
        keys = {"id": range(ENTITY_COUNT), "day": f"2024-{month:02}-01"}
        months.append(pd.DataFrame(keys | columns | {"y": labels}))
    return pd.concat(months, ignore_index=True)


@pytest.fixture
def panel(tmp_path):
    spec = {
        "name": "panel",
        "train": "train.csv",
        "key": ["id", "day"],
        "cutoff": "day",
        "target": "y",
        "metric": "log_loss",
        "features": {"columns": {"columns": ["strong", "weak"]}},
        "models": {"linear": {"penalty": 1}},
        "folds": {"count": 2},
    }
    return Workspace(tmp_path, spec, {"train": make_rows(5)})


@pytest.fixture
def registry(panel):
    return ModelRegistry(panel.workspace_directory, "panel")


@pytest.fixture
def release(panel, train_in_process):
    """Return a function that releases `panel`, and keeps the results in `last_step_results`."""

    def train_and_register(columns=None, **options):
        if columns:
            panel.spec["features"] = {"columns": {"columns": columns}}
        run, panel.last_step_results = train_in_process(panel, **options)
        panel.store = run.project.store
        return register_model(run, panel.last_step_results, in_process=True)

    return train_and_register


def list_gate_steps(panel):
    """Return whether each of the gate's steps in the last release was computed, by name."""
    return {
        name: result.cache_miss_reason is not None
        for name, result in panel.last_step_results.items()
        if "version" in result.step_id.variant
    }


def read_oof(directory):
    return pd.read_parquet(directory / "out" / "oof.parquet")


def test_helpful_edit_on_the_same_data_is_promoted_from_the_cache(panel, release, registry):
    first = release(["weak"])
    second = release(["strong", "weak"])
    assert (second.outcome, second.version, second.previous_version) == ("promoted", 2, 1)
    assert second.setting_changes == ("features.columns",)
    comparison = second.comparison
    assert (comparison.method, comparison.version) == ("retrained", 1)
    assert (comparison.current_score, comparison.candidate_score) == pytest.approx(
        (first.score, second.score)
    )
    assert comparison.difference.high < 0
    gate_steps = list_gate_steps(panel)
    assert "fit linear, fold 2, version 1" in gate_steps
    assert not any(gate_steps.values())
    assert load_model(panel.spec_yaml_path).directory == registry.get_version_directory(2).resolve()

    assert release().outcome == "unchanged"
    registry.roll_back()
    repeated = release()
    assert (repeated.outcome, repeated.version, repeated.current_version) == ("unchanged", 2, 1)


def test_harmful_edit_is_compared_with_the_current_settings_on_the_new_data(
    panel, release, registry, train_in_process, tmp_path
):
    panel.spec["gate"] = {"bound": 5, "min_rows": 50}
    release()
    panel.tables["train"] = make_rows(6)
    reference = Workspace(tmp_path / "reference", dict(panel.spec), panel.tables)
    train_in_process(reference)
    expected = read_oof(reference.workspace_directory)

    refused = release(["weak"])
    assert (refused.outcome, refused.current_version) == ("refused", 1)
    assert refused.comparison.row_count == len(expected)
    assert refused.comparison.current_score == pytest.approx(log_loss(expected.y, expected.proba_1))
    assert "clearly worse" in refused.reason
    assert "foldloom promote" in refused.reason
    assert any(list_gate_steps(panel).values())

    collect_garbage(panel.store, older_than_days=0)
    repeated = release()
    assert (repeated.outcome, repeated.version) == ("unchanged", 2)
    assert not any(list_gate_steps(panel).values())

    panel.tables["train"] = make_rows(7)
    assert "not retrained until the change is reverted" in release().reason
    assert release(["strong", "weak"]).outcome == "promoted"


def test_refused_edit_replaces_a_model_that_has_become_clearly_worse(panel, release):
    rows = make_rows(9)
    rows.loc[rows.day < "2024-04", "strong"] *= -1
    panel.tables["train"] = rows[rows.day < "2024-04"]
    release()
    assert release(["weak"]).outcome == "refused"
    panel.tables["train"] = rows[rows.day >= "2024-04"]
    result = release()
    assert (result.outcome, result.comparison.method) == ("promoted", "saved model")


def test_neutral_edit_passes_and_can_be_reverted(release, registry):
    release()
    assert "not clearly worse" in release(["strong", "weak", "noise"]).reason
    reverted = release(["strong", "weak"])
    assert (reverted.outcome, reverted.version, reverted.previous_version) == ("promoted", 1, 2)
    assert (registry.list_version_numbers(), registry.roll_back()) == ([1, 2], 2)


def test_same_settings_need_newer_data_and_a_score_above_the_prior(panel, release):
    release()
    panel.tables["train"] = make_rows(6)
    grown = release()
    assert (grown.outcome, grown.setting_changes, grown.comparison) == ("promoted", (), None)
    assert grown.prior_score == pytest.approx(np.log(2), abs=0.02)
    assert not list_gate_steps(panel)

    panel.tables["train"] = make_rows(4)
    assert "end before those of version 2" in release().reason

    panel.spec |= {"metric": "roc_auc", "folds": {"count": 3}}
    panel.tables["train"] = rows = make_rows(6)
    assert release().setting_changes == ("folds.count", "metric")
    panel.tables["train"] = rows.assign(y=np.random.default_rng(0).permutation(rows.y))
    shuffled = release()
    assert shuffled.outcome == "refused"
    assert "no better than the prior's 0.5" in shuffled.reason
    assert shuffled.score > 0.5  # a gain by chance is refused too


def test_relaxed_bound_promotes_the_refused_version(panel, release, registry):
    panel.spec["gate"] = {"bound": 0.01}
    assert "outside the bound of 0.01" in release().reason
    with pytest.raises(UsageError, match="refused every version"):
        load_model(panel.spec_yaml_path)
    panel.spec["gate"] = {"bound": 5}
    relaxed = release()
    assert (relaxed.outcome, relaxed.version) == ("promoted", 1)
    assert "The gate promoted it" in (panel.run_output_directory / "report.html").read_text()

    panel.spec["gate"] = {"bound": 5, "compare": False}
    assert release(["noise"]).outcome == "promoted"
    assert registry.roll_back() == 1


def test_changed_problem_is_refused_until_it_is_promoted(panel, release, registry):
    release()
    panel.spec["horizon"] = "7 days"
    assert 'its horizon changed from null to "7 days"' in release().reason
    assert registry.promote() == 2
    panel.tables["train"] = make_rows(6)
    assert release().outcome == "promoted"


def test_derived_columns_and_seeds_of_the_current_version_are_retrained(panel, release):
    panel.spec |= {"derive": {"signal": "3 * strong + 2 * weak"}, "cutoff": None, "seed": 3}
    first = release(["signal"], seeds=2)
    panel.spec["derive"] = {"signal": "weak"}
    result = release()
    assert (result.outcome, result.setting_changes) == ("refused", ("derive.signal", "seeds"))
    assert result.comparison.current_score == pytest.approx(first.score)
    assert "fit linear, fold 1, seed 4, version 1" in list_gate_steps(panel)


def test_missing_column_is_compared_through_stored_predictions(panel, release):
    first = release()
    panel.tables["train"] = panel.tables["train"].drop(columns="strong")
    result = release(["weak"])
    assert (result.outcome, result.comparison.method) == ("refused", "stored predictions")
    assert result.comparison.current_score == pytest.approx(first.score)

    panel.spec["folds"] = {"count": 3}  # the stored predictions no longer apply
    result = release()
    assert (result.outcome, result.comparison) == ("promoted", None)
    assert "version 1 cannot predict the rows" in result.reason


def test_edited_module_is_a_changed_setting(panel, release):
    module = panel.workspace_directory / "gate_blocks.py"
    panel.spec["features"] = {"signal": {"kind": "gate_blocks:Signal"}}
    outcomes = []
    for column in ("weak", "strong", "weak + noise / 9"):
        module.write_text(BLOCK_MODULE.format(column=column))
        result = release()
        outcomes.append(result.outcome)
    assert outcomes == ["promoted", "promoted", "refused"]
    assert result.setting_changes == ("gate_blocks.py",)
    assert result.comparison.method == "stored predictions"


def test_expired_time_limit_uses_stored_predictions(panel, release, train_in_process):
    release()
    panel.tables["train"] = make_rows(6)
    panel.spec["features"] = {"columns": {"columns": ["weak"]}}
    run, results = train_in_process(panel)
    run.options = replace(run.options, time_limit=1, created_at=-1e9)
    result = register_model(run, results, in_process=True)
    assert (result.outcome, result.comparison.method) == ("refused", "stored predictions")
    assert "the time limit expired" in result.reason


def test_comparison_is_repeated_if_another_version_became_current(panel, release, train_in_process):
    release(["noise"])
    panel.spec["features"] = {"columns": {"columns": ["weak"]}}
    run, results = train_in_process(panel)
    slow_release = ModelRelease(run, results, in_process=True)
    executor = StepExecutor(run.project.store, "panel", panel.workspace_directory, in_process=True)
    with open_local_scheduler(executor) as scheduler:
        scheduler.step_results = results
        assert slow_release.prepare_comparison(scheduler) == ["blend, version 1"]
    release(["strong", "weak"])
    result = slow_release.register()
    assert (result.outcome, result.comparison.version) == ("refused", 2)


def test_comparison_needs_min_rows(panel, release):
    release(["weak"])
    panel.spec["gate"] = {"min_rows": 1000}
    result = release(["strong"])
    assert (result.outcome, result.comparison) == ("refused", None)
    assert "a comparison needs 1,000 rows" in result.reason


def test_interval_treats_the_rows_of_an_entity_as_one_observation(panel, train_in_process):
    candidate = CandidateModel(*train_in_process(panel))
    rows = candidate.oof.row_indices
    labels = candidate.labels.values[rows]
    entities = panel.tables["train"].id.to_numpy()[rows]
    # The other model's loss differs by a factor that is constant for each entity.
    differences = np.random.default_rng(0).uniform(0, 1, ENTITY_COUNT)[entities]
    correct = candidate.oof.values[np.arange(len(rows)), labels] * np.exp(-differences)
    positive = np.where(labels, correct, 1 - correct)
    other_values = np.column_stack([1 - positive, positive])
    interval = compute_score_difference(candidate, np.arange(len(rows)), other_values)
    assert interval.value == pytest.approx(-differences.mean())
    expected_margin = 2 * differences.std() / np.sqrt(ENTITY_COUNT)
    assert interval.high - interval.value == pytest.approx(expected_margin, rel=0.25)


def test_ranks_are_compared_within_each_fold(panel, train_in_process):
    panel.spec["metric"] = "roc_auc"
    candidate = CandidateModel(*train_in_process(panel))
    is_first_fold = np.isin(candidate.oof.row_indices, candidate.folds[0].validation)
    rescaled = candidate.oof.values * np.where(is_first_fold, 0.01, 1)[:, None]
    interval = compute_score_difference(candidate, np.arange(len(rescaled)), rescaled)
    assert (interval.low, interval.high) == (0, 0)


def test_preset_is_a_setting_but_what_it_derives_from_the_data_is_not(panel, train_in_process):
    _, results = train_in_process(panel)
    del panel.spec["models"], panel.spec["folds"], panel.spec["features"]
    candidates = []
    for month_count, preset in ((3, "fast"), (12, "fast"), (12, "standard")):
        panel.tables["train"] = make_rows(month_count)
        candidates.append(CandidateModel(panel.prepare_training_run(preset), results))
    small, large, standard = candidates
    assert small.project.models != large.project.models
    assert small.settings == large.settings
    assert standard.settings.list_model_changes(large.settings) == ["preset"]


def test_removed_table_and_table_options_are_retrained(shop, retrain):
    first = retrain()
    del shop.spec["tables"]["tickets"], shop.spec["features"]["topics"]
    shop.spec["tables"]["orders"]["delay"] = "30 days"
    result = retrain()
    assert set(result.setting_changes) == {"tables.tickets", "tables.orders", "features.topics"}
    assert result.comparison.current_score == pytest.approx(first.score)


def test_population_is_compared_on_the_candidate_calendar(tmp_path, train_in_process):
    orders = generate_shop_events("2024-07-01", 150)["orders"].to_pandas()
    spec = {
        "name": "buys",
        "population": {"table": "orders", "every": "1 month", "start": "2024-02-01"},
        "key": ["customer_id", "as_of"],
        "cutoff": "as_of",
        "horizon": "14 days",
        "target": "buys",
        "label": {"table": "orders"},
        "metric": "log_loss",
        "tables": {"orders": {"path": "orders.csv", "link": "customer_id", "time": "ordered_at"}},
        "features": {"aggregate": {"table": "orders", "stats": [], "windows": "60 days"}},
        "models": {"linear": {"penalty": 1}},
    }
    workspace = Workspace(tmp_path, spec, {"orders": orders[orders.ordered_at < "2024-04"]})
    register_model(*train_in_process(workspace), in_process=True)
    workspace.tables["orders"] = orders
    spec["population"]["every"] = "3 weeks"
    spec["derive"] = {"unused": "1"}
    spec["tables"]["orders"]["where"] = "amount > 25"  # it changes the rows and the labels too
    run, results = train_in_process(workspace)
    result = register_model(run, results, in_process=True)
    assert result.setting_changes == ("tables.orders", "derive", "population.every")
    assert result.comparison.row_count == len(read_oof(tmp_path))
    label_files = [results[name].artifact.files for name in ("label rows", "label rows, version 1")]
    assert label_files[0]["labels.parquet"] == label_files[1]["labels.parquet"]


def test_version_of_release_0_3_0_is_compared_through_its_manifest(tmp_path, train_in_process):
    directory = shutil.copytree(RELEASE_FIXTURES / "automatic", tmp_path / "automatic")
    spec = read_spec_document(directory / "spec.yaml").data
    spec |= {"models": {"linear": {"penalty": 30}}, "ensemble": {}}
    workspace = Workspace(directory, spec, {})
    result = register_model(*train_in_process(workspace))  # CatBoost is not thread-safe
    comparison = result.comparison
    assert (comparison.version, comparison.method) == (1, "retrained")
    assert comparison.row_count == len(read_oof(directory))
    assert result.outcome == "promoted"
    assert ModelRegistry(directory, "automatic").roll_back() == 1


def test_version_loads_without_the_store_and_the_output_directory(shop, retrain):
    retrain()
    expected = pd.read_parquet(shop.run_output_directory / "predictions.parquet")
    shutil.rmtree(shop.workspace_directory / ".foldloom")
    shutil.rmtree(shop.run_output_directory)
    pd.testing.assert_frame_equal(
        load_model(shop.spec_yaml_path).predict(shop.tables["test"]), expected
    )


def test_gate_requires_a_bound_or_a_comparison():
    assert Gate(bound=1).compare
    assert Gate(compare=None).compare
    with pytest.raises(ValueError, match="needs a"):
        Gate(compare=False)
