"""Test point-in-time statistics over the main table's rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from block_support import fit_and_transform_block, make_context_from_columns
from support import compute_features, make_context, make_labels

from foldloom.features.as_of import select_checkpoints

NAN = np.nan
STATS = ["mean", "median", "min", "max", "std", "sum", "count"]


def draw_frame(seed, row_count, sites="abc"):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": np.arange(row_count),
            "at": random.integers(12, size=row_count),
            "site": random.choice(list(sites), row_count),
            "x": np.where(random.random(row_count) < 0.3, NAN, random.normal(size=row_count)),
        }
    )


def build_rows(shifts=None, **columns):
    rows = make_context(pd.DataFrame(columns).rename_axis("id").reset_index(), cutoff="at")
    if shifts is None:
        return rows
    return replace(rows, main=replace(rows.main, shifts=np.array(shifts)))


def draw_rows_with_reference():
    """Return train and new rows; and per new row, the earlier rows and their `x` at its site."""
    train = draw_frame(0, 80)
    new = draw_frame(1, 40, "abcd")
    rows = [make_context(frame, cutoff="at") for frame in (train, new)]
    earlier = [train[train["at"] < row.at] for row in new.itertuples()]
    peers = [
        part["x"][part["site"] == site] for part, site in zip(earlier, new["site"], strict=True)
    ]
    return rows, earlier, peers


def test_group_statistics_match_reference():
    rows, _, peers = draw_rows_with_reference()
    actual = fit_and_transform_block(*rows, kind="group_stats", by="site", stats=STATS)
    for stat in STATS:
        expected = [values.dropna().agg(stat) for values in peers]
        np.testing.assert_allclose(actual[f"{stat}(x) by site"], expected, rtol=1e-6)


def test_count_and_share_encodings_match_reference():
    rows, earlier, peers = draw_rows_with_reference()
    counts = np.array([len(values) for values in peers])
    np.testing.assert_array_equal(
        fit_and_transform_block(*rows, kind="encode", method="count").iloc[:, 0], counts
    )
    np.testing.assert_allclose(
        fit_and_transform_block(*rows, kind="encode", method="share").iloc[:, 0],
        counts / np.array([len(part) or NAN for part in earlier]),
        rtol=1e-6,
    )


def test_target_encoding_matches_a_naive_reference_without_a_spec_cutoff():
    frame = draw_frame(2, 60).assign(y=np.random.default_rng(0).normal(size=60))
    times = frame["at"].to_numpy(float)
    labels = replace(make_labels(frame["y"]), cutoff=times, available_at=times + 2)
    expected = []
    for row in frame.itertuples():
        available = frame[frame["at"] + 2 <= row.at]
        site_labels = available["y"][available["site"] == row.site]
        expected.append((site_labels.sum() + 3 * available["y"].mean()) / (len(site_labels) + 3))
    for method in ("cross_fit", "leave_one_out"):
        rows = make_context_from_columns(labels, site=frame["site"])
        actual = compute_features(rows, kind="target", smoothing=3, method=method)
        np.testing.assert_allclose(actual.iloc[:, 0], expected, rtol=1e-5)


def test_rows_that_share_one_cutoff_are_a_snapshot():
    train = build_rows(at=[5, 5, 5], site=list("aab"), x=[1, 3, 7])
    settings = {"kind": "group_stats", "by": "site", "difference": False}
    assert compute_features(train, **settings).iloc[:, 0].tolist() == [2, 2, 7]
    new = build_rows(at=[4, 5, 6], site=list("aaa"), x=[9, 9, 9])
    np.testing.assert_array_equal(
        fit_and_transform_block(train, new, **settings).iloc[:, 0], [NAN, 2, 2]
    )


def test_snapshot_drops_test_rows_with_a_later_cutoff():
    train = build_rows(at=[5, 5, 5], site=list("aab"), x=[1, 3, 7])
    settings = {"kind": "group_stats", "by": "site", "difference": False}
    pooled = replace(
        train, train_and_test_rows=[train, build_rows(at=[5, 6], site=list("aa"), x=[8, 99])]
    )
    assert compute_features(pooled, **settings, over="train+test").iloc[:, 0].tolist() == [4, 4, 7]
    assert "leaves out 1 test rows" in pooled.notes[0]


@pytest.mark.parametrize(
    ("cutoffs", "counts", "positions"),
    [([5, 5, 2, 2], [2, 2, NAN, NAN], [1, 1, 1, 1]), ([3, 9, 0, 6], [0, 1, 0, 1], [1, 2, 1, 2])],
)
def test_shifted_rows_are_excluded_from_counts_and_positions(cutoffs, counts, positions):
    rows = build_rows(shifts=[0, 0, 1, 1], at=cutoffs, site=list("aaaa"))
    np.testing.assert_array_equal(
        compute_features(rows, kind="encode", method="count").iloc[:, 0], counts
    )
    sequence = compute_features(rows, kind="sequence", group="site", look_ahead=False)
    assert sequence["position in site"].tolist() == positions


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "target"},
        {"kind": "neighbour_labels", "group": "site", "look_ahead": False, "scales": 2},
        {"kind": "model_features", "model": {"rounds": 2, "min_data_in_leaf": 3}},
        {"kind": "auxiliary", "columns": "x", "model": {"rounds": 2}},
    ],
    ids=lambda settings: settings["kind"],
)
def test_shifted_rows_do_not_change_features_of_original_rows(settings):
    frame = draw_frame(0, 120).drop(columns="id")
    rows = build_rows(shifts=np.arange(120) // 80, **frame)
    labels = make_labels(np.random.default_rng(0).normal(size=120))
    cutoffs = rows.cutoffs.values
    rows = replace(rows, labels=replace(labels, cutoff=cutoffs, available_at=cutoffs + 1))
    expected = compute_features(rows.take(np.arange(80)), **settings)
    assert expected.iloc[:, 0].notna().any()
    pd.testing.assert_frame_equal(compute_features(rows, **settings).head(80), expected)


def test_checkpoints_grow_geometrically_and_ignore_later_rows():
    assert select_checkpoints(np.arange(1.0, 200), 2).tolist() == [20, 40, 80, 160]
    assert select_checkpoints(np.arange(1.0, 100), 2).tolist() == [20, 40, 80]
    assert select_checkpoints(np.repeat([1.0, 2, 3, 4], 30), 2).tolist() == [1, 2, 4]


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "target"},
        {"kind": "target", "method": "leave_one_out"},
        {"kind": "model_features", "model": {"rounds": 3}},
        {"kind": "model_features", "output": "leaves", "model": {"rounds": 3}},
        {"kind": "neighbour_labels", "group": "site", "order": "x", "scales": 2},
    ],
    ids=lambda settings: "-".join(value for value in settings.values() if isinstance(value, str)),
)
def test_labels_do_not_leak_within_an_entity(settings):
    random = np.random.default_rng(0)
    entities = np.arange(200) // 5
    columns = {"site": random.choice(list("ab"), 200), "x": np.arange(200.0)}
    values = random.normal(size=200)
    before, after = (
        compute_features(
            make_context_from_columns(replace(make_labels(y), entity=entities), **columns),
            **settings,
        )
        for y in (values, np.where(entities == 7, 50.0, values))
    )
    pd.testing.assert_frame_equal(after[entities == 7], before[entities == 7])
    assert not after.equals(before)


def test_neighbour_label_is_masked_when_availability_order_is_reversed():
    rows = build_rows(at=[1, 2, 10], site=list("aaa"))
    labels = replace(
        make_labels([1.0, 2.0, 3.0]),
        cutoff=rows.cutoffs.values,
        available_at=np.array([11.0, 9, 20]),
    )
    actual = compute_features(
        replace(rows, labels=labels), kind="neighbour_labels", group="site", look_ahead=False
    )
    assert actual["label 1 before in site"].isna().all()
