"""The adapter for a scikit-learn-compatible estimator, named as `kind: module:Class`."""

import importlib
import inspect
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np

from foldloom.dataset.matrix import Matrix
from foldloom.errors import DataError, SpecError
from foldloom.models.base import Examples, Fitting, Model
from foldloom.models.params.classes import Params
from foldloom.models.params.estimators import (
    get_parameter_table,
    has_log_link,
    resolve_arguments,
    translate_labels,
    validate_estimator_params,
)
from foldloom.models.preprocessing.design_matrix import DesignMatrixEncoder
from foldloom.models.preprocessing.target_scaler import TargetScaler
from foldloom.models.skops_io import deserialize_estimator, serialize_estimator
from foldloom.spec.schema import ProblemType
from foldloom.store.state import State
from foldloom.utils.arrays import Array

_REQUIRED_METHODS = ("get_params", "set_params", "fit", "predict", "__sklearn_tags__")


class SklearnAdapter(Model):
    """A `Model` that wraps the estimator class that `kind` names.

    Only training calls the class. A saved model, whose settings anyone can edit, never does.
    """

    libraries: ClassVar[tuple[str, ...]] = ("scikit-learn", "skops")

    params: Params = {}  # the constructor's arguments
    inputs: Literal["scaled", "raw"] = "scaled"
    scale_labels: bool = False  # for regressors that expect numbers near zero
    ignore_weights: bool = False

    @classmethod
    def validate_estimator_class(cls, imported_object: Any, settings: Mapping[str, Any]) -> None:
        """Raise unless `imported_object` is an estimator class.

        Also reject a constructor argument that `settings` has outside `params`.
        """
        if not (
            isinstance(imported_object, type)
            and all(hasattr(imported_object, name) for name in _REQUIRED_METHODS)
        ):
            raise SpecError(
                f'"{settings["kind"]}" must be a subclass of foldloom.Model, or of scikit-learn\'s '
                'BaseEstimator with "fit" and "predict".',
                token=settings["kind"],
            )
        for key in settings:
            if key not in cls.model_fields and key in inspect.signature(imported_object).parameters:
                class_name = imported_object.__name__
                message = f'"{key}" is an argument of {class_name}, so put it under "params".'
                raise SpecError(message, token=key)

    @property
    def estimator_class(self) -> Any:
        """The class that `kind` names."""
        module, _, name = self.kind.partition(":")
        return getattr(importlib.import_module(module), name)  # `build` has imported it

    def check_entry(self, code_directory: Path | None) -> Self:
        self._check_params()
        return self

    def merge_settings(
        self, entry: Mapping[str, Any], settings: Mapping[str, Any]
    ) -> dict[str, Any]:
        if (table := get_parameter_table(self.estimator_class)) is None:
            return super().merge_settings(entry, settings)
        return table.merge_params(entry, settings)

    def allows_automatic_transform(self) -> bool:
        return not has_log_link(self._create_estimator())

    def check_labels(self, task: ProblemType, min_label: float) -> None:
        from sklearn.utils import get_tags

        super().check_labels(task, min_label)
        self._check_params()
        expected_type = "regressor" if task == "regression" else "classifier"
        tags = get_tags(self._create_estimator())
        if tags.estimator_type != expected_type:
            message = (
                f'the task is {task}, which needs a {expected_type}, but "{self.kind}" is not one.'
            )
            raise SpecError(message, token=self.kind)
        if task == "multiclass" and not tags.classifier_tags.multi_class:
            raise SpecError(
                f'"{self.kind}" does not support multiclass classification.', token=self.kind
            )

    def fit(self, train: Examples, fitting: Fitting) -> State:
        from sklearn.utils import get_tags

        estimator = self._create_estimator()
        arguments = resolve_arguments(self.estimator_class, self.params)
        defaults = {"random_state": fitting.seed, "n_jobs": fitting.threads}
        unset = estimator.get_params(deep=False).keys() - arguments.keys()
        estimator.set_params(**{name: defaults[name] for name in defaults if name in unset})
        scaler = TargetScaler()
        if self.scale_labels:
            scaler = TargetScaler.from_labels(
                train.labels, "poisson" if has_log_link(estimator) else "squared"
            )
        labels = scaler.transform(train.labels)
        weight_arguments = self._get_weight_arguments(estimator, train)
        state: State = {"scale": scaler.to_json()}
        if self.inputs == "scaled":
            accepts_sparse = get_tags(estimator).input_tags.sparse
            state |= DesignMatrixEncoder.fit(train.features, accepts_sparse).to_state()
        y = labels.values
        if labels.target.task != "regression":
            # A fold may lack a class, and some libraries require consecutive codes.
            state["seen"], y = np.unique(labels.values, return_inverse=True)
            state |= {"classes": labels.target.output_count, "rows": len(labels)}
            if len(state["seen"]) == 1:
                return state
            estimator.set_params(**translate_labels(arguments, labels))
            estimator = _ensure_predict_proba(estimator, y)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'n_jobs' has no effect")  # set above by default
            estimator.fit(self._encode_features(train.features, state), y, **weight_arguments)
        return state | serialize_estimator(estimator, self.estimator_class)

    def restore(self, state: State) -> Any:
        has_one_class = "seen" in state and len(state["seen"]) == 1
        estimator = None if has_one_class else deserialize_estimator(state, self.estimator_class)
        return state, estimator

    def predict(self, features: Matrix, restored: Any) -> Array:
        state, estimator = restored
        inputs = self._encode_features(features, state)
        if "seen" not in state:
            return TargetScaler.from_json(state["scale"]).inverse_transform(
                np.asarray(estimator.predict(inputs), float)
            )
        # Additive smoothing with one pseudo-row keeps every probability above zero.
        values = np.full((len(features), state["classes"]), 1 / state["classes"] / state["rows"])
        values[:, state["seen"]] += 1 if estimator is None else estimator.predict_proba(inputs)
        return np.asarray(values / values.sum(axis=1, keepdims=True))

    def _create_estimator(self) -> Any:
        return self.estimator_class(**resolve_arguments(self.estimator_class, self.params))

    def _check_params(self) -> None:
        try:
            validate_estimator_params(self._create_estimator())
        except (TypeError, ValueError) as error:
            raise SpecError(
                f'"{self.kind}" has invalid params: {error}', token=self.kind
            ) from error

    def _get_weight_arguments(self, estimator: Any, train: Examples) -> dict[str, Array]:
        from sklearn.utils.validation import has_fit_parameter

        weights = train.labels.weights
        if self.ignore_weights or np.ptp(weights) == 0:
            return {}
        if not has_fit_parameter(estimator, "sample_weight"):
            raise SpecError(
                f'the rows have weights, but "{self.kind}" takes no sample_weight. Choose another '
                'model, or set "ignore_weights: true".'
            )
        return {"sample_weight": weights}

    def _encode_features(self, features: Matrix, state: State) -> Any:
        if self.inputs == "raw":
            return features.to_dense().dense
        return DesignMatrixEncoder.from_state(state).transform(features).astype(float)


def _ensure_predict_proba(classifier: Any, codes: Array) -> Any:
    """Return `classifier`, with cross-validated calibration if it lacks `predict_proba`."""
    from sklearn.calibration import CalibratedClassifierCV

    if hasattr(classifier, "predict_proba"):
        return classifier
    name = type(classifier).__name__
    min_class_count = int(np.bincount(codes).min())
    if not hasattr(classifier, "decision_function"):
        raise SpecError(
            f'{name} needs "predict_proba" or "decision_function" to give probabilities.'
        )
    if min_class_count < 2:
        raise DataError(f"{name} needs two rows of each class in every fold to give probabilities.")
    return CalibratedClassifierCV(classifier, cv=min(3, min_class_count), ensemble=False)
