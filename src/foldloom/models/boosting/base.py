"""The base class of the gradient boosters: early stopping, label scaling and SHAP values."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from foldloom.dataset.labels import Target
from foldloom.dataset.matrix import Matrix
from foldloom.metrics.losses import get_deviance_power
from foldloom.models.base import Examples, Fitting, LoadedModel
from foldloom.models.params.booster import BoosterParams
from foldloom.models.params.table import Link
from foldloom.models.preprocessing.target_scaler import TargetScaler
from foldloom.store.state import State
from foldloom.utils.arrays import Array

# A best round after this fraction of `max_rounds` suggests that training has not converged.
_UNCONVERGED_FRACTION = 0.9
_REGRESSION_EARLY_STOPPING_FACTOR = 5
_MIN_EARLY_STOPPING_ROUNDS = 20
_LINK_NAMES = {"log": "log", "logit": "log odds", "sqrt": "square root"}


class Booster(BoosterParams):
    """A gradient boosting model. Subclasses implement `train_booster` for their library."""

    supports_deviance: ClassVar[bool] = True
    # early_stopping_rounds = factor / learning_rate
    classification_early_stopping_factor: ClassVar[int] = 2

    rounds: int | None = Field(None, ge=1)  # if None, selected by early stopping
    max_rounds: int = Field(3000, ge=1)
    learning_rate: float = Field(0.04, gt=0)
    max_learning_rate: float | None = Field(None, gt=0, le=1)  # if `max_rounds` are too few
    categories: Literal["native", "codes"] = "native"
    # Replaces absolute error: quadratic up to a residual of `robust_width` and linear beyond it.
    # The width is in units of `TargetScaler.spread`.
    robust_loss: Literal["huber", "fair"] = "huber"
    robust_width: float = Field(0.6, gt=0)

    def needs_rounds(self) -> bool:
        return self.rounds is None and self.get_param_key("rounds") is None

    def find_rounds(self, train: Examples, validation_set: Examples, fitting: Fitting) -> int:
        """Return the round count that early stopping on `validation_set` selects.

        The count is in units of `learning_rate`, so it exceeds `max_rounds` if a second search at
        `max_learning_rate` reached a lower loss.
        """
        model, scaler, _ = self._prepare_training(train, fitting)
        validation_set = self.apply_class_weights(validation_set.scale_labels(scaler), train)
        train = self.apply_class_weights(train.scale_labels(scaler), train)
        sign = -1 if self.get_stopping_metric().greater_is_better else 1

        def compute_losses(learning_rate_factor: float) -> list[float]:
            adjusted = model._scale_learning_rate(learning_rate_factor)
            _, curve = adjusted.train_booster(train, fitting, self.max_rounds, validation_set)
            return [sign * value for value in curve]

        curve = compute_losses(1)
        rounds = find_best_round(curve)
        learning_rate_factor = (self.max_learning_rate or 0) / model.learning_rate
        if learning_rate_factor <= 1 or rounds < _UNCONVERGED_FRACTION * self.max_rounds:
            return rounds
        high_rate_curve = compute_losses(learning_rate_factor)
        if min(high_rate_curve) < min(curve):
            return max(rounds, int(learning_rate_factor * find_best_round(high_rate_curve)))
        return rounds

    def fit(self, train: Examples, fitting: Fitting) -> State:
        fitting = self.ensure_rounds(train, fitting)
        model, scaler, link = self._prepare_training(train, fitting)
        rounds = model.rounds
        learning_rate_factor = 1.0
        if rounds is None:
            assert fitting.rounds is not None
            if self.max_learning_rate:
                learning_rate_factor = max(1, fitting.rounds / self.max_rounds)
            # A larger training set supports more rounds before overfitting.
            rounds = math.ceil(
                round(fitting.rounds / learning_rate_factor) * math.sqrt(fitting.train_size_ratio)
            )
        train = self.apply_class_weights(train.scale_labels(scaler), train)
        model = model._scale_learning_rate(learning_rate_factor)
        state, _ = model.train_booster(train, fitting, rounds, None)
        task = train.labels.target.task
        return {**state, "scale": scaler.to_json(), "task": task, "link": link}

    def _prepare_training(
        self, train: Examples, fitting: Fitting
    ) -> tuple[Self, TargetScaler, Link]:
        """Return the model to train, and the target scaler and link that suit its objective."""
        model = self.check_training(train, fitting.loss)
        labels = train.labels
        objective = self.get_objective(self.get_objective_name(labels.target.task, fitting.loss))
        scaler = TargetScaler.from_labels(
            labels, "poisson" if objective.link == "log" else "squared"
        )
        if (key := self.get_robust_width_key()) is not None:
            width = self.parse_robust_width(self.params[key])
        else:
            width = self.robust_width * scaler.spread
        if objective.needs_raw_labels:
            return model.replace(robust_width=width), TargetScaler(), objective.link
        if key is not None:
            model = model.replace(robust_width=width / scaler.spread)
        return model, scaler, objective.link

    def _scale_learning_rate(self, learning_rate_factor: float) -> Self:
        return self.model_copy(update={"learning_rate": learning_rate_factor * self.learning_rate})

    def predict(self, features: Matrix, restored: Any) -> Array:
        outputs = np.asarray(self.predict_outputs(features, restored), float)
        outputs = outputs.reshape(len(features), -1)
        if restored["task"] == "binary":
            return np.hstack([1 - outputs, outputs])
        if restored["task"] == "multiclass":
            return np.asarray(outputs / outputs.sum(axis=1, keepdims=True))
        return TargetScaler.from_json(restored["scale"]).inverse_transform(outputs)

    def get_early_stopping_rounds(self, train: Examples) -> int:
        """Return how many rounds without improvement end early stopping on `train`.

        Regression gets more, because a few large residuals make its validation loss noisy.
        """
        if (configured_rounds := self.get_param("early_stopping_rounds")) is not None:
            return int(configured_rounds) or self.max_rounds
        factor = self.classification_early_stopping_factor
        if train.labels.target.task == "regression":
            factor = _REGRESSION_EARLY_STOPPING_FACTOR
        return max(_MIN_EARLY_STOPPING_ROUNDS, round(factor / self.learning_rate))

    def get_library_settings(self, model_class: type["Booster"]) -> dict[str, Any]:
        """Return the settings of `model_class` whose names are also the library's."""
        names = {"learning_rate", *(model_class.model_fields.keys() - Booster.model_fields.keys())}
        return {name: getattr(self, name) for name in sorted(names)}

    def get_native_category_indices(self, features: Matrix) -> list[int]:
        """Return the indices of the columns of `features` that the library treats as categories."""
        return [
            index
            for index, column in enumerate(features.columns)
            if self.categories == "native" and len(column.levels or ()) > 2
        ]

    def train_booster(
        self, train: Examples, fitting: Fitting, rounds: int, validation_set: Examples | None
    ) -> tuple[State, Sequence[float]]:
        """Train on `train` for at most `rounds` rounds; return a state and a validation curve.

        With `validation_set`, training stops early and the state is empty. Without it, the curve is
        empty.
        """
        raise NotImplementedError

    def predict_outputs(self, features: Matrix, restored: Any) -> Any:
        """Return the probabilities, or standardised predictions, of `restored` for `features`."""
        raise NotImplementedError

    def compute_contributions(self, features: Matrix, restored: Any) -> Array:
        """Return the SHAP values of `features` by row, output and feature, base value last."""
        raise NotImplementedError

    def unscale_contributions(self, contributions: Array, loaded: LoadedModel) -> Array:
        """Invert, in place, the target scaling of `loaded` on rows of `contributions`."""
        scaler = TargetScaler.from_json(loaded.restored_state["scale"])
        if _get_link(loaded) == "log":
            contributions[:, -1] += math.log(scaler.spread)
            return contributions
        contributions *= scaler.spread
        contributions[:, -1] += scaler.centre
        return contributions

    def describe_contribution_scales(self, loaded: LoadedModel, target: Target) -> list[str]:
        """Return, for each output of `target`, what the contributions of `loaded` sum to."""
        if target.task == "binary":
            return [f"log odds of {target.class_names[1]}"]
        link = _get_link(loaded)
        if target.task == "multiclass":
            score = "log odds" if link == "one_vs_all" else "softmax score"
            return [f"{score} of {name}" for name in target.class_names]
        description = "the target"
        transformer = loaded.target_transformer
        if transformer is not None and transformer.transform.name != "none":
            description = f"{transformer.transform.name} of {description}"
            if transformer.transform.shift:
                description += f" + {transformer.transform.shift:g}"
        if link in _LINK_NAMES:
            description = f"{_LINK_NAMES[link]} of {description}"
        return [description]


def resolve_column_fraction(setting: float | Literal["auto"], features: Matrix) -> float:
    """Return the column sampling fraction: `setting`, or for "auto" one that suits `features`."""
    if setting == "auto":  # as in a random forest, to keep wide tables fast
        return float(np.clip(3 / np.sqrt(features.width), 0.1, 0.8))
    return setting


def _get_link(loaded: LoadedModel) -> str:
    """Return the link function of `loaded`. For a state without one, infer it from the loss."""
    is_deviance = (
        loaded.target_transformer is not None
        and get_deviance_power(loaded.target_transformer.loss) is not None
    )
    return str(loaded.restored_state.get("link", "log" if is_deviance else "identity"))


def find_best_round(losses: Sequence[float]) -> int:
    """Return the 1-based round at which a moving average of `losses` is lowest."""
    sums = np.concatenate([[0], np.cumsum(losses)])
    rounds = np.arange(len(losses))
    radius = np.minimum(rounds // 10, len(losses) - 1 - rounds)
    smoothed = (sums[rounds + radius + 1] - sums[rounds - radius]) / (2 * radius + 1)
    return int(np.argmin(smoothed)) + 1
