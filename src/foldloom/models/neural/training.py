"""The training loop of every network. Only worker processes of the torch kind import this."""

import math

import numpy as np
import torch
from torch.nn import functional
from torch.optim.adam import adam

from foldloom.metrics.losses import compute_loss_and_gradient, get_deviance_power
from foldloom.models.base import Examples, Fitting
from foldloom.models.neural.architecture import (
    BATCH_NORM_EPSILON,
    MAX_LOG_PREDICTION,
    NetworkArchitecture,
    NetworkShape,
    TensorBackend,
    Weights,
)
from foldloom.models.preprocessing.numeric_encoder import NumericEncoder
from foldloom.utils.arrays import Array

# Early stopping waits this many epochs plus a quarter of the best epoch. That is enough, because
# averaged weights give a smooth validation curve.
_EARLY_STOPPING_EPOCHS = 2
_MIN_STEPS_PER_EPOCH = 16
_AVERAGING_FRACTION = 0.15  # the moving average of the weights spans about this fraction of steps
_HALF_MASKED_ROW_COUNT = 100  # a category with this many rows is masked half of the time
_DROPOUT_MASK_SIZE = 1 << 21
_MAX_SAMPLE_ROWS = 4096
_SMOOTH_L1_BETA = 0.5  # smooths absolute error, in standard units


