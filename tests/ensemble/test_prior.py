"""Test the prior against worked examples, and its row in the leaderboard."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from support import make_labels

from foldloom.dataset.splits.splitters import Split
from foldloom.ensemble.prior import fit_prior, predict_prior
from foldloom.metrics.registry import find_metric

NUMBERS = [0.0, 1.0, 3.0, 15.0]
WEIGHTS = np.array([1.0, 1.0, 1.0, 5.0])
# The folds train on 1/4 and 3/4 positive rows, and validate on 3/4 and 1/4.
CLASSES = [0, 0, 0, 1, 1, 1, 1, 0]
FOLDS = [Split(np.arange(4), np.arange(4, 8)), Split(np.arange(4, 8), np.arange(4))]


@pytest.mark.parametrize(
    ("metric", "values", "expected"),
    [
        ("mae", NUMBERS, [15]),
        ("rmse", NUMBERS, [79 / 8]),
        ("poisson_deviance", NUMBERS, [79 / 8]),
        ("rmsle", NUMBERS, [2 ** (23 / 8) - 1]),
        ("log_loss", [0, 0, 0, 1], [3 / 8, 5 / 8]),
        ("log_loss", [0, 0, 0, 2], [3 / 9, 1 / 9, 5 / 9]),  # the absent class has half a row
    ],
)
def test_prior_is_the_weighted_optimum(metric, values, expected):
    labels = make_labels(values, weights=WEIGHTS)
    np.testing.assert_allclose(fit_prior(labels, find_metric(metric)), expected)


def test_prior_optimizes_a_user_metric_instead_of_its_loss():
    relative_error = find_metric("sklearn.metrics:mean_absolute_percentage_error")
    assert fit_prior(make_labels([1.0, 10.0, 100.0]), relative_error).tolist() == [1]
    f1_score = find_metric("sklearn.metrics:f1_score")
    assert fit_prior(make_labels([0, 0, 0, 1]), f1_score).argmax() == 1


def test_each_fold_gets_the_prior_of_its_training_rows():
    prior = predict_prior(make_labels(CLASSES), FOLDS, find_metric("log_loss"))
    assert prior.row_indices.tolist() == list(range(8))
    assert prior.values[:, 1].tolist() == [0.75] * 4 + [0.25] * 4


@pytest.mark.parametrize("name", ["roc_auc", "average_precision", "sklearn.metrics:roc_auc_score"])
def test_prior_scores_chance_under_a_ranking_metric(name):
    labels = make_labels(CLASSES)
    metric = find_metric(name)
    assert metric.score(labels, predict_prior(labels, FOLDS, metric).values) == 0.5


@pytest.mark.integration
def test_leaderboard_has_the_prior_of_the_folds_in_the_oof_file(shop):
    train = shop.tables["train"]
    train["churned"] = train["churned"].map({0: "Stayed", 1: "Left"})
    train["part"] = train["customer_id"] % 3 * 10
    shop.spec["folds"] = {"kind": "given", "column": "part", "count": 3}
    shop.spec["features"] = {"customer": {"kind": "columns"}}
    shop.spec["models"] = {"prior": shop.spec["models"]["lightgbm"] | {"kind": "lightgbm"}}
    result = shop.train()

    oof = result.oof
    assert list(oof.columns[-2:]) == ["churned", "fold"]
    assert oof["churned"].tolist() == train["churned"].tolist()
    assert oof["fold"].tolist() == (train["customer_id"] % 3 + 1).tolist()
    has_left = oof["churned"] == "Left"
    prior = [has_left[oof["fold"] != fold].mean() for fold in oof["fold"]]
    leaderboard = pd.read_parquet(result.out / "leaderboard.parquet").set_index("name")
    assert leaderboard.loc["prior, baseline", "score"] == pytest.approx(log_loss(has_left, prior))
    assert leaderboard.loc[["prior", "prior, baseline"], "kind"].tolist() == ["model", "baseline"]
    assert leaderboard.index[0] == "blend"
    assert leaderboard["weight"].dropna().tolist() == [1]
    assert result.score == pytest.approx(log_loss(has_left, oof["proba_Left"]))
