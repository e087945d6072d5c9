"""The differentiable losses that fits, calibrators and blends minimise for a metric."""

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.utils.arrays import Array, apply_softmax

# "log" for classes. For numbers "squared", "absolute", "squared_log" (of 1 + y), or a deviance:
# "poisson", or "tweedie" and a power, such as "tweedie 1.5".
Loss = str

MIN_PROBABILITY = 1e-15
_MIN_RELATIVE_MEAN = 1e-9  # as a share of the mean label


def get_deviance_power(loss: Loss) -> float | None:
    """Return the power of `loss`, from 1 (Poisson) to 2 (gamma), or None if it is no deviance."""
    name, _, power = loss.partition(" ")
    if name == "poisson":
        return 1.0
    return float(power) if name == "tweedie" else None


def make_deviance_loss(power: float) -> Loss:
    """Return the name of the Tweedie deviance with `power`."""
    return "poisson" if power == 1 else f"tweedie {power!r}"


def needs_non_negative_values(loss: Loss) -> bool:
    """Return whether `loss` is undefined for negative labels and predictions."""
    return loss == "squared_log" or get_deviance_power(loss) is not None


def compute_loss_and_gradient(
    loss: Loss, labels: Labels, predictions: Array
) -> tuple[float, Array]:
    """Return the weighted mean `loss` on `labels`, and its gradient with respect to `predictions`.

    A prediction below the domain of the loss is clipped to it.
    """
    weights = labels.weights / labels.weights.sum()
    if loss == "log":
        rows = np.arange(len(labels))
        probabilities = np.maximum(predictions[rows, labels.values], MIN_PROBABILITY)
        gradient = np.zeros(predictions.shape)
        gradient[rows, labels.values] = -weights / probabilities
        return float(-weights @ np.log(probabilities)), gradient
    actual = labels.values
    predicted = predictions[:, 0]
    if (power := get_deviance_power(loss)) is not None:
        floor = _MIN_RELATIVE_MEAN * (float(weights @ actual) or 1.0)
        mean = np.maximum(predicted, floor)
        row_losses = _compute_deviance(actual, mean, power)
        derivatives = 2 * (mean - actual) / mean**power * (predicted >= floor)
    elif loss == "squared_log":
        clipped = np.maximum(predicted, 0)
        error = np.log1p(clipped) - np.log1p(actual)
        row_losses = error**2
        derivatives = 2 * error / (1 + clipped) * (predicted >= 0)
    elif loss == "squared":
        row_losses = (predicted - actual) ** 2
        derivatives = 2 * (predicted - actual)
    elif loss == "absolute":
        row_losses = np.abs(predicted - actual)
        derivatives = np.sign(predicted - actual)
    else:
        raise ValueError(f'unknown loss "{loss}"')
    return float(weights @ row_losses), (weights * derivatives)[:, None]


def compute_clipped_log(probabilities: Array) -> Array:
    """Return the logarithm of `probabilities`, clipped below at `MIN_PROBABILITY`."""
    return np.asarray(np.log(np.maximum(probabilities, MIN_PROBABILITY)))


class SoftmaxLoss:
    """The log loss of `softmax(scores)`, and its gradient with respect to the scores.

    Sums over a few classes are many times faster where each class's column is contiguous.
    """

    def __init__(self, labels: Labels) -> None:
        self._weights = (labels.weights / labels.weights.sum())[:, None]
        self._weighted_targets = np.asfortranarray(labels.as_columns() * self._weights)

    def __call__(self, scores: Array) -> tuple[float, Array]:
        probabilities = apply_softmax(scores)
        loss = -(self._weighted_targets * compute_clipped_log(probabilities)).sum()
        return float(loss), probabilities * self._weights - self._weighted_targets


def _compute_deviance(actual: Array, mean: Array, power: float) -> Array:
    if power == 1:
        half_deviance = actual * np.log(np.where(actual > 0, actual / mean, 1)) - actual + mean
    elif power == 2:
        half_deviance = np.log(mean / actual) + actual / mean - 1
    else:
        p1 = 1 - power
        p2 = 2 - power
        half_deviance = actual**p2 / (p1 * p2) - actual * mean**p1 / p1 + mean**p2 / p2
    return np.asarray(2 * half_deviance)
