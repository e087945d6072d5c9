"""Gradient boosting with CatBoost, whose symmetric trees are often best on small data."""

import io
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from foldloom.dataset.labels import Labels
from foldloom.dataset.matrix import Matrix
from foldloom.metrics.losses import Loss, get_deviance_power
from foldloom.models.base import Examples, Fitting
from foldloom.models.boosting.base import Booster, resolve_column_fraction
from foldloom.models.params.catboost import CATBOOST
from foldloom.models.params.table import ParameterTable
from foldloom.spec.schema import ProblemType
from foldloom.spec.search import ParameterRange, make_numeric_range
from foldloom.store.state import State
from foldloom.utils.arrays import Array, apply_softmax

_VARYING_METADATA = ("model_guid", "train_finish_time", "training", "output_options")
_UNSEEN_CLASS_PROBABILITY = 1e-4  # for a class without training rows
_MAX_TWEEDIE_POWER = 1.999  # CatBoost's Tweedie loss excludes 2, the gamma deviance
_HUBER_WIDTH = re.compile(r"Huber:delta=(\d*\.?\d+(?:[eE][-+]?\d+)?)")
_BOOTSTRAP_PARAMS = ("subsample", "bagging_temperature", "mvs_reg")


class CatBoost(Booster):
    """The `catboost` model kind."""

    libraries: ClassVar[tuple[str, ...]] = ("catboost",)
    parameter_table: ClassVar[ParameterTable] = CATBOOST
    classification_early_stopping_factor: ClassVar[int] = 4  # its validation loss is noisier

    learning_rate: float = Field(0.06, gt=0, le=1)
    categories: Literal["native", "codes"] = "codes"
    robust_loss: Literal["huber"] = "huber"
    depth: int = Field(6, ge=1, le=16)
    rsm: Annotated[float, Field(gt=0, le=1)] | Literal["auto"] = "auto"
    random_strength: float = Field(0.2, ge=0)
    l2_leaf_reg: float = Field(1.0, ge=0)
    border_count: int = Field(63, ge=1, le=65535)

    def train_booster(
        self, train: Examples, fitting: Fitting, rounds: int, validation_set: Examples | None
    ) -> tuple[State, Sequence[float]]:
        params = self._build_params(train, fitting) | {"iterations": rounds}
        train_pool = self._build_pool(*_ensure_nonconstant_features(train))
        if validation_set is not None:
            validation_pool = self._build_pool(validation_set.features, validation_set.labels)
            booster = _fit_catboost(
                params | {"early_stopping_rounds": self.get_early_stopping_rounds(train)},
                train_pool,
                validation_pool,
            )
            # The curves are in no fixed order, and their names may gain or lose options.
            curves = booster.evals_result_["validation"]
            metric = params.get("eval_metric", params["loss_function"])
            other_metrics = [name for name in curves if name != params["loss_function"]]
            if metric not in curves:
                metric = other_metrics[0] if other_metrics else next(iter(curves))
            return {}, curves[metric]
        booster = _fit_catboost(params, train_pool, None)
        metadata = booster.get_metadata()
        for key in set(metadata) & set(_VARYING_METADATA):  # equal fits must give equal bytes
            del metadata[key]
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "booster.cbm")
            booster.save_model(path)
            state: State = {"booster.cbm": path.read_bytes()}
        if train.labels.target.task == "multiclass":
            counts = np.bincount(train.labels.values, minlength=train.labels.target.output_count)
            return state | {"seen": counts > 0}, []
        return state, []

    def restore(self, state: State) -> Any:
        import catboost

        return {**state, "booster": catboost.CatBoost().load_model(blob=state["booster.cbm"])}

    def predict_outputs(self, features: Matrix, restored: Any) -> Any:
        scores = restored["booster"].predict(
            self._build_pool(features), "RawFormulaVal", thread_count=1
        )
        link = restored.get("link", "log" if restored.get("log link") else "identity")
        if restored["task"] == "binary" or link in ("logit", "one_vs_all"):
            values = np.exp(-np.logaddexp(0, -scores))
        elif restored["task"] == "multiclass":
            values = apply_softmax(scores)
        else:
            values = np.exp(scores) if link == "log" else scores
        return np.where(restored.get("seen", True), values, _UNSEEN_CLASS_PROBABILITY)

    def compute_contributions(self, features: Matrix, restored: Any) -> Array:
        booster = restored["booster"]
        pool = self._build_pool(features)
        shap_values = booster.get_feature_importance(pool, "ShapValues", thread_count=1)
        is_class_present = restored.get("seen", [True])  # a class without rows has no output
        by_output = np.zeros((len(features), len(is_class_present), features.width + 1))
        shap_values = np.reshape(shap_values, (len(features), -1, features.width + 1))
        by_output[:, is_class_present] = shap_values[
            :, : sum(is_class_present)
        ]  # CatBoost pads one class to two
        return by_output

    def get_feature_importances(self, restored: Any, feature_count: int) -> Array:
        importances = restored["booster"].get_feature_importance(None, "PredictionValuesChange")
        return np.asarray(np.nan_to_num(importances))

    def search_space(self) -> dict[str, ParameterRange]:
        return {
            "depth": make_numeric_range(3, 8),
            "rsm": make_numeric_range(0.1, 1.0),
            "random_strength": make_numeric_range(0.03, 3.0, log=True),
            "l2_leaf_reg": make_numeric_range(0.3, 30.0, log=True),
        }

    def _build_pool(self, features: Matrix, labels: Labels | None = None) -> Any:
        import catboost
        import pandas as pd

        features = features.to_dense()
        values: Any = features.dense
        if categorical := self.get_native_category_indices(features):
            values = pd.DataFrame(values)
            values[categorical] = values[categorical].fillna(-1).astype(int)
        label_arguments = (
            {} if labels is None else {"label": labels.values, "weight": labels.weights}
        )
        return catboost.Pool(values, cat_features=categorical, thread_count=1, **label_arguments)

    def select_default_objective(self, task: ProblemType, loss: Loss) -> str:
        if task != "regression":  # `Logloss` needs both classes in a fold
            return "CrossEntropy" if task == "binary" else "MultiClass"
        if loss == "absolute":
            return "Huber"
        return {None: "RMSE", 1.0: "Poisson"}.get(get_deviance_power(loss), "Tweedie")

    def get_robust_width_key(self) -> str | None:
        has_width = _HUBER_WIDTH.match(str(self.get_param("objective")))
        return self.get_param_key("objective") if has_width else None

    def parse_robust_width(self, value: Any) -> float:
        return float(_HUBER_WIDTH.findall(value)[0])

    def _build_objective_params(self, train: Examples, loss: Loss) -> dict[str, Any]:
        target = train.labels.target
        objective = self.get_objective_name(target.task, loss)
        options = str(self.get_param("objective")).partition(":")[2]
        params: dict[str, Any] = {}
        if target.task == "multiclass":
            params["classes_count"] = target.output_count
        if objective == "Huber":
            options = f"delta={self.robust_width}"
            # The Hessian is zero for large residuals, so Newton steps fail.
            params |= {"eval_metric": "MAE", "leaf_estimation_method": "Gradient"}
        if objective == "Tweedie" and not options:
            options = f"variance_power={min(get_deviance_power(loss) or 1.5, _MAX_TWEEDIE_POWER)}"
        if metric := self.get_param("metric"):
            params["eval_metric"] = metric
        return params | {"loss_function": f"{objective}:{options}" if options else objective}

    def _build_params(self, train: Examples, fitting: Fitting) -> dict[str, Any]:
        user_params = self.get_library_params()
        user_params.pop("od_type", None)  # `early_stopping_rounds` implies its only allowed value
        # Its aliases take other types of value, so it keeps the user's key.
        logging_key = self.get_param_key("logging_level") or "logging_level"
        logging_level = user_params.pop("logging_level", "Silent")
        return {
            **self._build_objective_params(train, fitting.loss),
            **self.get_library_settings(CatBoost),
            "rsm": resolve_column_fraction(self.rsm, train.features),
            "random_seed": fitting.seed,
            "thread_count": fitting.threads,
            "allow_const_label": True,
            "allow_writing_files": False,
            logging_key: logging_level,
            **CATBOOST.derive_values(user_params | {"task": train.labels.target.task}),
            **user_params,
        }


