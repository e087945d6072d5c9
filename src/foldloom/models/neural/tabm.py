"""An ensemble whose members share their weight matrices, after TabM (Gorishniy et al. 2025).

Each member has separate scales, biases, output layer and mini-batches.
"""

from itertools import pairwise
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from foldloom.models.neural.architecture import (
    NetworkShape,
    Tensor,
    TensorBackend,
    Weights,
    sample_uniform_weights,
)
from foldloom.models.neural.base import Network
from foldloom.utils.arrays import Array

_MAX_EMBEDDING_INPUTS = 512  # in total; on a wide table each numeric column gets fewer


class TabM(Network):
    """The `tabm` model kind, with piecewise-linear or periodic embeddings of numeric columns."""

    seeds: int = Field(8, ge=1, le=256)
    batch_size: int = Field(128, ge=2)
    learning_rate: float = Field(0.01, gt=0)
    weight_decay: float = Field(0.03, ge=0)
    dropout: float = Field(0.2, ge=0, lt=1)
    batch_norm: bool = True
    layers: tuple[PositiveInt, ...] = Field((128, 64), min_length=1)
    numeric_embedding: Literal["piecewise", "periodic", "none"] = "piecewise"
    numeric_embedding_size: int = Field(6, ge=2)

    def initialize_weights(
        self, shape: NetworkShape, generator: np.random.Generator
    ) -> dict[str, Array]:
        weights = self._initialize_numeric_embedding(shape.numeric_sample, generator)
        numeric_embedding_width = weights["fixed offset"].size if weights else 0
        weights["embedding"] = sample_uniform_weights(
            generator, 100, shape.embedding_row_count, self.embedding_size
        )
        width = (
            shape.input_count
            + numeric_embedding_width
            + shape.embedded_column_count * self.embedding_size
        )
        # Random signs on the inputs make the members differ.
        weights["signs"] = generator.choice(np.array([-1, 1], np.float32), (self.seeds, 1, width))
        for layer, (fan_in, fan_out) in enumerate(pairwise((width, *self.layers))):
            weights[f"linear {layer}"] = sample_uniform_weights(generator, fan_in, fan_in, fan_out)
            weights[f"scale {layer}"] = np.ones((self.seeds, 1, fan_out), np.float32)
            weights[f"bias {layer}"] = sample_uniform_weights(
                generator, fan_in, self.seeds, 1, fan_out
            )
        weights["head"] = sample_uniform_weights(
            generator, fan_out, self.seeds, fan_out, shape.output_count
        )
        weights["head bias"] = np.zeros((self.seeds, 1, shape.output_count), np.float32)
        return weights

    def forward(
        self, weights: Weights, inputs: Tensor, embedding_indices: Tensor, backend: TensorBackend
    ) -> Tensor:
        parts = [inputs]
        if "fixed offset" in weights:
            is_periodic = self.numeric_embedding == "periodic"
            slope = weights["slope" if is_periodic else "fixed slope"]
            offset = weights["fixed offset"]
            projected = inputs[..., None, : offset.shape[1]] * slope + offset
            parts.append(backend.cosine(projected) if is_periodic else projected.clip(-0.5, 0.5))
        if embedding_indices.shape[-1]:
            parts.append(backend.lookup(weights["embedding"], embedding_indices))
        values = backend.concatenate(
            [
                part.reshape(*embedding_indices.shape[:2], -1)
                for part in parts
                if 0 not in part.shape
            ]
        )
        values = values * weights["signs"]
        for layer in range(len(self.layers)):
            values = values @ weights[f"linear {layer}"]
            if self.batch_norm:
                values = backend.standardise(values, weights, str(layer))
            values = values * weights[f"scale {layer}"] + weights[f"bias {layer}"]
            values = backend.dropout(backend.relu(values))
        return values @ weights["head"] + weights["head bias"]

    def _initialize_numeric_embedding(
        self, inputs: Array, generator: np.random.Generator
    ) -> dict[str, Array]:
        """Return affine maps of each numeric column, to which `forward` applies cosine or clip."""
        column_count = inputs.shape[1]
        size = min(self.numeric_embedding_size, _MAX_EMBEDDING_INPUTS // max(column_count, 1))
        if self.numeric_embedding == "none" or not column_count or size < 2:
            return {}
        if self.numeric_embedding == "periodic":
            weights = {
                "slope": generator.normal(0, 3, (size, column_count)),
                "fixed offset": generator.uniform(-np.pi, np.pi, (size, column_count)),
            }
        else:  # each linear piece spans two adjacent quantiles
            edges = np.quantile(inputs, np.linspace(0, 1, size + 1), axis=0)
            widths = np.diff(edges, axis=0)
            slope = np.divide(1, widths, out=np.zeros(widths.shape), where=widths > 1e-3)
            weights = {"fixed slope": slope, "fixed offset": -slope * (edges[:-1] + widths / 2)}
        return {name: value.astype(np.float32) for name, value in weights.items()}
