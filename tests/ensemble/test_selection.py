"""The choice between calibrators, blends and single members is itself cross-fitted."""

from dataclasses import replace

import numpy as np
import pytest
from support import make_labels

from foldloom.dataset.splits.splitters import Split, make_cross_fitting_splits
from foldloom.ensemble.blend import build_candidate_blends
from foldloom.ensemble.combiner import select_combiner
from foldloom.ensemble.oof import OutOfFoldIndex
from foldloom.ensemble.selection import select_predictions
from foldloom.metrics.builtin import METRICS

RMSE = METRICS["rmse"]


def make_oof_index(values):
    labels = make_labels(values)
    return OutOfFoldIndex.from_folds(labels, make_cross_fitting_splits(labels, 5, seed=0))


@pytest.mark.integration
def test_the_best_of_many_useless_members_is_not_reported():
    reported, best = [], []
    for seed in range(12):
        random = np.random.default_rng(seed)
        oof_index = make_oof_index(random.integers(2, size=200))
        members = [np.column_stack([1 - p, p]) for p in random.uniform(0.4, 0.6, (8, 200))]
        metric = METRICS["average_precision"]
        selection = select_combiner(
            build_candidate_blends(list("abcdefgh"), [0] * 8, "binary"), members, oof_index, metric
        )
        equal_blend = metric.score(oof_index.labels, np.mean(members, axis=0))
        reported.append(metric.score(oof_index.labels, selection.predictions) - equal_blend)
        best.append(max(metric.score(oof_index.labels, member) for member in members) - equal_blend)
    assert np.mean(best) > 0.04
    assert np.mean(reported) < 0.005


def test_a_clearly_better_option_replaces_the_default_in_every_fold():
    random = np.random.default_rng(0)
    truth = random.normal(size=(400, 1))
    options = [truth + spread * random.normal(size=(400, 1)) for spread in (1, 0.5, 0.2, 1)]
    index, values = select_predictions(options, make_oof_index(truth[:, 0]), RMSE)
    assert index == 2
    np.testing.assert_array_equal(values, options[2])


def test_a_folds_labels_do_not_decide_its_own_option():
    random = np.random.default_rng(0)
    truth = random.normal(size=(400, 1))
    options = [truth + 1, truth + 0.5]
    fold = make_oof_index(truth[:, 0]).folds[0].validation
    truth[fold] += 1000  # the default is now better here, and the test over all folds fails
    options[1][fold] -= 1000
    index, values = select_predictions(options, make_oof_index(truth[:, 0]), RMSE)
    assert index == 0
    np.testing.assert_array_equal(values[fold], options[1][fold])


def test_the_first_forward_fold_takes_the_default():
    truth = np.random.default_rng(0).normal(size=(400, 1))
    folds = [Split(np.arange(start), np.arange(start, start + 100)) for start in (100, 200, 300)]
    options = [truth[100:] + 1, truth[100:]]
    oof_index = OutOfFoldIndex.from_folds(make_labels(truth[:, 0]), folds)
    index, values = select_predictions(options, oof_index, RMSE)
    assert oof_index.find_cross_fitted_rows().tolist() == [False] * 100 + [True] * 200
    assert index == 1
    np.testing.assert_array_equal(values, np.concatenate([options[0][:100], options[1][100:]]))


@pytest.mark.parametrize(("require_significance", "expected"), [(True, 0), (False, 1)])
def test_a_small_gain_counts_only_without_the_significance_test(require_significance, expected):
    random = np.random.default_rng(0)
    truth = random.normal(size=(2000, 1))
    options = [np.full_like(truth, truth.mean() + offset) for offset in (0.03, 0)]
    # Batches follow time, so they are not stratified by the label.
    labels = replace(
        make_labels(truth[:, 0]), cutoff=np.arange(2000.0), available_at=np.arange(2000.0) + 1
    )
    oof_index = OutOfFoldIndex.from_folds(labels, [Split(np.arange(0), np.arange(2000))])
    index, _ = select_predictions(
        options, oof_index, RMSE, require_significance=require_significance
    )
    assert index == expected
