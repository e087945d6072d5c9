"""The conformance suite for all block kinds. A new kind needs only an entry in `EXAMPLES`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import make_context, make_labels, save_and_reload_state

from foldloom.dataset.matrix import Matrix
from foldloom.dataset.splits.splitters import Split
from foldloom.errors import Mistake
from foldloom.features.base import Block
from foldloom.features.registry import BLOCKS
from foldloom.pipeline.steps.features import fit_block_on_split

EXAMPLES = [
    {"kind": "aggregate", "table": "events", "stats": ["mean", "std", "last", "mode", "distinct"]},
    {"kind": "auto", "table": "events"},
    {"kind": "columns"},
    {"kind": "history", "table": "events", "levels": ["kind", "code"], "bins": [10, 30]},
    {"kind": "screen", "reads": "inputs", "min_z": 0, "keep": 9},
    {"kind": "words", "columns": ["site", "colour"]},
    {"kind": "pairs", "reads": "inputs", "min_z": 0},
    {"kind": "encode", "method": "share", "interactions": 2},
    {"kind": "join", "table": "profile"},
    {"kind": "neighbour_labels", "group": "site", "order": "x", "scales": 3},
    {"kind": "pivot", "table": "events", "column": "kind", "values": "amount"},
    {"kind": "pivot", "table": "events", "column": "kind", "values": "amount", "sparse": True},
    {"kind": "ranked", "table": "events", "column": "kind", "by": "amount"},
    {"kind": "sequence", "group": "site", "order_table": "profile", "values": "x", "neighbours": 1},
    {"kind": "target", "columns": ["site", ["site", "colour"]]},
    {"kind": "target", "method": "leave_one_out"},
    {"kind": "target", "stats": ["min", "max", "std", "share_mean"]},
    {"kind": "target", "stats": ["woe", "std", "share_mean"], "method": "leave_one_out"},
    {"kind": "target", "stats": "woe", "interactions": 2},
    {"kind": "target", "stats": ["mean", "max"], "target": "log", "shift": 2},
    {"kind": "target", "target": "root"},
    {"kind": "encode", "method": "binary"},
    {"kind": "encode", "method": "lexical", "columns": "colour"},
    {"kind": "encode", "method": "one_hot", "top": 4, "min_rows": 2},
    {"kind": "encode", "method": "one_hot", "sparse": True, "interactions": 2},
    {"kind": "encode", "method": "category", "columns": [["site", "colour"]]},
    {"kind": "row_stats"},
    {"kind": "row_stats", "reads": "inputs", "stats": ["sum", "sum_of_squares", "missing"]},
    {"kind": "transform", "method": "scale"},
    {"kind": "transform", "method": "yeo_johnson"},
    {"kind": "transform", "method": "box_cox", "columns": ["y", "z"], "min_skew": 0.25},
    {"kind": "transform", "method": "log", "columns": ["y", "z"]},
    {"kind": "transform", "method": "log1p", "columns": ["y", "z"]},
    {"kind": "transform", "method": "sqrt", "columns": ["y", "z"]},
    {"kind": "pca"},
    {"kind": "pca", "reads": "inputs", "components": 2, "scale": False},
    {"kind": "centroid"},
    {"kind": "clusters", "k": [2, 5]},
    {"kind": "bins"},
    {"kind": "bins", "method": "width", "count": 4},
    {"kind": "group_stats", "by": ["site", ["site", "colour"]], "stats": ["median", "std"]},
    {"kind": "group_stats", "by": "site", "columns": "x * y", "over": "train+test"},
    {"kind": "interest_rate", "credit": "10 * z", "annuity": "y", "term": 12},
    {"kind": "auxiliary", "columns": ["x", "y"], "folds": 2, "model": {"rounds": 3}},
    {"kind": "model_features", "model": {"max_rounds": 3}},
    {"kind": "model_features", "reads": "inputs", "model": {"kind": "extra_trees", "trees": 2}},
    {"kind": "model_features", "output": "leaves", "model": {"rounds": 3}},
]
ROW_COUNT = 120
TASKS = ["multiclass", "binary", "regression"]


@pytest.fixture(params=EXAMPLES, ids=lambda settings: settings["kind"])
def block(request):
    return Block.build(request.param)


def get_supported_tasks(block):
    if block.kind == "target" and block.target != "none":
        return ["regression"]
    return TASKS[:2] if block.kind == "target" and "woe" in block.stats else TASKS


def generate_tables(block, task=None):
    task = task or get_supported_tasks(block)[0]
    random = np.random.default_rng(0)
    main = pd.DataFrame(
        {
            "id": np.arange(ROW_COUNT),
            "site": random.choice([f"site {n}" for n in range(6)], ROW_COUNT),
            "colour": random.choice(["red", "green", None], ROW_COUNT),
            "x": random.normal(size=ROW_COUNT),
            "y": np.where(random.random(ROW_COUNT) < 0.2, np.nan, random.lognormal(size=ROW_COUNT)),
            "z": random.uniform(1, 2, ROW_COUNT),
        }
    )
    events = pd.DataFrame(
        {
            "id": random.integers(10, ROW_COUNT, 500),
            "day": random.integers(100, size=500),
            "kind": random.choice(["a", "b", "c", None], 500),
            "code": random.choice(["A1", "A2", "B1"], 500),
            "amount": random.choice([0, 0.1, 2.5, -3, np.nan], 500),
        }
    )
    profile = pd.DataFrame(
        {"id": random.permutation(ROW_COUNT), "age": random.integers(90, size=ROW_COUNT)}
    )
    tables = {
        "events": (events, {"link": "id", "time": "day"}),
        "profile": (profile, {"link": "id"}),
    }
    label_values = (
        random.lognormal(size=ROW_COUNT)
        if task == "regression"
        else random.integers(2 if task == "binary" else 3, size=ROW_COUNT)
    )
    return main, tables, make_labels(label_values, task)


def make_block_context(block, main, tables, labels):
    cutoff = None if block.get_lookahead_error() else "80"
    rows = make_context(main, tables, cutoff=cutoff, labels=labels if block.uses_labels else None)
    if block.reads:
        rows = replace(rows, inputs=Matrix.of({name: main[name] for name in "xyz"}, len(main)))
    return (
        replace(rows, train_and_test_rows=[rows.drop_labels()])
        if block.requires_test_rows()
        else rows
    )


def to_dense_array(matrix):
    return matrix.to_dense().dense


def test_every_kind_has_an_example():
    assert {settings["kind"] for settings in EXAMPLES} == set(BLOCKS)


def test_settings_round_trip_through_json(block):
    assert Block.build(block.dump_settings()) == block


@pytest.mark.parametrize("task", TASKS)
def test_features_are_named_float32_columns_that_round_trip(block, task, tmp_path):
    rows = make_block_context(block, *generate_tables(block, task))
    if task not in get_supported_tasks(block):
        with pytest.raises(Mistake, match="numeric target"):
            block.fit_transform(rows)
        return
    state, features = block.fit_transform(rows)
    assert len(features) == ROW_COUNT
    assert features.dense.dtype == np.float32
    assert len(set(features.names)) == len(features.names) > 0
    assert block.transform(rows.drop_labels(), state).names == features.names
    assert np.nanstd(to_dense_array(features)) > 0
    features.save(tmp_path / "features.parquet")
    reloaded = Matrix.open(tmp_path / "features.parquet")
    assert (reloaded.columns, reloaded.sparse_columns) == (
        features.columns,
        features.sparse_columns,
    )
    np.testing.assert_array_equal(to_dense_array(reloaded), to_dense_array(features))


def test_fit_is_deterministic(block, tmp_path):
    written = []
    for attempt in ("first", "second"):
        state, features = block.fit_transform(make_block_context(block, *generate_tables(block)))
        save_and_reload_state(state, tmp_path / attempt)
        features.save(tmp_path / attempt / "features.parquet")
        written.append({path.name: path.read_bytes() for path in (tmp_path / attempt).iterdir()})
    assert written[0] == written[1]


def test_reloaded_state_gives_equal_features(block, tmp_path):
    rows = make_block_context(block, *generate_tables(block))
    state = block.fit(rows)
    expected = block.transform(rows.drop_labels(), state)
    np.testing.assert_array_equal(
        to_dense_array(block.transform(rows.drop_labels(), save_and_reload_state(state, tmp_path))),
        to_dense_array(expected),
    )


def test_transform_is_independent_of_batch_and_row_order(block):
    rows = make_block_context(block, *generate_tables(block))
    state = block.fit(rows.take(np.arange(90)))
    batch_values = to_dense_array(block.transform(rows.drop_labels(), state))
    for indices in ([3], [100], np.random.default_rng(1).permutation(ROW_COUNT)):
        subset = block.transform(rows.drop_labels().take(np.array(indices)), state)
        np.testing.assert_array_equal(to_dense_array(subset), batch_values[indices])


def test_transform_accepts_unseen_categories_and_empty_columns(block):
    rows = make_block_context(block, *generate_tables(block))
    state = block.fit(rows)
    main, tables, labels = generate_tables(block)
    unseen_rows = make_block_context(
        block, main.assign(site="new", id=main["id"] + 1000, y=np.nan, z=np.inf), tables, labels
    )
    features = block.transform(unseen_rows.drop_labels(), state)
    assert features.names == block.transform(rows.drop_labels(), state).names
    assert not np.isinf(to_dense_array(features)).any()


def test_validation_labels_do_not_change_features(block):
    main, tables, labels = generate_tables(block)
    split = Split(np.arange(80), np.arange(80, ROW_COUNT))
    flipped = replace(
        labels, values=np.concatenate([labels.values[:80], (labels.values[80:] + 1) % 3])
    )
    results = [
        fit_block_on_split(block, make_block_context(block, main, tables, label_variant), split)[1]
        for label_variant in (labels, flipped)
    ]
    np.testing.assert_array_equal(*map(to_dense_array, results))


def test_training_row_label_does_not_leak_into_its_features(block):
    main, tables, labels = generate_tables(block)
    flipped = replace(
        labels, values=np.where(np.arange(ROW_COUNT) == 7, (labels.values + 1) % 3, labels.values)
    )
    results = [
        block.fit_transform(make_block_context(block, main, tables, label_variant))[1]
        for label_variant in (labels, flipped)
    ]
    np.testing.assert_allclose(*(to_dense_array(result)[7] for result in results), rtol=1e-6)
