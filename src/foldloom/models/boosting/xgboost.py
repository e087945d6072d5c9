"""Gradient boosting with XGBoost."""

import json
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from foldloom.dataset.matrix import Matrix
from foldloom.dataset.sparse import concat_as_sparse
from foldloom.metrics.losses import Loss, get_deviance_power
from foldloom.models.base import Examples, Fitting
from foldloom.models.boosting.base import Booster
from foldloom.models.device import GpuCapableModel
from foldloom.models.params.table import ParameterTable
from foldloom.models.params.xgboost import XGBOOST
from foldloom.spec.schema import ProblemType
from foldloom.spec.search import ParameterRange, make_numeric_range
from foldloom.store.state import State
from foldloom.utils.arrays import Array

_HUBER_OBJECTIVE = "reg:pseudohubererror"


class XGBoost(Booster, GpuCapableModel):
    """The `xgboost` model kind."""

    libraries: ClassVar[tuple[str, ...]] = ("xgboost",)
    parameter_table: ClassVar[ParameterTable] = XGBOOST

    learning_rate: float = Field(0.05, gt=0)
    categories: Literal["native", "codes"] = "codes"
    robust_loss: Literal["huber", "fair"] = "fair"
    robust_width: float = Field(1.0, gt=0)
    max_depth: int = Field(6, ge=0)  # 0 is no limit
    min_child_weight: float = Field(2.0, ge=0)
    subsample: float = Field(0.7, gt=0, le=1)
    colsample_bytree: float = Field(0.5, gt=0, le=1)
    max_delta_step: float = Field(0.0, ge=0)
    gamma: float = Field(0.0, ge=0)
    reg_alpha: float = Field(0.0, ge=0)
    reg_lambda: float = Field(1.0, ge=0)
    max_bin: int = Field(128, ge=2)

    def train_booster(
        self, train: Examples, fitting: Fitting, rounds: int, validation_set: Examples | None
    ) -> tuple[State, Sequence[float]]:
        import xgboost

        self.check_device_available()
        params = self._build_params(train, fitting)
        is_fair = self.get_objective_name(train.labels.target.task, fitting.loss) == "fair"
        custom_objective = self._compute_fair_derivatives if is_fair else None
        category_indices = set(self.get_native_category_indices(train.features))
        feature_types = [
            "c" if index in category_indices else "q" for index in range(train.features.width)
        ]

        def build_dataset(examples: Examples, reference: Any = None) -> Any:
            options: dict[str, Any] = {
                "weight": examples.labels.weights,
                "feature_types": feature_types,
                "enable_categorical": bool(category_indices),
                "nthread": params["nthread"],
            }
            data = _to_library_input(examples.features), examples.labels.values
            if params.get("tree_method") in ("exact", "approx"):  # which need the unbinned values
                return xgboost.DMatrix(*data, **options)
            return xgboost.QuantileDMatrix(*data, max_bin=self.max_bin, ref=reference, **options)

        train_dataset = build_dataset(train)
        if validation_set is None:
            booster = xgboost.train(params, train_dataset, rounds, obj=custom_objective)
            return {"booster.ubj": bytes(booster.save_raw("ubj"))}, []
        history: dict[str, Any] = {}
        xgboost.train(
            params,
            train_dataset,
            rounds,
            obj=custom_objective,
            evals=[(build_dataset(validation_set, train_dataset), "validation")],
            evals_result=history,
            early_stopping_rounds=self.get_early_stopping_rounds(train),
            maximize=self.get_stopping_metric().greater_is_better,
            verbose_eval=False,
        )
        return {}, list(history["validation"].values())[-1]

    def restore(self, state: State) -> Any:
        import xgboost

        booster = xgboost.Booster(model_file=bytearray(state["booster.ubj"]))
        booster.set_param({"nthread": 1, "device": "cpu"})
        return {**state, "booster": booster}

    def predict_outputs(self, features: Matrix, restored: Any) -> Any:
        return restored["booster"].inplace_predict(_to_library_input(features))

    def compute_contributions(self, features: Matrix, restored: Any) -> Array:
        import xgboost

        booster = restored["booster"]
        dataset = xgboost.DMatrix(
            _to_library_input(features),
            feature_types=booster.feature_types,
            enable_categorical=True,
        )
        return np.asarray(booster.predict(dataset, pred_contribs=True, strict_shape=True))

    def get_feature_importances(self, restored: Any, feature_count: int) -> Array:
        by_name = restored["booster"].get_score(importance_type="total_gain")
        return np.array([by_name.get(f"f{index}", 0.0) for index in range(feature_count)])

    def search_space(self) -> dict[str, ParameterRange]:
        return {
            "max_depth": make_numeric_range(2, 10),
            "min_child_weight": make_numeric_range(0.1, 100.0, log=True),
            "colsample_bytree": make_numeric_range(0.1, 1.0),
            "subsample": make_numeric_range(0.5, 1.0),
            "reg_lambda": make_numeric_range(0.1, 100.0, log=True),
        }

    def select_default_objective(self, task: ProblemType, loss: Loss) -> str:
        if task != "regression":
            return "binary:logistic" if task == "binary" else "multi:softprob"
        if loss == "absolute":
            return "fair" if self.robust_loss == "fair" else _HUBER_OBJECTIVE
        by_power = {None: "reg:squarederror", 1.0: "count:poisson", 2.0: "reg:gamma"}
        return by_power.get(get_deviance_power(loss), "reg:tweedie")

    def get_robust_width_key(self) -> str | None:
        return self.get_param_key("huber_slope")

    def _build_objective_params(self, train: Examples, loss: Loss) -> dict[str, Any]:
        target, power = train.labels.target, get_deviance_power(loss)
        objective = self.get_objective_name(target.task, loss)
        params: dict[str, Any] = {"objective": objective}
        if target.task == "multiclass":
            params["num_class"] = target.output_count
        if objective in ("fair", _HUBER_OBJECTIVE):
            # The Hessian of a robust loss is near zero for large residuals, so cap the steps.
            params |= {
                "objective": _HUBER_OBJECTIVE,
                "huber_slope": self.robust_width,
                "eval_metric": "mae",
                "base_score": 0.0,
                "max_delta_step": self.max_delta_step or 2.0,
            }
        if self.get_objective(objective).link == "log":
            params |= {"max_delta_step": self.max_delta_step or 0.7, "base_score": 1.0}
        if objective == "reg:tweedie" and power is not None and 1 < power < 2:
            params["tweedie_variance_power"] = self.get_param("tweedie_variance_power") or power
        if objective == "reg:quantileerror":
            params["quantile_alpha"] = self.get_param("quantile_alpha") or 0.5
        if metric := self.get_param("metric"):
            params["eval_metric"] = metric
        return params

    def _compute_fair_derivatives(self, predictions: Array, data: Any) -> tuple[Array, Array]:
        """Return the gradient and Hessian of the Fair loss, which XGBoost does not provide."""
        residuals = predictions - data.get_label()
        weights = data.get_weight()
        damping = self.robust_width / (np.abs(residuals) + self.robust_width)
        return weights * residuals * damping, weights * damping**2

    def _build_params(self, train: Examples, fitting: Fitting) -> dict[str, Any]:
        user_params = self.get_library_params()
        # XGBoost would read a list as a repeated parameter.
        signs = user_params.get("monotone_constraints")
        if isinstance(signs, list):
            user_params["monotone_constraints"] = tuple(signs)
        groups = user_params.get("interaction_constraints")
        if isinstance(groups, list):
            user_params["interaction_constraints"] = json.dumps(groups)
        return {
            **self.get_library_settings(XGBoost),
            "seed": fitting.seed,
            "nthread": fitting.threads,
            **user_params,
            **self._build_objective_params(train, fitting.loss),
        }


def _to_library_input(features: Matrix) -> Any:
    if features.sparse is None:
        return features.dense
    return concat_as_sparse(features.dense, features.sparse)
