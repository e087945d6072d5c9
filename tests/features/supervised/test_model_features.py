"""Test the `model_features` block: cross-fitted predictions and leaf indices."""

from dataclasses import replace

import numpy as np
import pytest
from block_support import fit_and_transform_block, make_context_from_columns
from support import compute_features, make_labels, to_feature_frame

from foldloom.dataset.matrix import Matrix
from foldloom.dataset.splits.splitters import make_cross_fitting_splits
from foldloom.errors import Mistake
from foldloom.features.base import Block
from foldloom.models.base import Examples, Fitting, Model
from foldloom.tables.times import TimeArray, TimeKind

OVERFITTING_MODEL = {
    "rounds": 60,
    "learning_rate": 0.3,
    "min_data_in_leaf": 2,
    "feature_fraction": 1,
}


def test_predictions_are_out_of_fold():
    a, noise = np.random.default_rng(0).normal(size=(2, 100))
    labels = make_labels(a + noise)
    settings = {"kind": "linear", "penalty": 1000}
    frame = compute_features(
        make_context_from_columns(labels, a=a), kind="model_features", model=settings
    )
    model = Model.build(settings)
    examples = Examples(Matrix.of({"a": a}, 100), labels)
    for split in make_cross_fitting_splits(labels, 5, 0):
        restored = model.restore(model.fit(examples.take(split.train), Fitting("squared")))
        expected = model.predict(examples.features.take(split.validation), restored)
        np.testing.assert_allclose(frame.iloc[split.validation], expected, rtol=1e-5)


def test_a_model_reads_sparse_columns():
    level = np.arange(200) % 4
    rows = make_context_from_columns(make_labels((level == 2).astype(int)), c=level.astype(str))
    sparse = Block.build({"kind": "encode", "method": "one_hot", "sparse": True})
    rows = replace(rows, inputs=sparse.fit_transform(rows)[1])
    frame = compute_features(rows, kind="model_features", reads="sparse", model=OVERFITTING_MODEL)
    np.testing.assert_allclose(frame["label = 1 by lightgbm"], level == 2, atol=0.1)


def test_leaf_levels_are_consistent_between_training_and_new_rows():
    a = np.random.default_rng(0).integers(4, size=600)
    rows = make_context_from_columns(make_labels(a % 2), a=a)
    block = Block.build({"kind": "model_features", "output": "leaves", "model": {"rounds": 2}})
    state, trained = block.fit_transform(rows.take(np.arange(400)))
    new = block.transform(rows.take(np.arange(400, 600)).drop_labels(), state)
    label_of_leaf = dict(zip(to_feature_frame(trained)["leaf of tree 1"], a % 2, strict=False))
    assert to_feature_frame(new)["leaf of tree 1"].map(label_of_leaf).tolist() == list(a[400:] % 2)


def test_leaves_do_not_leak_training_labels():
    a, b, y = np.random.default_rng(0).normal(size=(3, 1000))
    settings = {
        "kind": "model_features",
        "output": "leaves",
        "model": OVERFITTING_MODEL | {"rounds": 1},
    }
    leaves = compute_features(make_context_from_columns(make_labels(y), a=a, b=b), **settings).iloc[
        :, 0
    ]
    means = leaves.map({leaf: y[leaves == leaf].mean() for leaf in set(leaves)})
    assert means.var() < 1.5 * leaves.nunique() / 1000  # the variance expected by chance


def test_leaves_keep_their_columns_when_no_tree_can_grow():
    rows = make_context_from_columns(make_labels(np.arange(40) % 2), a=1.0 * (np.arange(40) == 3))
    assert fit_and_transform_block(rows, rows, kind="model_features", output="leaves").shape == (
        40,
        20,
    )


def make_dated_context(a, day, label_values):
    labels = replace(make_labels(label_values), cutoff=day, available_at=day + 1)
    return make_context_from_columns(labels, a=a)


def test_predictions_use_only_labels_available_at_the_cutoff():
    a = np.random.default_rng(0).normal(size=120)
    day = np.arange(120) // 30.0
    settings = {"kind": "model_features", "model": {"max_rounds": 5}}
    before, after = (
        compute_features(make_dated_context(a, day, y), **settings)
        for y in (a, np.where(day >= 2, -a, a))
    )
    np.testing.assert_array_equal(before[day <= 2], after[day <= 2])
    assert before[day == 0].isna().all(axis=None)
    assert not np.allclose(before[day == 3], after[day == 3])


def test_leaves_reject_several_cutoffs():
    a = np.random.default_rng(0).normal(size=120)
    day = np.arange(120) // 30.0
    rows = make_dated_context(a, day, a)
    dated = replace(rows, main=replace(rows.main, cutoffs=TimeArray(day, TimeKind.NUMERIC)))
    with pytest.raises(Mistake, match="labels from after a row's cutoff"):
        compute_features(dated, kind="model_features", output="leaves")
