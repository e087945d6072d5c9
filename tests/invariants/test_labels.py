"""Invariants: labels do not leak into features, and validation scores are unbiased."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

pytestmark = pytest.mark.integration

ALL_MODELS = {
    "lightgbm": {"rounds": 10},
    "xgboost": {"rounds": 10},
    "catboost": {"rounds": 10},
    "kernel_ridge": {"rounds": 3},
    "random_forest": {"trees": 5},
    "extra_trees": {"trees": 5},
    "mlp": {"epochs": 2, "seeds": 1},
}
LABEL_BLOCKS = {
    "customer": {"kind": "columns"},
    "towns": {"kind": "target", "columns": ["town", "customer_id"], "interactions": 2},
    "left_out": {"kind": "target", "columns": "plan", "method": "leave_one_out"},
    "nearby": {"kind": "neighbour_labels", "group": "town", "order": "age", "scales": 2},
    "derived": {"kind": "columns", "reads": "towns"},
}


def remove_time_settings(shop):
    del shop.spec["cutoff"], shop.spec["tables"]
    shop.spec["features"] = LABEL_BLOCKS


def test_changing_a_folds_labels_does_not_change_its_predictions(shop):
    remove_time_settings(shop)
    train = shop.tables["train"]
    train["part"] = np.arange(len(train)) % 3
    shop.spec |= {"models": ALL_MODELS, "folds": {"kind": "given", "column": "part", "count": 3}}

    def read_fold_predictions(fold):
        return [
            shop.read_step_predictions(f"fit {model}, fold {fold}").values for model in ALL_MODELS
        ]

    shop.train()
    first_fold = read_fold_predictions(1)
    second_fold = read_fold_predictions(2)
    train.loc[train["part"] == 0, "churned"] ^= 1
    shop.train()
    np.testing.assert_array_equal(read_fold_predictions(1), first_fold)
    assert all(
        not np.allclose(before, after)
        for before, after in zip(second_fold, read_fold_predictions(2), strict=True)
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_shuffled_labels_score_no_better_than_chance(shop, seed):
    remove_time_settings(shop)
    shop.spec["models"] = {"lightgbm": {}, "xgboost": {"rounds": 40}, "extra_trees": {"trees": 30}}
    labels = shop.tables["train"]["churned"] = np.random.default_rng(seed).permutation(
        shop.tables["train"]["churned"]
    )
    result = shop.train()
    assert result.score == pytest.approx(log_loss(labels, result.oof["proba_1"]))
    chance = -np.log(np.where(labels == 1, labels.mean(), 1 - labels.mean()))
    model_loss = -np.log(np.where(labels == 1, result.oof["proba_1"], result.oof["proba_0"]))
    gain = chance - model_loss
    assert gain.mean() < 2 * gain.std() / np.sqrt(len(gain))


def test_calibration_and_blend_improve_on_their_inputs(shop):
    shop.spec["models"]["lightgbm"] |= {"rounds": 200, "learning_rate": 0.5}  # overconfident
    scores = shop.train().leaderboard.set_index("name")["score"]
    assert scores["lightgbm, calibrated"] < scores["lightgbm"]
    assert scores["blend"] == scores.min()


def test_training_file_as_related_table_does_not_leak_the_target(shop):
    shop.spec["tables"]["again"] = {"path": "train.csv", "link": "customer_id"}
    shop.spec["features"]["again"] = {"kind": "join", "table": "again"}
    result = shop.train()
    assert result.score > 0.4
    assert 'Column "churned" of "again" holds the target and is left out.' in result.notes
