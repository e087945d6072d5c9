"""Linear and logistic models."""

import warnings
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from foldloom.dataset.labels import Labels
from foldloom.dataset.matrix import Matrix
from foldloom.errors import SpecError
from foldloom.models.base import Examples, Fitting, Model
from foldloom.models.lbfgs import Coefficients, convert_scores_to_predictions, fit_linear_lbfgs
from foldloom.models.preprocessing.design_matrix import DesignMatrixEncoder
from foldloom.models.preprocessing.target_scaler import TargetScaler
from foldloom.spec.base import make_validation_error
from foldloom.spec.schema import ProblemType
from foldloom.spec.search import ParameterRange, make_numeric_range
from foldloom.store.state import State
from foldloom.utils.arrays import Array, compute_weighted_median

_PENALTIES = 4096 / 4.0 ** np.arange(10)  # strongest first: those fit fastest
_DEFAULT_PENALTY = 4.0  # where there are too few rows to choose one
_MIN_PENALTY = 1e-4  # just enough to make the solution unique with collinear columns
# The penalty is added to the summed loss, so the best one on a sample also suits all rows.
_MAX_SEARCH_ROWS = 12_000
_SEARCH_FOLD_COUNT = 4


class LinearModel(Model):
    """The `linear` model kind: linear regression, or logistic regression for classification."""

    libraries: ClassVar[tuple[str, ...]] = ("scikit-learn",)

    method: Literal["ridge", "ols", "bayesian_ridge", "elastic_net", "svr"] = "ridge"
    penalty: float | None = Field(None, gt=0)  # if None, selected by cross-validation
    l1_ratio: float = Field(0.5, gt=0, le=1)  # for elastic_net

    @model_validator(mode="after")
    def _check_penalty_is_used(self) -> Self:
        if self.penalty and self.method in ("ols", "bayesian_ridge"):
            raise make_validation_error(
                f'{self.method} takes no penalty. Use "method: ridge".', "penalty"
            )
        return self

    def check_labels(self, task: ProblemType, min_label: float) -> None:
        super().check_labels(task, min_label)
        if task != "regression" and self.method in ("bayesian_ridge", "svr"):
            raise SpecError(
                f"{self.method} supports only regression, but the task is {task}. For "
                "classification, choose ridge, elastic_net or ols, which are then logistic.",
                token=self.method,
            )

    def search_space(self) -> dict[str, ParameterRange]:
        if self.method in ("ols", "bayesian_ridge"):
            return {}
        space = {"penalty": make_numeric_range(0.01, 4096.0, log=True)}
        if self.method == "elastic_net":
            space["l1_ratio"] = make_numeric_range(0.05, 1.0)
        return space

    def fit(self, train: Examples, fitting: Fitting) -> State:
        encoder = DesignMatrixEncoder.fit(
            train.features, allow_sparse=self.method != "bayesian_ridge"
        )
        scaler = TargetScaler.from_labels(train.labels)
        inputs = encoder.transform(train.features)
        labels = scaler.transform(train.labels)
        centre = np.zeros(inputs.shape[1], np.float32)
        if not encoder.is_sparse:  # centring makes the solvers converge much faster
            centre = inputs.mean(axis=0)
            inputs -= centre
        penalty = self.penalty or _MIN_PENALTY
        initial = None
        if self.penalty is None and self.method not in ("ols", "bayesian_ridge"):
            penalty, initial = self._search_penalty(inputs, labels, fitting)
        coefficients = self._fit_coefficients(inputs, labels, fitting, penalty, initial)
        return encoder.to_state() | {
            "slopes": coefficients.slopes * scaler.spread,
            "intercept": scaler.inverse_transform(
                coefficients.intercept - centre @ coefficients.slopes
            ),
            "penalty": penalty,
        }

    def predict(self, features: Matrix, restored: Any) -> Array:
        inputs = DesignMatrixEncoder.from_state(restored).transform(features)
        return convert_scores_to_predictions(
            Coefficients(restored["slopes"], restored["intercept"]).compute_scores(inputs)
        )

    def _search_penalty(
        self, inputs: Any, labels: Labels, fitting: Fitting
    ) -> tuple[float, Coefficients | None]:
        """Lower the penalty until the validation loss stops improving.

        Return the best penalty, and its coefficients on the first split as a warm start.
        """
        folds = [
            (
                inputs[train_rows],
                labels.take(train_rows),
                inputs[validation_rows],
                labels.take(validation_rows),
            )
            for train_rows, validation_rows in _make_search_splits(labels, fitting.seed)
        ]
        if not folds:
            return _DEFAULT_PENALTY, None
        warm_starts: list[Coefficients | None] = [None] * len(folds)
        best = (_DEFAULT_PENALTY, warm_starts[0])
        best_loss = np.inf
        first_train_row_count = len(folds[0][1])
        for penalty in _PENALTIES.tolist():
            loss = 0.0
            for index, fold in enumerate(folds):
                train_inputs, train_labels, validation_inputs, validation_labels = fold
                coefficients = self._fit_coefficients(
                    train_inputs,
                    train_labels,
                    fitting,
                    penalty,
                    warm_starts[index],
                    is_approximate=True,
                )
                warm_starts[index] = coefficients
                loss += coefficients.compute_loss(
                    validation_inputs, validation_labels, fitting.loss
                )
            if loss < best_loss:
                best = (penalty, warm_starts[0])
                best_loss = loss
            # Under a stronger penalty the slopes are near zero, and a higher loss is only noise.
            elif penalty < first_train_row_count / 16:
                break
        return best

    def _fit_coefficients(
        self,
        inputs: Any,
        labels: Labels,
        fitting: Fitting,
        penalty: float,
        initial: Coefficients | None,
        is_approximate: bool = False,
    ) -> Coefficients:
        constant = Coefficients.create_intercept_only(inputs.shape[1], labels)
        if not inputs.shape[1] or np.ptp(labels.values) == 0:
            return constant
        if fitting.loss == "absolute" and self.method == "ridge":
            max_iterations = 30 if is_approximate else 150
            return fit_linear_lbfgs(
                inputs, labels, "absolute", penalty, initial or constant, max_iterations
            )
        labels = replace(labels, weights=labels.weights / labels.weights.mean())
        from sklearn.exceptions import ConvergenceWarning

        # Iterations are limited on purpose: full convergence does not improve the score.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            if labels.target.task == "regression":
                return self._fit_regressor(inputs, labels, fitting, penalty)
            return self._fit_classifier(inputs, labels, fitting, penalty, initial, is_approximate)

    def _fit_regressor(
        self, inputs: Any, labels: Labels, fitting: Fitting, penalty: float
    ) -> Coefficients:
        from sklearn import linear_model, svm

        is_absolute_loss = fitting.loss == "absolute"
        if self.method == "svr":
            loss = "epsilon_insensitive" if is_absolute_loss else "squared_epsilon_insensitive"
            solver = svm.LinearSVR(C=1 / penalty, loss=loss, random_state=fitting.seed)
        elif self.method == "elastic_net":
            solver = linear_model.ElasticNet(penalty / len(labels), l1_ratio=self.l1_ratio)
        elif self.method == "bayesian_ridge":
            solver = linear_model.BayesianRidge()
        else:
            solver = linear_model.Ridge(penalty)
        inputs = inputs.astype(float)
        solver.fit(inputs, labels.values, sample_weight=labels.weights)
        intercept = np.ravel(solver.intercept_)
        if is_absolute_loss:
            residuals = labels.values - inputs @ solver.coef_
            intercept = compute_weighted_median(residuals[None], labels.weights[None])
        return Coefficients(solver.coef_[:, None], intercept)

    def _fit_classifier(
        self,
        inputs: Any,
        labels: Labels,
        fitting: Fitting,
        penalty: float,
        initial: Coefficients | None,
        is_approximate: bool,
    ) -> Coefficients:
        from sklearn.linear_model import LogisticRegression

        solver = LogisticRegression(
            solver="lbfgs",
            warm_start=True,
            max_iter=30 if is_approximate else 150,
            random_state=fitting.seed,
        )
        # scikit-learn 1.10 replaces `C` with its inverse, `alpha`.
        has_alpha = "alpha" in solver.get_params()
        solver.set_params(**({"alpha": penalty} if has_alpha else {"C": 1 / penalty}))
        if self.method == "elastic_net":
            solver.set_params(solver="saga", l1_ratio=self.l1_ratio, tol=1e-3)
        present_classes = np.unique(labels.values)
        scored_classes = (
            present_classes[1:] if len(present_classes) == 2 else present_classes
        )  # binary: the first class scores 0
        if initial is not None:
            solver.coef_ = initial.slopes[:, scored_classes].T.astype(inputs.dtype)
            solver.intercept_ = initial.intercept[scored_classes].astype(inputs.dtype)
        solver.fit(inputs, labels.values, labels.weights)
        slopes = np.zeros((inputs.shape[1], labels.target.output_count))
        # A class without rows keeps this intercept.
        intercept = np.full(labels.target.output_count, -np.log(len(labels)))
        intercept[present_classes] = 0
        slopes[:, scored_classes] = solver.coef_.T
        intercept[scored_classes] = solver.intercept_
        return Coefficients(slopes, intercept)


def _make_search_splits(labels: Labels, seed: int) -> list[tuple[Array, Array]]:
    """Return (train, validation) row indices, grouped by entity. Large data gets one split."""
    entities = np.unique(labels.entity, return_inverse=True)[1]
    entity_ranks = np.random.default_rng(seed).permutation(entities.max() + 1)[entities]
    rows = np.flatnonzero(labels.weights > 0)
    rows = np.sort(rows[np.argsort(entity_ranks[rows], kind="stable")[:_MAX_SEARCH_ROWS]])
    split_count = int(np.clip(_MAX_SEARCH_ROWS // len(rows), 1, _SEARCH_FOLD_COUNT))
    masks = [entity_ranks[rows] % _SEARCH_FOLD_COUNT == fold for fold in range(split_count)]
    return [(rows[~mask], rows[mask]) for mask in masks if mask.any() and not mask.all()]
