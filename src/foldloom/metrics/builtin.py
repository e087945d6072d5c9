"""The `Metric` type and the built-in metrics."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.errors import SpecError, suggest_name
from foldloom.metrics.losses import (
    Loss,
    compute_loss_and_gradient,
    get_deviance_power,
    make_deviance_loss,
    needs_non_negative_values,
)
from foldloom.spec.schema import ProblemType
from foldloom.utils.arrays import Array

ScoreFunction = Callable[[Labels, Array], float]

_CLASSIFICATION_TASKS: tuple[ProblemType, ...] = ("binary", "multiclass")
_TWEEDIE = "tweedie_deviance"


@dataclass(frozen=True)
class Metric:
    """A scoring function for some `tasks`, and the `loss` that models minimise for it."""

    name: str
    tasks: tuple[ProblemType, ...]
    loss: Loss
    compute: ScoreFunction
    greater_is_better: bool = False
    is_rank_based: bool = False  # invariant to calibration

    @property
    def sign(self) -> int:
        """The factor, 1 or -1, that makes a lower score a better one."""
        return -1 if self.greater_is_better else 1

    def score(self, labels: Labels, predictions: Array) -> float:
        """Return the score of `predictions` on `labels`."""
        return float(self.compute(labels, predictions))

    def compute_signed_score(self, labels: Labels, predictions: Array) -> float:
        """Return `score` times `sign`, so that lower is better."""
        return self.sign * self.score(labels, predictions)

    def check_labels(self, lowest: float) -> None:
        """Raise `SpecError` if the metric is undefined for labels as low as `lowest`."""
        if get_deviance_power(self.loss) == 2 and lowest <= 0:
            requirement = "above 0"
        elif needs_non_negative_values(self.loss) and lowest < 0:
            requirement = "of 0 or more"
        else:
            return
        raise SpecError(
            f'the metric "{self.name}" needs labels {requirement}, but the lowest is {lowest:g}. '
            "Choose another, such as rmse or mae.",
            ("metric",),
        )


def _build_loss_metric(name: str, loss: Loss, power: float = 1.0) -> Metric:
    def compute(labels: Labels, predictions: Array) -> float:
        return float(compute_loss_and_gradient(loss, labels, predictions)[0] ** power)

    return Metric(name, _CLASSIFICATION_TASKS if loss == "log" else ("regression",), loss, compute)


def _build_ranking_metric(name: str, scikit_learn_name: str) -> Metric:
    def compute(labels: Labels, predictions: Array) -> float:
        """Score the positive class, or average the one-versus-rest scores of several."""
        from sklearn import metrics

        present_classes = np.unique(labels.values[labels.weights > 0])
        if len(present_classes) < 2:
            return float("nan")
        compute_area = getattr(metrics, scikit_learn_name)
        areas = [
            compute_area(labels.values == code, predictions[:, code], sample_weight=labels.weights)
            for code in (present_classes[1:] if labels.target.task == "binary" else present_classes)
        ]
        return float(np.mean(areas))

    return Metric(
        name, _CLASSIFICATION_TASKS, "log", compute, greater_is_better=True, is_rank_based=True
    )


def _compute_accuracy(labels: Labels, predictions: Array) -> float:
    return float(np.average(predictions.argmax(axis=1) == labels.values, weights=labels.weights))


METRICS = {
    metric.name: metric
    for metric in (
        _build_loss_metric("log_loss", "log"),
        _build_ranking_metric("roc_auc", "roc_auc_score"),
        _build_ranking_metric("average_precision", "average_precision_score"),
        Metric("accuracy", _CLASSIFICATION_TASKS, "log", _compute_accuracy, greater_is_better=True),
        _build_loss_metric("mae", "absolute"),
        _build_loss_metric("rmse", "squared", 0.5),
        _build_loss_metric("rmsle", "squared_log", 0.5),
        _build_loss_metric("poisson_deviance", "poisson"),
        _build_loss_metric(_TWEEDIE, make_deviance_loss(1.5)),
    )
}


def find_builtin_metric(name: str) -> Metric:
    """Return the built-in metric `name`, which may end with a Tweedie power."""
    if name in METRICS:
        return METRICS[name]
    base_name, _, power = name.partition(" ")
    if base_name == _TWEEDIE:
        return _build_loss_metric(name, make_deviance_loss(_parse_tweedie_power(power)))
    raise SpecError(f'unknown metric "{name}". {suggest_name(name, METRICS)}', ("metric",))


def _parse_tweedie_power(text: str) -> float:
    try:
        if 1 <= float(text) <= 2:
            return float(text)
    except ValueError:
        pass
    raise SpecError(
        f'the power of {_TWEEDIE} must be a number from 1 to 2, as in "{_TWEEDIE} 1.3", '
        f'not "{text}".',
        ("metric",),
    )
