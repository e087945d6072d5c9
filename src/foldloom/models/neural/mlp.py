"""A multilayer perceptron with category embeddings."""

from itertools import pairwise

import numpy as np
from pydantic import PositiveInt

from foldloom.models.neural.architecture import (
    NetworkShape,
    Tensor,
    TensorBackend,
    Weights,
    sample_uniform_weights,
)
from foldloom.models.neural.base import Network
from foldloom.utils.arrays import Array


class MLP(Network):
    """The `mlp` model kind: `seeds` independent networks."""

    layers: tuple[PositiveInt, ...] = (128, 64)

    def initialize_weights(
        self, shape: NetworkShape, generator: np.random.Generator
    ) -> dict[str, Array]:
        size = self.embedding_size
        weights = {
            "embedding": sample_uniform_weights(
                generator, 100, self.seeds * shape.embedding_row_count, size
            )
        }
        widths = (
            shape.input_count + shape.embedded_column_count * size,
            *self.layers,
            shape.output_count,
        )
        for layer, (fan_in, fan_out) in enumerate(pairwise(widths)):
            weights[f"linear {layer}"] = sample_uniform_weights(
                generator, fan_in, self.seeds, fan_in, fan_out
            )
            weights[f"bias {layer}"] = sample_uniform_weights(
                generator, fan_in, self.seeds, 1, fan_out
            )
            if self.batch_norm and layer < len(self.layers):
                weights[f"scale {layer}"] = np.ones((self.seeds, 1, fan_out), np.float32)
        # The index of each member's first embedding row.
        weights["fixed first slot"] = (
            np.arange(self.seeds).reshape(-1, 1, 1) * shape.embedding_row_count
        )
        return weights

    def forward(
        self, weights: Weights, inputs: Tensor, embedding_indices: Tensor, backend: TensorBackend
    ) -> Tensor:
        values = inputs
        if embedding_indices.shape[-1]:
            embedded = backend.lookup(
                weights["embedding"], embedding_indices + weights["fixed first slot"]
            )
            values = backend.concatenate(
                [inputs, embedded.reshape(*embedding_indices.shape[:2], -1)]
            )
        for layer in range(len(self.layers) + 1):
            if layer:
                values = backend.dropout(backend.relu(values))
            values = values @ weights[f"linear {layer}"]
            if f"scale {layer}" in weights:
                values = (
                    backend.standardise(values, weights, str(layer)) * weights[f"scale {layer}"]
                )
            values = values + weights[f"bias {layer}"]
        return values
