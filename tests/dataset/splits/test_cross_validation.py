"""Checks stratified, group and forward folds."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support import make_labels

from foldloom.dataset.splits.cross_validation import plan_splits
from foldloom.errors import DataError
from foldloom.spec.schema import Folds


def make_folds(labels, groups=None, **settings):
    splits = plan_splits(Folds(**settings), labels, groups, seed=0)
    for split in splits.values():
        assert not set(split.train) & set(split.validation)
    return [split for name, split in splits.items() if name.startswith("fold")]


def test_stratified_folds_balance_classes_despite_a_rare_class():
    labels = make_labels(np.repeat([0, 1, 2], [50, 20, 2]))
    folds = make_folds(labels, count=5)
    assert sorted(np.concatenate([fold.validation for fold in folds])) == list(range(72))
    assert {tuple(np.bincount(labels.values[fold.validation])[:2]) for fold in folds} == {(10, 4)}


def test_numeric_labels_are_stratified_by_quantile():
    labels = make_labels(np.random.default_rng(0).permutation(1000) * 1.0)
    means = [labels.values[fold.validation].mean() for fold in make_folds(labels, count=5)]
    assert np.ptp(means) < 5


def test_group_folds_do_not_split_groups():
    random = np.random.default_rng(0)
    groups = random.integers(30, size=300)
    folds = make_folds(make_labels(random.integers(2, size=300)), groups, count=4, column="g")
    assert all(not set(groups[fold.train]) & set(groups[fold.validation]) for fold in folds)
    assert all(60 < len(fold.validation) < 90 for fold in folds)


@pytest.mark.parametrize("distinct_cutoffs", [3, 40])
def test_forward_folds_train_only_on_available_labels(distinct_cutoffs):
    random = np.random.default_rng(0)
    cutoff = random.integers(distinct_cutoffs, size=400) * 1.0
    labels = replace(
        make_labels(random.integers(2, size=400)), cutoff=cutoff, available_at=cutoff + 2
    )
    folds = make_folds(labels, count=4)
    assert len(folds) == 4
    for fold in folds:
        assert set(fold.train) == set(np.flatnonzero(cutoff + 2 <= cutoff[fold.validation].min()))
    assert set(np.flatnonzero(cutoff == cutoff.max())) <= {
        row for fold in folds for row in fold.validation
    }


def test_horizon_longer_than_the_data_is_rejected():
    cutoff = np.arange(20.0)
    with pytest.raises(DataError, match="no label is available"):
        make_folds(
            replace(make_labels(np.arange(20) % 2), cutoff=cutoff, available_at=cutoff + 50),
            count=2,
        )


@pytest.mark.integration
def test_seed_selected_by_seeds_tried_reproduces_the_folds(shop):
    shop.spec["folds"] |= {"seeds_tried": 6}
    shop.train()
    artifact = shop.last_step_results["folds"].artifact
    selected_seed = int(re.search(r"seed (\d+)", artifact.info["summary"])[1])
    shop.spec["folds"] = {"count": 3, "seed": selected_seed}
    shop.train()
    assert selected_seed > 0
    assert shop.last_step_results["folds"].artifact.files == artifact.files
