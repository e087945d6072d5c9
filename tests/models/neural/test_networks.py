"""Training and prediction of `mlp` and `tabm`."""

from dataclasses import replace

import numpy as np
import pytest
from support import make_labels

from foldloom.dataset.matrix import Column, Matrix
from foldloom.models.base import Examples, Fitting, Model
from foldloom.models.preprocessing.numeric_encoder import NumericEncoder

pytestmark = pytest.mark.integration  # importing torch takes seconds

SMALL_SETTINGS = {"seeds": 3, "layers": [32, 16], "epochs": 12, "learning_rate": 0.02, "dropout": 0}
NETWORKS = [
    {"kind": "mlp", "batch_norm": False},
    {"kind": "mlp", "batch_norm": True},
    *({"kind": "tabm", "numeric_embedding": name} for name in ("piecewise", "periodic", "none")),
]


def make_sine_examples(row_count=600, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.uniform(-1, 1, row_count)
    level = generator.integers(12, size=row_count)
    features = Matrix.of({Column("x"): x, Column("level", list("abcdefghijkl")): level}, row_count)
    return Examples(features, make_labels(np.sin(8 * x) + 2))


def create_trainer(settings, examples, loss="squared", device="cpu"):
    from foldloom.models.neural.training import NetworkTrainer

    network = Model.build(SMALL_SETTINGS | settings).replace(device=device)
    return NetworkTrainer(network, NumericEncoder.fit(examples.features), examples, Fitting(loss))


def fit_and_predict(settings, train, test_set):
    model = Model.build(SMALL_SETTINGS | settings)
    return model.predict(test_set.features, model.fit(train, Fitting("squared")))[:, 0]


@pytest.mark.parametrize("settings", NETWORKS)
def test_numpy_forward_pass_matches_torch_for_a_batch_and_a_single_row(settings):
    import torch

    trainer = create_trainer(settings, make_sine_examples())
    trainer.run_epoch()
    inputs, embedding_indices = trainer.sample
    tensors = (torch.tensor(np.stack([part] * 3)) for part in trainer.sample)
    torch_scores = trainer.network.forward(
        trainer.averaged_weights, *tensors, trainer.backend
    ).numpy()
    assert np.ptp(torch_scores, axis=0).mean() > 1e-3  # the members differ
    for rows in (slice(None), slice(5, 6)):
        numpy_outputs = trainer.network.predict_outputs(
            trainer.export_weights(), inputs[rows], embedding_indices[rows], "squared"
        )
        np.testing.assert_allclose(numpy_outputs, torch_scores.mean(axis=0)[rows], atol=1e-4)


def test_numeric_embeddings_fit_a_sine_in_fewer_epochs():
    test_set = make_sine_examples(seed=1)
    piecewise, periodic, no_embedding = (
        np.abs(
            fit_and_predict(settings | {"epochs": 5}, make_sine_examples(), test_set)
            - test_set.labels.values
        ).mean()
        for settings in NETWORKS[2:]
    )
    assert max(piecewise, periodic) < 0.7 * no_embedding


@pytest.mark.parametrize("settings", NETWORKS[1:4])
@pytest.mark.parametrize("column", [0, 1])
def test_fit_accepts_a_single_numeric_or_categorical_column(settings, column):
    train = make_sine_examples(40)
    train = replace(train, features=train.features.select([column]))
    assert np.isfinite(fit_and_predict(settings | {"epochs": 1}, train, train)).all()


@pytest.mark.parametrize("settings", NETWORKS[1:4])
@pytest.mark.parametrize("loss", ["log", "absolute", "tweedie 1.5"])
def test_every_tensor_of_a_step_is_on_the_chosen_device(settings, loss):
    # Like a GPU, torch's "meta" device cannot be mixed with CPU tensors. It holds no values.
    train = make_sine_examples(8)
    if loss == "log":
        train = replace(train, labels=make_labels(np.arange(8) % 2))
    trainer = create_trainer(settings | {"dropout": 0.2}, train, loss, device="meta")
    trainer.run_epoch()
    tensors = [
        *trainer.averaged_weights.values(),
        *trainer.moments[0],
        *trainer.step_counts,
        trainer.dropout_mask,
        trainer.labels,
    ]
    assert {tensor.device.type for tensor in tensors} == {"meta"}


def test_training_leaves_denormal_arithmetic_intact():
    train = Examples(Matrix.of({"x": np.arange(20.0)}, 20), make_labels(np.arange(20.0)))
    Model.build({"kind": "mlp", "epochs": 1, "layers": [2]}).fit(train, Fitting("squared"))
    assert np.nextafter(0.0, 1.0) > 0
