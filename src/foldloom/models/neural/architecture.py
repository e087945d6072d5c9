"""The settings and forward pass of a network, which run on either torch or NumPy.

Training uses torch and prediction uses NumPy. Prediction therefore does not import torch, which is
slow and can conflict with LightGBM's OpenMP runtime.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from foldloom.metrics.losses import Loss, get_deviance_power
from foldloom.models.device import GpuCapableModel
from foldloom.utils.arrays import Array, apply_softmax

Tensor = Any  # a torch tensor or a numpy array
Weights = dict[str, Tensor]
_ROW_BATCH_SIZE = 256  # so that a layer's values stay in the processor's cache
MAX_LOG_PREDICTION = 20.0  # under a deviance, a score is the log of the prediction
BATCH_NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class NetworkShape:
    """The input and output dimensions that the data determines."""

    input_count: int
    embedded_column_count: int
    embedding_row_count: int
    output_count: int
    numeric_sample: Array  # a row sample of the scaled numeric columns, which are the first inputs


@dataclass(frozen=True)
class TensorBackend:
    """The operations whose API differs between torch and NumPy."""

    concatenate: Callable[[list[Tensor]], Tensor]
    lookup: Callable[[Tensor, Tensor], Tensor]
    relu: Callable[[Tensor], Tensor]
    cosine: Callable[[Tensor], Tensor]
    standardise: Callable[[Tensor, Weights, str], Tensor]  # batch norm, by layer name
    dropout: Callable[[Tensor], Tensor] = lambda values: values


_NUMPY_BACKEND = TensorBackend(
    lambda parts: np.concatenate(parts, axis=-1),
    lambda table, rows: table[rows],
    lambda values: np.maximum(values, 0),
    np.cos,
    lambda values, weights, name: (values - weights[f"mean {name}"]) / weights[f"spread {name}"],
)


class NetworkArchitecture(GpuCapableModel):
    """An ensemble of `seeds` networks: what `NetworkTrainer` needs to train them."""

    libraries: ClassVar[tuple[str, ...]] = ("torch",)
    worker_kind: ClassVar[str] = "torch"
    supports_deviance: ClassVar[bool] = True

    seeds: int = Field(4, ge=1, le=256)  # members, trained in parallel and averaged
    epochs: int | None = Field(None, ge=1)  # if None, selected by early stopping
    max_epochs: int = Field(100, ge=1)
    batch_size: int = Field(256, ge=2)
    learning_rate: float = Field(0.003, gt=0)
    weight_decay: float = Field(0.1, ge=0)
    dropout: float = Field(0.25, ge=0, lt=1)
    embedding_size: int = Field(4, ge=1)
    batch_norm: bool = False

    def initialize_weights(
        self, shape: NetworkShape, generator: np.random.Generator
    ) -> dict[str, Array]:
        """Return initial weights for `shape` by name, drawn from `generator`.

        The names are state keys. A weight whose name starts with "fixed" is not trained.
        """
        raise NotImplementedError

    def forward(
        self, weights: Weights, inputs: Tensor, embedding_indices: Tensor, backend: TensorBackend
    ) -> Tensor:
        """Return scores of shape (members, rows, outputs), computed with `weights` on `backend`.

        `inputs` and `embedding_indices` have the shape (members, rows, columns).
        """
        raise NotImplementedError

    def predict_outputs(
        self, weights: Weights, inputs: Array, embedding_indices: Array, loss: Loss
    ) -> Array:
        """Return the members' mean probabilities, or their mean standardised prediction.

        `inputs` and `embedding_indices` come from `NumericEncoder`. `loss` selects the link.
        """
        parts = []
        for start in range(0, len(inputs), _ROW_BATCH_SIZE):
            rows = np.arange(start, min(start + _ROW_BATCH_SIZE, len(inputs)))
            member_rows = np.tile(rows, (self.seeds, 1))
            scores = self.forward(
                weights, inputs[member_rows], embedding_indices[member_rows], _NUMPY_BACKEND
            ).astype(float)
            if get_deviance_power(loss) is not None:
                scores = np.exp(scores.clip(-MAX_LOG_PREDICTION, MAX_LOG_PREDICTION))
            if scores.shape[-1] > 1:
                scores = apply_softmax(scores)
            parts.append(scores.mean(axis=0))
        return np.concatenate(parts)

    def fit_batch_norm_statistics(
        self, weights: Weights, inputs: Array, embedding_indices: Array
    ) -> None:
        """Add to `weights` each layer's batch norm statistics over the rows of `inputs`.

        Running statistics would describe the unaveraged weights, with dropout applied.
        """

        def record_statistics(values: Array, weights: Weights, name: str) -> Tensor:
            weights[f"mean {name}"] = values.mean(axis=1, keepdims=True)
            weights[f"spread {name}"] = np.sqrt(
                values.var(axis=1, keepdims=True) + BATCH_NORM_EPSILON
            )
            return _NUMPY_BACKEND.standardise(values, weights, name)

        member_rows = np.tile(np.arange(len(inputs)), (self.seeds, 1))
        recording_backend = replace(_NUMPY_BACKEND, standardise=record_statistics)
        self.forward(
            weights, inputs[member_rows], embedding_indices[member_rows], recording_backend
        )


def sample_uniform_weights(generator: np.random.Generator, fan_in: int, *shape: int) -> Array:
    """Return an array of `shape`, drawn from `generator` uniformly within ±1 / sqrt(`fan_in`)."""
    return generator.uniform(-1, 1, shape).astype(np.float32) / np.float32(np.sqrt(max(fan_in, 1)))
