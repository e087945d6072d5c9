"""Test target encoding against worked examples and pandas."""

import numpy as np
import pandas as pd
import pytest
from block_support import assert_column_close, fit_and_transform_block, make_context_from_columns
from support import compute_features, make_context, make_labels, to_feature_frame

from foldloom.features.base import Block

NAN = np.nan


@pytest.mark.parametrize(
    ("scale", "function"),
    [
        ({"target": "log", "shift": 200}, lambda y: np.log(y + 200)),
        ({"target": "root"}, lambda y: y**0.25),
    ],
)
def test_statistics_of_transformed_target_match_pandas(scale, function):
    random = np.random.default_rng(0)
    level = random.choice(list("abc"), 60)
    y = random.lognormal(7, 1, 60)
    train = make_context_from_columns(make_labels(y), c=level)
    stats = ["mean", "min", "max", "std", "share_mean"]
    frame = fit_and_transform_block(
        train, train, kind="target", stats=stats, smoothing=1e-9, **scale
    )
    by_level = pd.Series(function(y)).groupby(level)
    expected = [by_level.transform(stat) for stat in stats[:3]]
    expected += [by_level.transform("std", ddof=0), by_level.transform("sum") / 60]
    np.testing.assert_allclose(frame, np.transpose(expected), rtol=1e-6)


def test_unseen_level_gets_the_prior_and_no_extremes():
    train = make_context_from_columns(make_labels([1.0, 3, 5, 7]), c=list("aabb"))
    frame = fit_and_transform_block(
        train,
        make_context_from_columns(c=["z"]),
        kind="target",
        stats=["mean", "std", "min", "share_mean"],
    )
    np.testing.assert_allclose(frame, [[4, np.sqrt(5), NAN, 0]], rtol=1e-6)


def test_weight_of_evidence_is_the_log_ratio_of_class_shares():
    train = make_context_from_columns(make_labels([1, 1, 0, 1, 0, 0, 0, 0]), c=list("aaabbbbb"))
    frame = fit_and_transform_block(
        train, make_context_from_columns(c=list("abz")), kind="target", stats="woe", smoothing=1e-9
    )
    expected = np.log([(2 / 3) / (1 / 5), (1 / 3) / (4 / 5), 1])
    np.testing.assert_allclose(frame["woe label = 1 by c"], expected, atol=1e-6)


def test_sample_weight_equals_row_repetition():
    settings = {"kind": "target", "stats": ["mean", "std", "share_mean"], "smoothing": 2}
    weighted = make_context_from_columns(
        make_labels([1.0, 4, 9], weights=np.array([2.0, 1, 1])), c=list("aab")
    )
    repeated = make_context_from_columns(make_labels([1.0, 1, 4, 9]), c=list("aaab"))
    new = make_context_from_columns(c=list("ab"))
    np.testing.assert_allclose(
        *(fit_and_transform_block(train, new, **settings) for train in (weighted, repeated))
    )


def test_optimized_cross_fit_equals_the_base_implementation(monkeypatch):
    random = np.random.default_rng(0)
    train = make_context_from_columns(
        make_labels(random.normal(size=80)), c=random.choice([*"abcdefghijkl", None], 80)
    )
    settings = {"kind": "target", "stats": ["mean", "min", "max", "std", "share_mean"]}
    optimized = compute_features(train, **settings)
    monkeypatch.setattr(type(Block.build(settings)), "cross_fit", Block.cross_fit)
    pd.testing.assert_frame_equal(optimized, compute_features(train, **settings))


def test_leave_one_out_smooths_toward_the_other_rows():
    main = pd.DataFrame({"id": range(5), "site": list("aaabb")})
    rows = make_context(main, labels=make_labels([1, 1, 0, 0, 0]))
    frame = compute_features(rows, kind="target", method="leave_one_out", smoothing=3)
    assert_column_close(
        frame,
        "mean label = 1 by site",
        [(1 + 3 / 4) / 5, (1 + 3 / 4) / 5, (2 + 1.5) / 5, 1.5 / 4, 1.5 / 4],
    )


def test_target_encoding_of_new_rows_uses_weights_and_the_prior():
    main = pd.DataFrame({"id": range(3), "site": list("aab")})
    rows = make_context(main, labels=make_labels([10.0, 20, 40], weights=np.array([1.0, 2, 1])))
    block = Block.build({"kind": "target", "smoothing": 2})
    new = make_context(pd.DataFrame({"id": [7, 8], "site": ["a", "unseen"]}))
    assert_column_close(
        to_feature_frame(block.transform(new, block.fit(rows))),
        "mean label by site",
        [(50 + 2 * 22.5) / 5, 22.5],
    )


def test_cross_fitted_encoding_of_ids_does_not_leak_labels():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=4000)
    main = pd.DataFrame({"id": range(4000), "site": random.integers(2000, size=4000).astype(str)})
    encoded = compute_features(
        make_context(main, labels=make_labels(labels)), kind="target", smoothing=1
    ).iloc[:, 0]
    assert abs(np.corrcoef(encoded, labels)[0, 1]) < 0.06
