"""The `Model` base class and the arguments of its methods."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import FiniteFloat, model_validator

from foldloom.dataset.labels import Labels, Target
from foldloom.dataset.matrix import Matrix
from foldloom.dataset.splits.splitters import Split, assign_group_folds, make_cross_fitting_splits
from foldloom.metrics.losses import Loss
from foldloom.models.preprocessing.target_scaler import TargetScaler
from foldloom.models.preprocessing.target_transform import (
    TargetTransformer,
    TargetTransformFunction,
    TransformName,
)
from foldloom.models.registry import ESTIMATOR_ADAPTER, MODELS
from foldloom.plugins.component import Component
from foldloom.spec.base import NameTuple, make_validation_error
from foldloom.spec.schema import ProblemType
from foldloom.spec.search import ParameterRange, override_settings
from foldloom.store.state import State
from foldloom.utils.arrays import Array

# The state key that `training.fit_model` adds to those that `Model.fit` returns.
TARGET_TRANSFORMER_KEY = "target view"
_SEARCH_FOLD_COUNT = 5  # `ensure_rounds` uses one of these folds as the validation set


@dataclass(frozen=True)
class Examples:
    """A feature matrix and the labels of the same rows."""

    features: Matrix
    labels: Labels

    def take(self, rows: Array) -> "Examples":
        """Return the examples at the indices `rows`."""
        return Examples(self.features.take(rows), self.labels.take(rows))

    def scale_labels(self, scaler: TargetScaler) -> "Examples":
        """Return these examples with their labels transformed by `scaler`."""
        return Examples(self.features, scaler.transform(self.labels))


@dataclass(frozen=True)
class Fitting:
    """The options of one fit: its loss, seed, thread count and iteration count."""

    loss: Loss  # "log", "squared" or "absolute"; a deviance only with `supports_deviance`
    seed: int = 0
    threads: int = 1
    rounds: int | None = None  # from `find_rounds`; if None, `fit` runs the search itself
    # This fit's row count, divided by the training row count of `find_rounds`.
    train_size_ratio: float = 1.0


@dataclass(frozen=True)
class LoadedModel:
    """The result of `Model.restore`, and the target transformer that was saved with the state."""

    restored_state: Any
    target_transformer: TargetTransformer | None


class Model(Component):
    """The base class of models: typed settings, `fit` to compute a state, `predict` to apply it.

    Predictions have one row per example, and one column per class or one for regression.
    """

    # Models that cannot share a process with the others use a separate worker pool.
    worker_kind: ClassVar[str] = "general"
    supports_deviance: ClassVar[bool] = False

    blocks: NameTuple | None = None
    family: str | None = None  # models of one family are blended with each other first
    seed: int = 0
    target: Literal["auto", "unskew", TransformName] = "auto"
    shift: FiniteFloat = 0.0

    @model_validator(mode="after")
    def _check_shift_has_transform(self) -> Self:
        if self.shift and self.target in ("auto", "unskew", "none"):
            raise make_validation_error('"shift" needs "target: log" or "target: root".', "shift")
        return self

    @classmethod
    def get_registry(cls) -> Mapping[str, str]:
        """Return the import path of each built-in model kind."""
        return MODELS

    @classmethod
    def _resolve_user_class(
        cls, imported_object: Any, settings: Mapping[str, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        if isinstance(imported_object, type) and issubclass(imported_object, Model):
            return imported_object, settings
        adapter: Any = pkgutil.resolve_name(ESTIMATOR_ADAPTER)
        adapter.validate_estimator_class(imported_object, settings)
        return adapter, settings

    def check_labels(self, task: ProblemType, min_label: float) -> None:
        """Raise before training if the settings do not support `task` or the label `min_label`."""
        if self.target != "auto" and self.target != "unskew":
            TargetTransformFunction(self.target, self.shift).check_labels(task, min_label)

    def allows_automatic_transform(self) -> bool:
        """Return False if a setting needs untransformed labels, which disables `target: auto`."""
        return True

    def can_fit_deviance(self) -> bool:
        """Return whether `fit` accepts a Poisson, Tweedie or gamma deviance as its loss."""
        return self.supports_deviance

    def can_predict_mean(self) -> bool:
        """Return False if the objective is another statistic, which bias correction distorts."""
        return True

    def search_space(self) -> dict[str, ParameterRange]:
        """Return the hyperparameter ranges that `tune` uses if the spec's `search` has none."""
        return {}

    def merge_settings(
        self, entry: Mapping[str, Any], settings: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return a spec `entry` for this model, with `settings` replacing its values.

        A key of `settings` is a setting's name, or `params.NAME`.
        """
        return override_settings(entry, settings)

    def get_feature_importances(self, restored: Any, feature_count: int) -> Array | None:
        """Return the importance of each of `feature_count` features in `restored`, or None."""
        return None

    def needs_rounds(self) -> bool:
        """Return whether `find_rounds` must select an iteration count before `fit`."""
        return False

    def find_rounds(self, train: Examples, validation_set: Examples, fitting: Fitting) -> int:
        """Return the iteration count that early stopping on `validation_set` selects.

        A run calls this once, with the inner split as `train` and `validation_set`, and passes the
        result to every fold as `fitting.rounds`.
        """
        raise NotImplementedError

    def ensure_rounds(
        self,
        train: Examples,
        fitting: Fitting,
        find_rounds: Callable[[Examples, Examples, Fitting], int] | None = None,
    ) -> Fitting:
        """Return `fitting` with `rounds` set, by early stopping on a split of `train` if needed.

        The argument `find_rounds` replaces the method of that name.
        """
        if fitting.rounds is not None or not self.needs_rounds():
            return fitting
        split = _split_for_round_search(train.labels, fitting.seed)
        search = find_rounds or self.find_rounds
        rounds = search(train.take(split.train), train.take(split.validation), fitting)
        return replace(
            fitting, rounds=rounds, train_size_ratio=len(train.labels) / len(split.train)
        )

    def fit(self, train: Examples, fitting: Fitting) -> State:
        """Train on `train` with the options in `fitting`, and return the state to save."""
        raise NotImplementedError

    def restore(self, state: State) -> Any:
        """Convert `state` to the object that `predict` receives. Called once per loaded model."""
        return state

    def predict(self, features: Matrix, restored: Any) -> Array:
        """Return the predictions for `features`; `restored` is the result of `restore`."""
        raise NotImplementedError

    def load(self, state: State) -> LoadedModel:
        """Restore `state` and its target transformer, for `predict_and_validate`."""
        model_state = dict(state)
        saved_transformer = model_state.pop(TARGET_TRANSFORMER_KEY, None)
        transformer = TargetTransformer.from_json(saved_transformer) if saved_transformer else None
        return LoadedModel(self.restore(model_state), transformer)

    def predict_and_validate(self, features: Matrix, loaded: LoadedModel, target: Target) -> Array:
        """Return the predictions of `loaded` for `features`, in the units of `target`.

        Raises:
            ValueError: `predict` returned the wrong shape, NaN or infinity.
        """
        transformer = loaded.target_transformer
        inputs = transformer.transform_features(features) if transformer else features
        values = np.asarray(self.predict(inputs, loaded.restored_state), float)
        if values.ndim == 1:
            values = values[:, None]
        expected_shape = (len(features), target.output_count)
        if values.shape != expected_shape:
            raise ValueError(f"predictions have the shape {values.shape}, not {expected_shape}")
        if not np.isfinite(values).all():
            raise ValueError("some predictions are not finite")
        return transformer.inverse_transform(values) if transformer else values


def _split_for_round_search(labels: Labels, seed: int) -> Split:
    """Return a split that holds out entities or the latest period if possible, else rows."""
    split = make_cross_fitting_splits(labels, _SEARCH_FOLD_COUNT, seed)[-1]
    if len(split.train) > 1:
        return split
    rows = np.arange(len(labels))
    if len(rows) <= 2:  # too few rows for a separate validation set
        return Split(rows, rows)
    is_validation = assign_group_folds(rows, _SEARCH_FOLD_COUNT, seed) == 0
    return Split(rows[~is_validation], rows[is_validation])
