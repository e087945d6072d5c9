"""Stacks, the selection of their members, and corrections in a training run."""

import numpy as np
import pandas as pd
import pytest
from support import make_labels

from foldloom.ensemble.oof import OutOfFoldPredictions
from foldloom.ensemble.stacking import select_members
from foldloom.errors import Mistake
from foldloom.spec.schema import MemberSelection


@pytest.fixture
def additive_project(shop):
    """A target that is the sum of two columns, and a model that knows each one."""
    random = np.random.default_rng(0)
    for rows in (shop.tables["train"], shop.tables["test"]):
        rows[["a", "b", "c"]] = random.normal(size=(len(rows), 3))
    train = shop.tables["train"]
    train["churned"] = train.eval("a + b + c / 2") + random.normal(0, 0.1, len(train))
    shop.spec["metric"] = "rmse"
    shop.spec["features"] = {name: {"kind": "columns", "columns": name} for name in "abc"}
    shop.spec["models"] = {f"knows_{name}": {"kind": "linear", "blocks": [name]} for name in "ab"}
    return shop


@pytest.mark.integration
def test_stacks_of_any_depth_outperform_their_members_and_survive_saving(additive_project):
    additive_project.spec["ensemble"] = {
        "stacks": {
            "third": {"of": ["second", "knows_a"], "blocks": ["c"]},
            "second": {"of": ["knows_a", "knows_b"]},
        }
    }
    result = additive_project.train()
    scores = result.leaderboard.set_index("name")["score"]
    assert scores["blend"] == pytest.approx(scores["third"], rel=0.005)
    assert scores["third"] < 0.2 < scores["second"] < 0.6 < scores["knows_a"]
    test = additive_project.tables["test"]
    assert (result.predictions["prediction"] - test.eval("a + b + c / 2")).abs().max() < 0.4
    pd.testing.assert_frame_equal(result.model.predict(test), result.predictions)


@pytest.mark.integration
def test_adding_a_stack_refits_no_member(additive_project):
    additive_project.train()
    additive_project.spec["ensemble"] = {
        "stacks": {"top": {"kind": "lightgbm", "learning_rate": 0.3}}
    }
    assert {
        step.split(",")[0] for step in additive_project.train().computed if step.startswith("fit")
    } == {"fit top"}


@pytest.mark.integration
def test_a_stack_that_is_worse_than_a_member_is_replaced_by_it(additive_project):
    additive_project.spec["ensemble"] = {
        "stacks": {"useless": {"kind": "lightgbm", "rounds": 1, "num_leaves": 2}},
        "members": ["useless"],
    }
    result = additive_project.train()
    leaderboard = result.leaderboard.set_index("name")
    assert leaderboard["remark"]["useless"].startswith("left out: no better than knows_")
    members = [
        additive_project.get_step_file_path(f"calibrate knows_{name}", "oof.parquet")
        for name in "ab"
    ]
    options = np.hstack([OutOfFoldPredictions.open(path).values for path in members])
    assert (options == result.oof[["prediction"]].to_numpy()).any(axis=1).all()
    assert "useless" not in result.model.manifest.models


@pytest.mark.integration
def test_a_stack_is_never_fitted_on_the_rows_it_scores(additive_project):
    additive_project.tables["train"]["churned"] = np.random.default_rng(1).normal(size=360)
    additive_project.spec["ensemble"] = {
        "stacks": {"memory": {"kind": "extra_trees", "min_samples_leaf": 1, "trees": 20}}
    }
    assert (
        additive_project.train().leaderboard["score"].min()
        > 0.98 * additive_project.tables["train"]["churned"].std()
    )


