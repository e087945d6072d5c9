"""Test the numeric blocks against scikit-learn, pandas and worked examples."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from block_support import fit_and_transform_block, make_context_from_columns
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import power_transform, scale
from support import compute_features

NAN = np.nan


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    a = random.lognormal(size=200)
    return pd.DataFrame(
        {"a": a, "b": random.uniform(1, 2, 200), "c": a + random.random(200), "d": a * 3}
    )


def test_row_stats_skip_text_and_missing_values(data):
    data = data.mask(np.random.default_rng(1).random(data.shape) < 0.4)
    stats = ["min", "mean", "median", "max", "std", "sum"]
    frame = compute_features(
        make_context_from_columns(**data, text="x"),
        kind="row_stats",
        stats=[*stats, "sum_of_squares", "missing"],
    )
    expected = [data.agg(stat, axis=1) for stat in stats]
    expected += [(data**2).sum(axis=1), data.isna().sum(axis=1)]
    np.testing.assert_allclose(frame, np.transpose(expected), rtol=1e-6)
    assert frame.columns[0] == "min(a, ..., d)"


@pytest.mark.parametrize(
    ("method", "offset", "reference"),
    [
        ("log", 0, np.log),
        ("log1p", -1, np.log1p),
        ("sqrt", 0, np.sqrt),
        ("scale", -2, scale),
        ("box_cox", 0, lambda values: power_transform(values, "box-cox")),
        ("yeo_johnson", -2, power_transform),
    ],
)
def test_transform_matches_reference(data, method, offset, reference):
    frame = compute_features(
        make_context_from_columns(**(data + offset)), kind="transform", method=method
    )
    np.testing.assert_allclose(frame, reference(data + offset), atol=1e-5)


def test_transform_skips_columns_below_min_skew(data):
    rows = make_context_from_columns(a=data["a"], even=np.linspace(-1, 1, 200))
    frame = compute_features(rows, kind="transform", method="box_cox", min_skew=0.25)
    assert list(frame) == ["box_cox(a)", "even"]
    np.testing.assert_allclose(frame["even"], np.linspace(-1, 1, 200), rtol=1e-6)


@pytest.mark.parametrize("method", ["log", "log1p", "sqrt", "box_cox"])
def test_a_new_value_out_of_range_becomes_missing(data, method):
    frame = fit_and_transform_block(
        make_context_from_columns(a=data["a"]),
        make_context_from_columns(a=[-1.0, 2]),
        kind="transform",
        method=method,
    )
    assert frame.iloc[:, 0].isna().tolist() == [True, False]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "transform", "method": "box_cox"},
        {"kind": "transform", "method": "scale", "min_skew": 0},
        {"kind": "pca"},
        {"kind": "clusters", "k": 2},
        {"kind": "bins"},
    ],
)
def test_constant_and_empty_columns_are_accepted(settings):
    rows = make_context_from_columns(same=[2.0] * 5, empty=[NAN] * 5)
    assert compute_features(rows, columns=["same", "empty"], **settings).nunique().max() == 1


@pytest.mark.parametrize(("limit", "n_components"), [({}, 0.9), ({"components": 3}, 3)])
def test_pca_matches_scikit_learn(data, limit, n_components):
    frame = compute_features(make_context_from_columns(**data), kind="pca", **limit)
    np.testing.assert_allclose(frame, PCA(n_components).fit_transform(scale(data)), atol=1e-5)


def test_centroid_imputes_missing_values_with_the_mean():
    train = make_context_from_columns(a=[0, 2], b=[0, 4])
    new = make_context_from_columns(a=[4, NAN], b=[6, 0])
    np.testing.assert_allclose(
        fit_and_transform_block(train, new, kind="centroid", scale=False), [[5], [2]]
    )
    np.testing.assert_allclose(
        fit_and_transform_block(train, new, kind="centroid"), [[13**0.5], [1]]
    )


def test_clusters_recover_separated_groups():
    cluster = np.arange(90) % 3
    noise = np.random.default_rng(0).normal(0, 0.05, (2, 90))
    frame = compute_features(
        make_context_from_columns(a=cluster + noise[0], b=cluster % 2 + noise[1]),
        kind="clusters",
        k=3,
    )
    assert adjusted_rand_score(cluster, frame["cluster among 3 of a, b"]) == 1


@pytest.mark.parametrize(("method", "cut"), [("quantile", pd.qcut), ("width", pd.cut)])
def test_bins_match_pandas(data, method, cut):
    frame = compute_features(
        make_context_from_columns(a=data["a"]), kind="bins", method=method, count=4
    )
    assert frame.iloc[:, 0].str[0].astype(int).tolist() == list(cut(data["a"], 4, labels=False) + 1)


def test_outer_bins_are_unbounded():
    frame = fit_and_transform_block(
        make_context_from_columns(a=[0, 10]),
        make_context_from_columns(a=[-5, 5, 99, NAN]),
        kind="bins",
        count=2,
    )
    assert frame.iloc[:, 0].fillna("-").tolist() == [*["1: -inf to 5"] * 2, "2: 5 to inf", "-"]


def test_group_stats_return_statistics_and_differences():
    train = make_context_from_columns(g=["a", "a", "b", None], x=[1, 3, 10, 7])
    new = make_context_from_columns(g=["a", "z", None], x=[8, 1, 9])
    settings = {"kind": "group_stats", "by": "g", "columns": {"y": "2 * x"}}
    frame = fit_and_transform_block(train, new, **settings, stats=["mean", "std"])
    assert list(frame) == ["mean(y) by g", "y minus its mean by g", "std(y) by g"]
    np.testing.assert_allclose(frame, [[4, 12, 8**0.5], [NAN] * 3, [14, 4, NAN]], rtol=1e-6)


def test_group_stats_over_train_and_test_include_test_rows():
    train = make_context_from_columns(g=["a", "a", "b", None], x=[1, 3, 10, 7])
    new = make_context_from_columns(g=["a", "z", None], x=[8, 1, 9])
    settings = {"kind": "group_stats", "by": "g", "columns": {"y": "2 * x"}}
    pooled = fit_and_transform_block(
        replace(train, train_and_test_rows=[train, new]), new, **settings, over="train+test"
    )
    np.testing.assert_allclose(pooled, [[8, 8], [2, 0], [16, 2]])


def compute_interest_rate(**loans):
    settings = {name: name for name in loans}
    return compute_features(
        make_context_from_columns(**loans), kind="interest_rate", **settings
    ).iloc[:, 0]


def test_interest_rate_inverts_the_annuity_formula():
    rate = np.array([1e-5, 0.005, 0.02, 0.3, 4])
    term = np.array([12, 360, 24.5, 6, 1])
    annuity = 1000 * rate / (1 - (1 + rate) ** -term)
    np.testing.assert_allclose(
        compute_interest_rate(credit=1000, annuity=annuity, term=term), rate, 1e-6
    )


def test_the_interest_rate_is_missing_without_a_solution():
    rates = compute_interest_rate(
        credit=[120, 120, 0, 120, 120, 120],
        annuity=[10, 9, 10, NAN, 10, -20],
        term=[12, 12, 12, 12, 0, -12],
    )
    np.testing.assert_array_equal(rates, [0, NAN, NAN, NAN, NAN, NAN])
