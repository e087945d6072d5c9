"""Test that features keep values that float32 cannot distinguish."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from block_support import make_context_from_columns
from support import Workspace, make_context, save_and_reload_state, to_feature_frame

from foldloom.dataset.matrix import Matrix
from foldloom.dataset.precision import fit_precision, to_model_input
from foldloom.features.base import Block
from foldloom.features.execution import finalize_block_fit, transform_rows
from foldloom.features.relational import partitioned_matrix
from foldloom.tables import partitions

SECONDS = 1_709_208_000 + np.arange(40)
COLUMNS = {
    "dates as integers": np.array([20240103, 20240104, 20240105]),
    "epoch seconds": SECONDS,
    "epoch microseconds": SECONDS[0] * 10**6 + np.arange(40),
    "mostly a sentinel": np.append(np.zeros(100), SECONDS),
    "two distant clusters": np.append(SECONDS - 10**9, SECONDS),
    "with missing values": np.append(np.full(50, np.nan), -SECONDS),
    "latitudes": 40.7127753 + np.arange(40) * 1e-7,
    "cents of a million": 1_000_000 + np.arange(40) / 100,
}


class Identity(Block):
    def transform(self, rows, state):
        assert state == {}
        return Matrix.of({"x": rows.numbers("x")}, len(rows))


def fit_and_reload(block, rows, directory):
    state, features = finalize_block_fit(*block.fit_transform(rows))
    features.save(directory / "features.parquet")
    return save_and_reload_state(state, directory / "state"), Matrix.open(
        directory / "features.parquet"
    )


def get_model_values(features):
    return to_model_input(features).to_dense().dense


@pytest.mark.parametrize("values", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.parametrize(
    "block",
    [
        Block.build({"kind": "columns"}),
        Block.build({"kind": "auto"}),
        Identity(kind="custom:Identity"),
    ],
    ids=["columns", "auto", "custom"],
)
def test_values_are_exported_exactly_and_reach_models_in_order(block, values, tmp_path):
    rows = make_context_from_columns(x=values)
    state, features = fit_and_reload(block, rows, tmp_path)
    np.testing.assert_array_equal(to_feature_frame(features)["x"], values)
    model_values = get_model_values(features)[:, 0]
    assert model_values.dtype == np.float32
    np.testing.assert_array_equal(np.sign(np.diff(model_values)), np.sign(np.diff(values)))
    for index in (0, len(values) - 1):
        single_row = transform_rows(block, rows.take(np.array([index])), state)
        np.testing.assert_array_equal(get_model_values(single_row)[0, 0], model_values[index])


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "aggregate", "columns": "x", "stats": "max", "rows": []},
        {"kind": "pivot", "column": "code", "values": "x", "stats": "max", "rows": []},
        {
            "kind": "pivot",
            "column": "code",
            "values": "x",
            "stats": "max",
            "rows": [],
            "sparse": True,
        },
        {"kind": "pivot", "column": "code", "values": "x", "rows": [], "sparse": True},
        {"kind": "join", "columns": "x"},
    ],
    ids=["aggregate", "pivot", "sparse pivot", "sparse sum", "join"],
)
def test_related_tables_keep_their_precision_across_partitions(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "_MIN_PARTITION_COST", 7)
    monkeypatch.setattr(partitions, "_MAX_PARTITION_COST", 7)
    monkeypatch.setattr(partitioned_matrix, "_MAX_FLOAT64_CELLS", 0)
    events = pd.DataFrame({"id": range(40), "code": "a", "x": SECONDS})
    rows = make_context(pd.DataFrame({"id": range(41)}), {"events": (events, {"link": "id"})})
    block = Block.build(settings | {"table": "events"})
    state, features = fit_and_reload(block, rows, tmp_path)
    np.testing.assert_array_equal(to_feature_frame(features).iloc[:40, 0], SECONDS)
    model_values = get_model_values(features)
    assert len(np.unique(model_values)) == 41
    assert (np.diff(model_values[:40, 0]) > 0).all()
    np.testing.assert_array_equal(
        get_model_values(transform_rows(block, rows, state)), model_values
    )


def test_block_reads_float64_values_of_its_input(tmp_path):
    rows = make_context_from_columns(x=SECONDS)
    _, inputs = fit_and_reload(Block.build({"kind": "columns"}), rows, tmp_path)
    block = Block.build({"kind": "columns", "reads": "inputs", "columns": "x % 100"})
    features = block.fit_transform(replace(make_context_from_columns(z=SECONDS), inputs=inputs))[1]
    np.testing.assert_array_equal(features.dense[:, 0], np.arange(40))


def test_ordinary_columns_stay_float32():
    random = np.random.default_rng(0)
    days = 19_000.125 + random.integers(900, size=50_000) / 3
    columns = {
        "normal": random.normal(size=50_000),
        "prices": random.lognormal(5, 1, 50_000).round(2),
        "sums with rounding error": random.choice([0.1, 0.2, 0.3], (4, 50_000)).sum(axis=0),
        "saturating probabilities": 1 / (1 + np.exp(random.normal(0, 7, 50_000))),
        "hours with rounding error": days % 1 * 24,
    }
    _, features = finalize_block_fit({}, Matrix.of(columns, 50_000))
    assert not fit_precision(Matrix.of(columns, 50_000))
    assert features.nbytes == 4 * len(columns) * 50_000
    assert to_model_input(features).dense is features.dense


def test_a_state_saved_by_0_3_0_gives_float32_values():
    block = Block.build({"kind": "columns"})
    rows = make_context_from_columns(x=SECONDS)
    features = transform_rows(block, rows, block.fit(rows))
    np.testing.assert_array_equal(get_model_values(features)[:, 0], SECONDS.astype(np.float32))


@pytest.mark.integration
def test_model_distinguishes_consecutive_epoch_seconds(tmp_path):
    train = pd.DataFrame({"id": range(400), "x": np.tile(SECONDS, 10)})
    train["y"] = (train["x"] >= SECONDS[20]).astype(int)
    spec = {
        "name": "seconds",
        "train": "train.csv",
        "key": "id",
        "target": "y",
        "metric": "roc_auc",
    }
    spec |= {
        "features": {"columns": {}},
        "models": {"xgboost": {"rounds": 5}},
        "folds": {"count": 2},
    }
    result = Workspace(tmp_path, spec, {"train": train}).train("fast")
    assert result.score > 0.99
    assert result.model.predict(train.iloc[[18, 21]])["prediction"].tolist() == [0, 1]