@pytest.mark.integration
def test_stacks_work_on_forward_folds_from_earlier_folds_only(additive_project):
    train = additive_project.tables["train"]
    train["day"] = np.arange(len(train)) // 10
    additive_project.tables["test"]["day"] = 99
    del additive_project.spec["tables"]
    additive_project.spec |= {
        "cutoff": "day",
        "ensemble": {"stacks": {"top": None}, "members": ["top"], "calibrate": "none"},
    }
    result = additive_project.train()
    first, second = (
        additive_project.read_step_predictions(f"fit top, fold {n}").row_indices for n in (1, 2)
    )
    members = [
        additive_project.read_step_predictions(f"fit knows_{name}, fold 1").values[:, 0]
        for name in "ab"
    ]
    oof = result.oof.set_index("customer_id")["prediction"]
    np.testing.assert_allclose(oof[first + 1], np.mean(members, axis=0))
    assert (
        additive_project.last_step_results["fit top, fold 2"]
        .artifact.info["summary"]
        .startswith(f"{len(first)} rows")
    )
    assert np.corrcoef(oof[second + 1], train.eval("a + b")[second])[0, 1] > 0.95


@pytest.mark.integration
def test_a_stack_can_choose_its_members(additive_project):
    additive_project.spec["models"]["copy_of_a"] = {
        "kind": "linear",
        "blocks": ["a"],
        "method": "ols",
    }
    additive_project.spec["ensemble"] = {
        "stacks": {"top": {"select": {"max_correlation": 0.99}}},
        "members": ["top"],
    }
    saved_models = set(additive_project.train().model.manifest.models)
    assert len(saved_models) == 3
    assert {"top", "knows_b"} < saved_models


def test_the_best_member_of_a_decile_ranks_before_one_with_a_lower_overall_loss():
    random = np.random.default_rng(0)
    truth = np.sort(random.normal(size=2000))
    noise = random.normal(size=(4, 2000))
    members = {
        "best": truth + 0.3 * noise[0],
        "copy of best": truth + 0.3 * noise[0] + 0.02 * noise[1] + 0.05,
        "second best": truth + 0.4 * noise[2],
        "top decile": truth + np.where(np.arange(2000) >= 1800, 0.1, 0.8) * noise[3],
    }
    columns = {name: values[:, None] for name, values in members.items()}
    assert select_members(columns, make_labels(truth), "absolute", MemberSelection(keep=2)) == [
        "best",
        "top decile",
    ]
    assert "copy of best" not in select_members(
        columns, make_labels(truth), "absolute", MemberSelection()
    )


@pytest.mark.integration
def test_a_correction_is_kept_only_where_it_gains(additive_project):
    train = additive_project.tables["train"]
    additive_project.spec["models"] = {
        "line": {"kind": "linear", "method": "ols", "target": "none"}
    }
    additive_project.spec["ensemble"] = {
        "correct": ["threshold", {"kind": "clusters", "above": 1e9}]
    }
    train["churned"] = train["a"] + 5 * (train["a"] > 1.4)
    result = additive_project.train()
    top = result.leaderboard.iloc[0]
    assert (top["name"], top["remark"]) == (
        "blend, threshold corrected",
        "clusters correction left out: no gain",
    )
    assert top["score"] < result.leaderboard.set_index("name")["score"]["blend"]
    pd.testing.assert_frame_equal(
        result.model.predict(additive_project.tables["test"]), result.predictions
    )


@pytest.mark.parametrize(
    ("ensemble", "message"),
    [
        ({"stacks": {"top": {"of": ["knows_c"]}}}, 'there is no model "knows_c"'),
        (
            {"stacks": {"x": {"of": "y"}, "y": {"of": "x"}}},
            "stacks have a dependency cycle",
        ),
        ({"stacks": {"knows_a": None}}, 'the name "knows_a" is reserved or already in use'),
        ({"weights": {"knows_a": 0.7, "knows_b": 0.7}}, "add up to at most 1"),
    ],
)
def test_an_invalid_ensemble_is_refused(additive_project, ensemble, message):
    additive_project.spec["ensemble"] = ensemble
    with pytest.raises(Mistake, match=message):
        additive_project.prepare_training_run()
