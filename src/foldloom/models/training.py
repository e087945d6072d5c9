"""Training of any model under any loss, through a target transform and a loss that it supports."""

from dataclasses import replace
from functools import partial

import numpy as np

from foldloom.dataset.splits.splitters import assign_group_folds
from foldloom.metrics.losses import Loss, get_deviance_power
from foldloom.models.base import TARGET_TRANSFORMER_KEY, Examples, Fitting, Model
from foldloom.models.preprocessing.target_transform import (
    TargetTransformer,
    TargetTransformFunction,
    select_target_transform,
)
from foldloom.store.state import State
from foldloom.utils.arrays import Array

_BIAS_FOLD_COUNT = 3


def select_iteration_count(
    model: Model, train: Examples, validation_set: Examples, fitting: Fitting
) -> int:
    """Run early stopping for `model` on `train` and `validation_set`, with transformed labels."""
    if train.labels.target.task != "regression":
        return model.find_rounds(train, validation_set, fitting)
    transformer = _fit_target_transformer(model, train, fitting.loss)
    is_automatic = model.target in ("auto", "unskew")
    if is_automatic and validation_set.labels.values.min() + transformer.transform.shift <= 0:
        transformer = _fit_target_transformer(model.replace(target="none"), train, fitting.loss)
    return model.find_rounds(
        _transform_examples(train, transformer),
        _transform_examples(validation_set, transformer),
        replace(fitting, loss=transformer.loss),
    )


def fit_model(model: Model, train: Examples, fitting: Fitting) -> State:
    """Train `model` on `train` with the options in `fitting`; return a state for `model.load`.

    For regression, this applies the target transform. If the loss is minimised by the mean, it also
    fits the factor that corrects the bias of the inverse transform.
    """
    fitting = model.ensure_rounds(train, fitting, partial(select_iteration_count, model))
    if train.labels.target.task != "regression":
        return model.fit(train, fitting)
    transformer = _fit_target_transformer(model, train, fitting.loss)
    is_mean_loss = fitting.loss == "squared" or get_deviance_power(fitting.loss) is not None
    predicts_mean = is_mean_loss and model.can_predict_mean()
    transformed = _transform_examples(train, transformer)
    fitting = replace(fitting, loss=transformer.loss)
    if (
        predicts_mean
        and transformer.transform.name != "none"
        and len(train.labels) >= 2 * _BIAS_FOLD_COUNT
    ):
        transformer = transformer.fit_bias_correction(
            train.labels, _predict_out_of_fold(model, transformed, fitting)
        )
    return {**model.fit(transformed, fitting), TARGET_TRANSFORMER_KEY: transformer.to_json()}


def _fit_target_transformer(model: Model, train: Examples, loss: Loss) -> TargetTransformer:
    if model.target != "auto" and model.target != "unskew":
        transform = TargetTransformFunction(model.target, model.shift)
    elif model.allows_automatic_transform():
        transform = select_target_transform(
            train.labels, loss, allow_for_mean_loss=model.target == "unskew"
        )
    else:
        transform = TargetTransformFunction()
    return TargetTransformer.from_labels(train.labels, loss, transform, model.can_fit_deviance())


def _transform_examples(examples: Examples, transformer: TargetTransformer) -> Examples:
    return Examples(
        transformer.transform_features(examples.features),
        transformer.transform_labels(examples.labels),
    )


def _predict_out_of_fold(model: Model, train: Examples, fitting: Fitting) -> Array:
    """Return out-of-fold predictions, because in-sample residuals underestimate the bias."""
    labels = train.labels
    has_enough_entities = len(np.unique(labels.entity)) >= _BIAS_FOLD_COUNT
    groups = labels.entity if has_enough_entities else np.arange(len(labels))
    folds = assign_group_folds(groups, _BIAS_FOLD_COUNT, fitting.seed)
    values = np.empty((len(labels), 1))
    for fold in range(_BIAS_FOLD_COUNT):
        train_rows = np.flatnonzero(folds != fold)
        validation_rows = np.flatnonzero(folds == fold)
        fold_fitting = replace(
            fitting, train_size_ratio=fitting.train_size_ratio * len(train_rows) / len(labels)
        )
        loaded = model.load(model.fit(train.take(train_rows), fold_fitting))
        values[validation_rows] = model.predict_and_validate(
            train.features.take(validation_rows), loaded, labels.target
        )
    return values