def _fit_catboost(params: dict[str, Any], train_pool: Any, validation_pool: Any) -> Any:
    from catboost import CatBoost, CatBoostError

    # Even when silent, it logs a warning for every class that a fold lacks.
    log_stream = io.StringIO() if params.get("logging_level") == "Silent" else sys.stderr
    options = {"eval_set": validation_pool, "log_cout": log_stream, "log_cerr": log_stream}
    try:
        return CatBoost(params).fit(train_pool, **options)
    except CatBoostError as error:  # sampling by gradient may select no rows
        if "Too few sampling units" not in str(error):
            raise
        params = {name: value for name, value in params.items() if name not in _BOOTSTRAP_PARAMS}
        return CatBoost(params | {"bootstrap_type": "No"}).fit(train_pool, **options)


def _ensure_nonconstant_features(train: Examples) -> tuple[Matrix, Labels]:
    """Append a distinct zero-weight row if all features are constant, which CatBoost rejects."""
    features = train.features.to_dense()
    labels = train.labels
    filled = np.nan_to_num(features.dense, nan=-np.inf)
    if (filled != filled[0]).any():
        return features, labels
    extended = train.take(np.append(np.arange(len(labels)), 0))
    features = extended.features.to_dense()
    features.dense[-1] = features.dense[-1] == 0
    extended.labels.weights[-1] = 0
    return features, extended.labels