class NetworkTrainer:
    """Trains `network` on `train`, encoded by `encoder`, with AdamW.

    The learning rate is constant and the weights are averaged, so training can stop at any epoch.
    """

    def __init__(
        self,
        network: NetworkArchitecture,
        encoder: NumericEncoder,
        train: Examples,
        fitting: Fitting,
    ) -> None:
        torch.set_num_threads(fitting.threads)
        self.network = network
        self.encoder = encoder
        self.loss = fitting.loss
        self.generator = np.random.default_rng(fitting.seed)  # torch's generator is global
        inputs, embedding_indices = encoder.transform(train.features)
        labels = train.labels
        sample = np.linspace(0, len(labels) - 1, min(len(labels), _MAX_SAMPLE_ROWS)).astype(int)
        self.sample = inputs[sample], embedding_indices[sample]
        shape = NetworkShape(
            inputs.shape[1],
            embedding_indices.shape[1],
            encoder.embedding_row_count,
            labels.target.output_count,
            inputs[sample, : len(encoder.numeric_columns)],
        )
        initial = network.initialize_weights(shape, self.generator)
        self.weights = {name: self._to_tensor(value).clone() for name, value in initial.items()}
        self.averaged_weights = {name: value.clone() for name, value in self.weights.items()}
        self.trainable_names = [
            name for name, value in initial.items() if value.size and not name.startswith("fixed")
        ]
        self.parameters = [self.weights[name].requires_grad_() for name in self.trainable_names]
        self.moments = [[torch.zeros_like(value) for value in self.parameters] for _ in range(2)]
        self.step_counts = [torch.zeros((), device=network.device) for _ in self.parameters]
        self.step_count = 0
        self.inputs = self._to_tensor(inputs)
        self.embedding_indices = embedding_indices
        self.labels = self._to_tensor(
            labels.values.astype(np.int64 if self.loss == "log" else "f4")
        )
        self.row_weights = self._to_tensor((labels.weights / labels.weights.mean()).astype("f4"))
        self.dropout_mask = torch.zeros(0)
        self.fallback_indices = encoder.embedding_indices[encoder.code_offsets]
        self.mask_probabilities = _HALF_MASKED_ROW_COUNT / (
            _HALF_MASKED_ROW_COUNT + np.bincount(embedding_indices.ravel())
        )
        self.backend = TensorBackend(
            lambda parts: torch.cat(parts, -1),
            lambda table, rows: functional.embedding(rows, table),
            torch.relu,
            torch.cos,
            _apply_batch_norm,
            self._apply_dropout,
        )

    def run_epoch(self) -> None:
        """Train each member for one epoch, in a separate random row order."""
        row_count = len(self.labels)
        orders = np.stack(
            [self.generator.permutation(row_count) for _ in range(self.network.seeds)]
        )
        batch_count = max(
            math.ceil(row_count / self.network.batch_size),
            min(_MIN_STEPS_PER_EPOCH, row_count // 8),
        )
        torch.set_flush_denormal(True)  # denormal gradients are many times slower
        try:
            for rows in np.array_split(orders, batch_count, axis=1):
                self._train_batch(rows)
        finally:  # the flag changes all floating-point arithmetic of the calling thread
            torch.set_flush_denormal(False)

    def export_weights(self) -> dict[str, Array]:
        """Return the averaged weights as arrays, with their batch norm statistics."""
        weights = {
            name: value.cpu().numpy().copy() for name, value in self.averaged_weights.items()
        }
        if self.network.batch_norm:
            self.network.fit_batch_norm_statistics(weights, *self.sample)
        return weights

    def find_best_epoch(self, validation_set: Examples) -> int:
        """Train with early stopping on `validation_set`, and return the best epoch, from 1."""
        inputs, embedding_indices = self.encoder.transform(validation_set.features)
        losses: list[float] = []
        while len(losses) < self.network.max_epochs:
            self.run_epoch()
            outputs = self.network.predict_outputs(
                self.export_weights(), inputs, embedding_indices, self.loss
            )
            losses.append(compute_loss_and_gradient(self.loss, validation_set.labels, outputs)[0])
            best_index = np.argmin(losses)
            if len(losses) - 1 - best_index >= _EARLY_STOPPING_EPOCHS + best_index // 4:
                break
        return int(np.argmin(losses)) + 1

    def _to_tensor(self, values: Array) -> torch.Tensor:
        return torch.as_tensor(values, device=self.network.device)

    def _train_batch(self, row_indices: Array) -> None:
        """Take one optimiser step. `row_indices` has the shape (members, batch size)."""
        rows = self._to_tensor(row_indices)
        inputs = self.inputs.index_select(0, rows.ravel()).view(*rows.shape, self.inputs.shape[1])
        scores = self.network.forward(
            self.weights, inputs, self._mask_rare_categories(row_indices), self.backend
        )
        row_losses = self._compute_losses(scores, self.labels[rows])
        loss = (row_losses * self.row_weights[rows]).mean(dim=1).sum()
        gradients = list(torch.autograd.grad(loss, self.parameters))
        self.step_count += 1
        with torch.no_grad():
            # The optimiser as a function: its class imports torch's compiler, which takes seconds.
            adam(
                self.parameters, gradients, self.moments[0], self.moments[1], [], self.step_counts,
                fused=True, amsgrad=False, maximize=False, decoupled_weight_decay=True,
                beta1=0.9, beta2=0.99, eps=1e-8,
                lr=self.network.learning_rate, weight_decay=self.network.weight_decay,
            )  # fmt: skip
            for name in self.trainable_names:
                self.averaged_weights[name].lerp_(
                    self.weights[name], 1 / (1 + _AVERAGING_FRACTION * self.step_count)
                )

    def _mask_rare_categories(self, rows: Array) -> torch.Tensor:
        """Return the embedding indices of `rows`, with rare levels masked against overfitting."""
        embedding_indices = self.embedding_indices[rows]
        draws = self.generator.random(embedding_indices.shape, np.float32)
        is_masked = draws < self.mask_probabilities[embedding_indices]
        return self._to_tensor(np.where(is_masked, self.fallback_indices, embedding_indices))

    def _compute_losses(self, scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if self.loss == "log":
            return functional.cross_entropy(scores.transpose(1, 2), labels, reduction="none")
        scores = scores[..., 0]
        if (power := get_deviance_power(self.loss)) is not None:
            log_predictions = scores.clamp(-MAX_LOG_PREDICTION, MAX_LOG_PREDICTION)
            prediction_term = _compute_power_integral(log_predictions, 2 - power)
            label_factor = _compute_power_integral(log_predictions, 1 - power)
            return prediction_term - labels * label_factor
        if self.loss == "absolute":
            return functional.smooth_l1_loss(scores, labels, reduction="none", beta=_SMOOTH_L1_BETA)
        return (scores - labels).square()

    def _apply_dropout(self, values: torch.Tensor) -> torch.Tensor:
        """Apply a random slice of one long mask: drawing a new mask costs as much as a layer."""
        rate = self.network.dropout
        size = values.numel()
        if not rate:
            return values
        if len(self.dropout_mask) < 2 * size:
            is_active = self.generator.random(max(2 * size, _DROPOUT_MASK_SIZE), np.float32) >= rate
            self.dropout_mask = self._to_tensor(is_active / np.float32(1 - rate))
        start = int(self.generator.integers(len(self.dropout_mask) - size))
        return values * self.dropout_mask[start : start + size].view(values.shape)


def _apply_batch_norm(values: torch.Tensor, weights: Weights, name: str) -> torch.Tensor:
    centred = values - values.mean(dim=1, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(dim=1, keepdim=True) + BATCH_NORM_EPSILON)


def _compute_power_integral(log_predictions: torch.Tensor, exponent: float) -> torch.Tensor:
    """Return `x^exponent / exponent` from `ln(x)`, or `ln(x)` at 0: one term of a deviance."""
    return torch.exp(exponent * log_predictions) / exponent if exponent else log_predictions
