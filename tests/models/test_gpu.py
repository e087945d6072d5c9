"""Training on a real GPU, against the same model on the CPU. Skipped where there is none."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import make_labels, predict_from_state, resolve_iteration_count

from foldloom.dataset.matrix import Column, Matrix
from foldloom.metrics.losses import compute_loss_and_gradient
from foldloom.models.base import Examples, Fitting, Model
from foldloom.models.device import get_gpu_unavailable_reason

pytestmark = pytest.mark.integration

NETWORK = {"seeds": 2, "layers": [32], "max_epochs": 10, "learning_rate": 0.02}
# A GPU draws other samples than the CPU, and the draw alone moves this small model's loss by 10%.
NO_SAMPLING = {"subsample": 1, "colsample_bytree": 1}
BOOSTER = {"kind": "xgboost", "learning_rate": 0.2, "max_rounds": 60, "max_depth": 3} | NO_SAMPLING
ROW_COUNT = 2000
LOSSES = [
    ("binary", "log"),
    ("multiclass", "log"),
    ("regression", "squared"),
    ("regression", "absolute"),
    ("regression", "tweedie 1.5"),
]


def make_gpu_param(settings):
    """Return `settings` as a test parameter that is skipped without a usable GPU."""
    reason = get_gpu_unavailable_reason(Model.build(settings).libraries[0])
    skip = pytest.mark.skipif(reason is not None, reason=str(reason))
    return pytest.param(settings, marks=skip, id=settings["kind"])


def make_examples(task, seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=ROW_COUNT)
    level = generator.integers(12, size=ROW_COUNT)
    features = {
        Column("x"): np.where(generator.random(ROW_COUNT) < 0.1, np.nan, x),
        Column("level", list("abcdefghijkl")): level,
    }
    signal = x + 2 * (level % 2) + generator.normal(0, 0.5, ROW_COUNT)
    values = (
        np.exp(signal / 3)
        if task == "regression"
        else np.digitize(signal, [1] if task == "binary" else [0, 2])
    )
    return Examples(Matrix.of(features, ROW_COUNT), make_labels(values, task))


def compute_test_loss(device, settings, loss, train, validation_set, test_set):
    model = Model.build(settings | {"device": device})
    state = model.fit(train, resolve_iteration_count(model, train, validation_set, Fitting(loss)))
    return compute_loss_and_gradient(
        loss, test_set.labels, predict_from_state(model, state, test_set)
    )[0]


@pytest.mark.parametrize(("task", "loss"), LOSSES)
@pytest.mark.parametrize(
    "settings",
    [
        make_gpu_param(NETWORK | {"kind": "mlp"}),
        make_gpu_param(NETWORK | {"kind": "tabm"}),
        make_gpu_param(NETWORK | {"kind": "tabm", "numeric_embedding": "periodic"}),
        make_gpu_param(BOOSTER),
        make_gpu_param(BOOSTER | {"categories": "native"}),
    ],
)
def test_gpu_loss_matches_cpu_loss(settings, task, loss):
    datasets = [make_examples(task, seed) for seed in range(3)]
    gpu_loss, cpu_loss = (
        compute_test_loss(device, settings, loss, *datasets) for device in ("cuda", "cpu")
    )
    constant = np.tile(datasets[0].labels.compute_weighted_mean(), (len(datasets[2].labels), 1))
    gain = compute_loss_and_gradient(loss, datasets[2].labels, constant)[0] - cpu_loss
    assert abs(gpu_loss - cpu_loss) < 0.05 * gain


@pytest.mark.parametrize("settings", [make_gpu_param(BOOSTER)])
def test_on_a_gpu_an_absent_sparse_entry_differs_from_a_zero(settings):
    def add_stored_zeros(dataset):
        rows = np.flatnonzero(dataset.labels.values)
        zeros = sparse.csr_matrix((np.zeros(len(rows), "f4"), (rows, 0 * rows)), (ROW_COUNT, 1))
        features = replace(dataset.features, sparse=zeros, sparse_columns=[Column("days")])
        return replace(dataset, features=features)

    datasets = [add_stored_zeros(make_examples("binary", seed)) for seed in range(3)]
    assert compute_test_loss("cuda", settings, "log", *datasets) < 0.05


@pytest.mark.parametrize(
    "settings", [make_gpu_param(NETWORK | {"kind": "tabm"}), make_gpu_param(BOOSTER)]
)
def test_gpu_trained_model_predicts_the_same_on_a_cpu(settings, shop):
    shop.spec["models"] = {"model": settings}
    shop.write()
    trained = shop.run_cli_command("run", "spec.yaml", "--out", "out")
    assert trained.returncode == 0, trained.stderr
    assert '"device": "cuda"' in (shop.run_output_directory / "model" / "model.json").read_text()
    predict_arguments = ("predict", "out/model", "--rows", "test.csv", "--out", "scored.parquet")
    scored = shop.run_cli_command(*predict_arguments, CUDA_VISIBLE_DEVICES="")
    assert scored.returncode == 0, scored.stderr
    pd.testing.assert_frame_equal(
        pd.read_parquet(shop.workspace_directory / "scored.parquet"),
        pd.read_parquet(shop.run_output_directory / "predictions.parquet"),
    )
