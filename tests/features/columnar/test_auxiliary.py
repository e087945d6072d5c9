"""Test model-based imputation by the `auxiliary` block."""

import numpy as np
from block_support import make_context_from_columns
from support import compute_features

from foldloom.features.base import Block

OVERFITTING_MODEL = {
    "rounds": 60,
    "learning_rate": 0.3,
    "min_data_in_leaf": 2,
    "feature_fraction": 1,
}


def test_auxiliary_error_is_equal_on_training_new_and_imputed_rows():
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, 2000))
    score = 3 * a + noise
    is_missing = random.random(2000) < 0.3
    rows = make_context_from_columns(a=a, b=b, score=np.where(is_missing, np.nan, score))
    block = Block.build({"kind": "auxiliary", "columns": "score", "model": OVERFITTING_MODEL})
    state, trained = block.fit_transform(rows.take(np.arange(1000)))
    new = block.transform(rows.take(np.arange(1000, 2000)), state)
    assert new.names == ["predicted score", "score minus predicted", "filled score"]
    predicted, difference, filled = np.vstack([trained.dense, new.dense]).T
    np.testing.assert_allclose(filled, np.where(is_missing, predicted, score), rtol=1e-6)
    np.testing.assert_allclose(
        difference, np.where(is_missing, np.nan, score - predicted), atol=1e-5
    )
    error = score - predicted
    is_training = np.arange(2000) < 1000
    error_stds = [
        error[mask].std()
        for mask in (is_training & ~is_missing, is_training & is_missing, ~is_training)
    ]
    assert 1 < min(error_stds) <= max(error_stds) < 1.15 * min(error_stds) < 1.6


def test_auxiliary_inputs_omit_source_and_excluded_columns():
    a, b = np.random.default_rng(0).normal(size=(2, 300))
    settings = {"kind": "auxiliary", "columns": {"y": "2 * a"}, "model": {"rounds": 20}}
    rows = make_context_from_columns(a=a, b=b, copy=a)
    assert np.corrcoef(compute_features(rows, **settings)["predicted y"], a)[0, 1] > 0.9
    without_copy = compute_features(rows, **settings, exclude="copy")
    assert np.corrcoef(without_copy["predicted y"], a)[0, 1] < 0.2
