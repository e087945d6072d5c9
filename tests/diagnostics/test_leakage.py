"""Test the single-feature data leakage scores."""

import numpy as np
import pytest
from support import make_labels

from foldloom import Column, Matrix
from foldloom.diagnostics.leakage import (
    LEAKAGE_THRESHOLDS,
    compute_leakage_scores,
    sample_leakage_rows,
)


@pytest.fixture(params=["rare class", "three classes", "regression"])
def scores_and_threshold(request):
    """Return the score of each synthetic feature by name, and the task's threshold."""
    generator = np.random.default_rng(0)
    latent = generator.random(20_000)
    if request.param == "regression":
        labels = make_labels(latent)
        non_monotonic = np.floor(latent * 30) * 7 % 30
    else:
        classes = latent < 0.005 if request.param == "rare class" else latent * 3
        labels = make_labels(classes.astype(int))
        non_monotonic = np.sin(9 * labels.values) * -1e6
    features = Matrix.of(
        {
            Column("threshold"): latent,
            Column("non-monotonic"): non_monotonic,
            Column("strong"): labels.values + generator.normal(0, 0.4, len(latent)),
            Column("noise"): generator.random(len(latent)),
            Column("constant"): np.full(len(latent), np.nan),
        },
        len(latent),
    )
    rows = sample_leakage_rows(labels)
    scores = compute_leakage_scores(features.take(rows), labels.take(rows))
    return dict(zip(features.names, scores, strict=True)), LEAKAGE_THRESHOLDS[labels.target.task]


def test_only_features_that_determine_the_label_reach_the_threshold(scores_and_threshold):
    scores, threshold = scores_and_threshold
    assert [name for name, score in scores.items() if score >= threshold] == [
        "threshold",
        "non-monotonic",
    ]


def test_uninformative_features_score_near_zero(scores_and_threshold):
    scores, _ = scores_and_threshold
    assert abs(scores["noise"]) < 0.2
    assert abs(scores["constant"]) < 0.2
