"""Jackknife confidence intervals."""

import numpy as np
import pytest
from scipy import stats
from support import make_labels

from foldloom.metrics.confidence_intervals import assign_jackknife_groups, compute_paired_difference
from foldloom.metrics.registry import find_metric


def test_a_mean_gets_the_paired_t_interval_of_its_jackknife_groups():
    random = np.random.default_rng(0)
    labels = make_labels(random.normal(size=400))
    before, after = random.normal(size=(2, 400, 1))
    jackknife_groups = assign_jackknife_groups(labels, None)
    change = compute_paired_difference(find_metric("mae"), labels, before, after, jackknife_groups)
    row_differences = np.abs(after[:, 0] - labels.values) - np.abs(before[:, 0] - labels.values)
    group_means = [row_differences[jackknife_groups == group].mean() for group in range(40)]
    assert change.value == pytest.approx(row_differences.mean())
    assert (change.low, change.high) == pytest.approx(
        tuple(stats.ttest_1samp(group_means, 0).confidence_interval())
    )


@pytest.mark.integration
def test_the_auc_interval_has_about_its_nominal_coverage():
    random = np.random.default_rng(1)
    metric = find_metric("roc_auc")
    covered = []
    for _ in range(30):
        labels = make_labels(random.integers(2, size=300))
        equally_good = labels.values[:, None] + random.normal(size=(2, 300, 2))
        change = compute_paired_difference(metric, labels, *equally_good, np.arange(300) % 15)
        covered.append(change.get_change_direction(metric) == 0)
    assert np.mean(covered) >= 0.85


def test_a_group_stays_in_one_jackknife_group():
    groups = np.arange(500) % 70
    jackknife_groups = assign_jackknife_groups(make_labels(np.arange(500) % 2), groups)
    assert len(set(zip(groups, jackknife_groups, strict=True))) == 70
