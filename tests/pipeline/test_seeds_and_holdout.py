"""Test runs with several seeds, and runs with a holdout set."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from foldloom import Mistake
from foldloom.pipeline.identifiers import StepKind

pytestmark = pytest.mark.integration


def test_multiple_seeds_average_the_single_seed_runs_in_one_saved_model(shop):
    shop.spec["features"]["kept"] = {"kind": "screen", "reads": ["towns", "topics"], "min_z": 0}
    shop.spec["ensemble"] = {"stacks": {"top": {}}}
    single_seed_results = []
    for seed in (2, 1, 0):
        shop.spec["seed"] = seed
        result = shop.train()
        single_seed_results.append(
            (result.score, result.predictions["proba_1"], result.oof["proba_1"])
        )
    scores, predictions, oofs = zip(*single_seed_results, strict=True)
    averaged = shop.train(seeds=3)
    assert not shop.list_computed_step_ids(StepKind.FIT_MODEL)
    np.testing.assert_allclose(averaged.predictions["proba_1"], np.mean(predictions, axis=0))
    np.testing.assert_allclose(averaged.oof["proba_1"], np.mean(oofs, axis=0))
    assert averaged.score == pytest.approx(
        log_loss(shop.tables["train"]["churned"], averaged.oof["proba_1"])
    )
    pd.testing.assert_frame_equal(
        averaged.model.predict(shop.workspace_directory / "test.csv"), averaged.predictions
    )
    notes = " ".join(averaged.notes)
    assert (
        f"mean of {np.mean(scores):.5g} and a standard deviation of {np.std(scores, ddof=1):.2g}"
        in notes
    )
    assert "The best single model" in notes


def read_holdout_ids(shop):
    return pd.read_parquet(shop.run_output_directory / "holdout.parquet")["customer_id"]


def test_holdout_labels_affect_only_the_holdout_score(shop):
    shop.spec["holdout"] = 0.25
    before = shop.train()
    train = shop.tables["train"]
    is_holdout = train["customer_id"].isin(read_holdout_ids(shop))
    assert 60 < is_holdout.sum() < 120
    assert set(before.oof["customer_id"]) == set(train["customer_id"][~is_holdout])
    holdout_predictions = before.model.predict(train[is_holdout])
    assert before.holdout.value == pytest.approx(
        log_loss(train["churned"][is_holdout], holdout_predictions["proba_1"])
    )
    assert before.holdout.low < before.holdout.value < before.holdout.high

    train.loc[is_holdout, "churned"] = 1 - train.loc[is_holdout, "churned"]
    after = shop.train()
    assert set(after.computed) == {"load train", "label rows", "score holdout", "report"}
    assert after.holdout.value > before.holdout.high


def test_holdout_membership_is_independent_of_the_seed_and_other_rows(shop):
    shop.spec["holdout"] = 0.25
    shop.train()
    holdout_ids = set(read_holdout_ids(shop))
    shop.spec["seed"] = 5
    shop.tables["train"] = shop.tables["train"].iloc[:99:-1]
    shop.train()
    assert set(read_holdout_ids(shop)) == holdout_ids & set(shop.tables["train"]["customer_id"])


def test_holdout_does_not_divide_fold_groups(shop):
    shop.spec |= {"holdout": 0.3, "folds": {"count": 3, "column": "town"}}
    towns = shop.tables["train"].set_index("customer_id")["town"]
    training_ids = shop.train().oof["customer_id"]
    assert not set(towns[training_ids]) & set(towns[read_holdout_ids(shop)])


def test_holdout_condition_selects_the_matching_rows(shop):
    shop.spec["holdout"] = {"where": "customer_id % 4 = 0"}
    customer_ids = shop.tables["train"]["customer_id"]
    shop.train()
    assert read_holdout_ids(shop).tolist() == customer_ids[customer_ids % 4 == 0].tolist()


def test_empty_holdout_is_rejected(shop):
    shop.spec["holdout"] = {"where": "customer_id < 0"}
    with pytest.raises(Mistake, match=r"spec.yaml:\d+: the holdout takes 0 of 360 rows"):
        shop.train()


def test_temporal_holdout_is_the_latest_rows_with_a_gap_for_the_horizon(shop):
    train = shop.tables["train"]
    train["day"] = pd.Timestamp("2024-06-01") + pd.to_timedelta(train.index % 20 * 10, "D")
    shop.tables["test"]["day"] = pd.Timestamp("2025-01-01")
    shop.spec |= {"cutoff": "day", "horizon": "25 days", "holdout": 0.2}
    days = train.set_index("customer_id")["day"]
    training_ids = shop.train().model.training_keys["customer_id"]
    assert sorted(set(days[read_holdout_ids(shop)])) == sorted(set(days))[-4:]
    assert days[read_holdout_ids(shop)].min() - days[training_ids].max() == pd.Timedelta("30 days")
