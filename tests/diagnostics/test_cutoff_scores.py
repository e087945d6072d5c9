"""Test the scores by cutoff against worked examples."""

from dataclasses import astuple

import numpy as np
from support import make_labels

from foldloom.diagnostics.cutoff_scores import build_cutoff_chart, compute_cutoff_scores
from foldloom.metrics.registry import find_metric
from foldloom.tables.times import TimeArray, TimeKind


def compute_scores(cutoffs, labels, predictions, prior, metric):
    times = TimeArray(np.array(cutoffs, float), TimeKind.NUMERIC)
    return compute_cutoff_scores(times, labels, predictions, prior, find_metric(metric))


def test_each_cutoff_has_its_weighted_figures():
    labels = make_labels([8.0, 1.0, 4.0, 5.0], weights=np.array([1.0, 3.0, 1.0, 1.0]))
    predictions = np.array([[7.0], [1.0], [7.0], [1.0]])
    scores = compute_scores([20, 10, 20, 10], labels, predictions, np.zeros((4, 1)), "mae")
    assert [astuple(entry) for entry in scores] == [
        ("10", "10", 2, 2, 1, 2),
        ("20", "20", 2, 6, 2, 6),
    ]
    chart = build_cutoff_chart(scores, "mae")
    assert [label for _, label in chart.x.ticks] == ["10", "20"]
    assert chart.series[""][1].tolist() == [1, 2]
    assert chart.reference_line[1].tolist() == [2, 6]


def test_cutoff_with_one_class_has_no_auc():
    labels = make_labels([0, 1, 0, 0])
    prior = np.full((4, 2), 0.5)
    scores = compute_scores([1, 1, 2, 2], labels, labels.as_columns(), prior, "roc_auc")
    assert [astuple(entry)[3:] for entry in scores] == [(0.5, 1, 0.5), (0, None, None)]
    assert build_cutoff_chart(scores, "roc_auc") is None


def test_many_cutoffs_are_grouped_into_periods():
    values = np.zeros((240, 1))
    scores = compute_scores(range(240), make_labels(values[:, 0]), values, values, "mae")
    assert [astuple(entry)[:3] for entry in scores] == [
        (str(start), str(start + 9), 10) for start in range(0, 240, 10)
    ]
