"""The interface of calibrators, blends and corrections, and their cross-fitted selection."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.ensemble.oof import MIN_FIT_ROWS, OutOfFoldIndex
from foldloom.ensemble.selection import select_predictions
from foldloom.metrics.builtin import Metric
from foldloom.utils.arrays import Array, sample_row_indices

FittedParameters = dict[str, Any]  # JSON data, kept in the saved model's manifest
_Objective = Callable[[Array], tuple[float, Array]]


class Combiner:
    """A function of one or more out-of-fold predictions: a calibrator, a blend or a correction."""

    name: ClassVar[str]
    max_fit_rows: ClassVar[int | None] = None  # a sample suffices for a few parameters

    def fit(self, members: Sequence[Array], labels: Labels, metric: Metric) -> FittedParameters:
        """Return the parameters that minimise the loss of `metric` for `members` on `labels`."""
        raise NotImplementedError

    @staticmethod
    def apply(members: Sequence[Array], parameters: FittedParameters) -> Array:
        """Return the predictions that the fitted `parameters` make of `members`."""
        raise NotImplementedError


@dataclass(frozen=True)
class CombinerSelection:
    """A fitted combiner or a single member, with the cross-fitted predictions of the selection."""

    predictions: Array
    member_index: int | None = None
    combiner_name: str | None = None
    fitted_parameters: FittedParameters | None = None


def cross_fit_combiner(
    combiner: Combiner, members: Sequence[Array], oof_index: OutOfFoldIndex, metric: Metric
) -> Array:
    """Return each fold's predictions from `combiner` fitted on that fold's training rows.

    `members` and the result cover the rows of `oof_index`. A fold with fewer than `MIN_FIT_ROWS`
    training rows gets the mean of `members`.
    """
    values = np.mean(members, axis=0)
    for split in oof_index.make_cross_fitting_splits():
        if len(split.train) >= MIN_FIT_ROWS:
            parameters = _fit_combiner(combiner, members, oof_index.labels, split.train, metric)
            values[split.validation] = combiner.apply(
                [member[split.validation] for member in members], parameters
            )
    return np.asarray(values)


def select_combiner(
    candidates: Sequence[Combiner],
    members: Sequence[Array],
    oof_index: OutOfFoldIndex,
    metric: Metric,
    *,
    allow_single_member: bool = True,
    require_significance: bool = True,
) -> CombinerSelection:
    """Select one of `candidates` or a single member by `metric`, with `select_predictions`.

    The default is the member if there is only one, and otherwise the first of `candidates`.
    `allow_single_member` applies where there are several.
    `require_significance` is as in `select_predictions`.
    """
    options: list[Combiner | int] = [*candidates]
    if len(members) == 1:
        options.insert(0, 0)
    elif allow_single_member:
        options += range(len(members))
    predictions = [
        members[option]
        if isinstance(option, int)
        else cross_fit_combiner(option, members, oof_index, metric)
        for option in options
    ]
    index, values = select_predictions(
        predictions, oof_index, metric, require_significance=require_significance
    )
    selected = options[index]
    if isinstance(selected, int):
        return CombinerSelection(values, member_index=selected)
    parameters = _fit_combiner(selected, members, oof_index.labels, np.arange(len(values)), metric)
    return CombinerSelection(values, combiner_name=selected.name, fitted_parameters=parameters)


def _fit_combiner(
    combiner: Combiner, members: Sequence[Array], labels: Labels, rows: Array, metric: Metric
) -> FittedParameters:
    if combiner.max_fit_rows and len(rows) > combiner.max_fit_rows:
        rows, labels = _sample_rows(rows, labels, combiner.max_fit_rows)
    else:
        labels = labels.take(rows)
    return combiner.fit([member[rows] for member in members], labels, metric)


def _sample_rows(rows: Array, labels: Labels, size: int) -> tuple[Array, Labels]:
    """Return `size` of `rows`, equally many per class and reweighted, so rare classes keep all."""
    if not labels.target.classes:
        rows = rows[sample_row_indices(len(rows), size)]
        return rows, labels.take(rows)
    rows_by_class = [rows[labels.values[rows] == code] for code in np.unique(labels.values[rows])]
    samples = []
    weight_factors = []
    for class_rows in rows_by_class:
        sample = class_rows[sample_row_indices(len(class_rows), size // len(rows_by_class))]
        samples.append(sample)
        weight_factors.append(np.full(len(sample), len(class_rows) / len(sample)))
    rows = np.concatenate(samples)
    labels = labels.take(rows)
    return rows, replace(labels, weights=labels.weights * np.concatenate(weight_factors))


def minimize_objective(
    function: _Objective,
    start: Array,
    bounds: Sequence[tuple[float | None, float | None]] | None = None,
) -> Array:
    """Minimise `function`, which returns a value and its gradient, from `start` within `bounds`."""
    from scipy.optimize import minimize

    # Relative to its first value, so that the tolerances suit a target of any size.
    scale = abs(function(start)[0]) or 1.0

    def compute_scaled(point: Array) -> tuple[float, Array]:
        value, gradient = function(point)
        return value / scale, gradient / scale

    options = {"maxiter": 100, "ftol": 1e-10, "gtol": 1e-7}
    return np.asarray(
        minimize(
            compute_scaled, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x
    )
