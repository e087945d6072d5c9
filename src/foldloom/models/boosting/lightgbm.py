"""Gradient boosting with LightGBM."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from foldloom.dataset.matrix import Matrix
from foldloom.dataset.sparse import build_csr_matrix, concat_as_sparse
from foldloom.errors import UsageError
from foldloom.metrics.losses import Loss, get_deviance_power
from foldloom.models.base import Examples, Fitting
from foldloom.models.boosting.base import Booster, resolve_column_fraction
from foldloom.models.params.lightgbm import LIGHTGBM
from foldloom.models.params.table import Objective, ParameterTable
from foldloom.spec.base import as_list
from foldloom.spec.schema import ProblemType
from foldloom.spec.search import ParameterRange, make_choice_range, make_numeric_range
from foldloom.store.state import State
from foldloom.utils.arrays import Array

_MAX_BIN_SAMPLE_ROWS = 200_000
_ALMOST_ZERO = np.float32(1e-30)  # just above what LightGBM rounds to zero


class LightGBM(Booster):
    """The `lightgbm` model kind."""

    libraries: ClassVar[tuple[str, ...]] = ("lightgbm",)
    parameter_table: ClassVar[ParameterTable] = LIGHTGBM

    num_leaves: int = Field(31, ge=2)
    min_data_in_leaf: int | None = Field(None, ge=0)  # default: 40, or fewer on small data
    bagging_fraction: float = Field(0.75, gt=0, le=1)
    feature_fraction: Annotated[float, Field(gt=0, le=1)] | Literal["auto"] = 0.5
    lambda_l1: float = Field(0.0, ge=0)
    lambda_l2: float = Field(1.0, ge=0)
    max_bin: int = Field(127, ge=2)
    extra_trees: bool = False

    def train_booster(
        self, train: Examples, fitting: Fitting, rounds: int, validation_set: Examples | None
    ) -> tuple[State, Sequence[float]]:
        import lightgbm

        params = self._build_params(train, fitting)
        categorical = self.get_native_category_indices(train.features)

        def build_dataset(examples: Examples, reference: Any = None) -> Any:
            labels = examples.labels
            return lightgbm.Dataset(
                _to_library_input(examples.features),
                labels.values,
                weight=labels.weights,
                categorical_feature=categorical,
                reference=reference,
                params=params,
            )

        train_dataset = build_dataset(train)
        history: dict[str, Any] = {}
        validation_options: dict[str, Any] = {}
        if validation_set is not None:
            validation_options["valid_sets"] = [build_dataset(validation_set, train_dataset)]
            validation_options["callbacks"] = [lightgbm.record_evaluation(history)]
            if params.get("boosting") != "dart":  # which cannot stop early
                min_delta = float(params.get("early_stopping_min_delta", 0))
                validation_options["callbacks"].append(
                    lightgbm.early_stopping(
                        self.get_early_stopping_rounds(train), verbose=False, min_delta=min_delta
                    )
                )
        booster = lightgbm.train(
            params, train_dataset, rounds, keep_training_booster=True, **validation_options
        )
        if validation_set is not None:
            return {}, next(iter(history["valid_0"].values()))
        state: State = {"booster.txt": booster.model_to_string().encode()}
        # LightGBM's contributions omit the sigmoid's slope, and a forest's division by its trees.
        factor = params.get("sigmoid", 1)
        if params.get("boosting") in ("rf", "random_forest"):
            factor /= max(1, booster.current_iteration())
        return state | {"contribution factor": factor}, []

    def restore(self, state: State) -> Any:
        import lightgbm

        return {**state, "booster": lightgbm.Booster(model_str=state["booster.txt"].decode())}

    def predict_outputs(self, features: Matrix, restored: Any) -> Any:
        return restored["booster"].predict(_to_library_input(features), num_threads=1)

    def compute_contributions(self, features: Matrix, restored: Any) -> Array:
        if b"\nis_linear=1" in restored["booster.txt"]:
            raise UsageError('LightGBM cannot explain a model that was trained with "linear_tree".')
        shap_values = restored["booster"].predict(
            _to_library_input(features), pred_contrib=True, num_threads=1
        )
        if features.sparse is not None:  # one sparse matrix, or one for each class
            shap_values = np.hstack([part.toarray() for part in as_list(shap_values)])
        shap_values = shap_values * restored.get("contribution factor", 1)
        return np.asarray(shap_values).reshape(len(features), -1, features.width + 1)

    def get_feature_importances(self, restored: Any, feature_count: int) -> Array:
        return np.asarray(restored["booster"].feature_importance("gain"))

    def search_space(self) -> dict[str, ParameterRange]:
        return {
            "num_leaves": make_numeric_range(4, 128, log=True),
            "min_data_in_leaf": make_numeric_range(2, 200, log=True),
            "feature_fraction": make_numeric_range(0.1, 1.0),
            "lambda_l2": make_numeric_range(0.01, 100.0, log=True),
            "extra_trees": make_choice_range(False, True),
        }

    def select_default_objective(self, task: ProblemType, loss: Loss) -> str:
        if task != "regression":
            return task
        if loss == "absolute":
            return self.robust_loss
        return {None: "l2", 1.0: "poisson", 2.0: "gamma"}.get(get_deviance_power(loss), "tweedie")

    def get_objective(self, name: str | None) -> Objective:
        objective = super().get_objective(name)
        if self.get_param("reg_sqrt"):
            return replace(objective, link="sqrt", needs_raw_labels=True)
        return objective

    def get_robust_width_key(self) -> str | None:
        is_quantile = self.get_param("objective") == "quantile"  # then `alpha` is its level
        if is_quantile:
            return None
        return self.get_param_key("alpha") or self.get_param_key("fair_c")

    def _build_objective_params(self, train: Examples, loss: Loss) -> dict[str, Any]:
        target, power = train.labels.target, get_deviance_power(loss)
        objective = self.get_objective_name(target.task, loss)
        params: dict[str, Any] = {"objective": objective}
        if target.task == "multiclass":
            params["num_class"] = target.output_count
        if objective in ("huber", "fair"):
            width_key = "alpha" if objective == "huber" else "fair_c"
            params[width_key] = self.robust_width
            if loss == "absolute":
                params["metric"] = "l1"
        if objective == "tweedie" and power is not None and 1 < power < 2:
            params["tweedie_variance_power"] = self.get_param("tweedie_variance_power") or power
        if metric := self.get_param("metric"):
            params["metric"] = metric
        return params

    def _build_params(self, train: Examples, fitting: Fitting) -> dict[str, Any]:
        row_count = len(train.labels)
        user_params = self.get_library_params()
        min_leaf_rows = self.min_data_in_leaf
        if min_leaf_rows is None:
            min_leaf_rows = int(np.clip(row_count // 40, 2, 40))
        is_goss = "goss" in (user_params.get("boosting"), user_params.get("data_sample_strategy"))
        # By default LightGBM benchmarks both histogram layouts, which is not deterministic.
        is_row_wise = user_params.get(
            "force_row_wise", not user_params.get("force_col_wise", train.features.sparse is None)
        )
        return {
            **self.get_library_settings(LightGBM),
            "min_data_in_leaf": min_leaf_rows,
            # Enough rows to find the bin edges and to include any value that could fill a leaf.
            # Sorting all rows can take as long as the boosting.
            "bin_construct_sample_cnt": min(
                max(40 * self.max_bin, 8 * row_count // max(min_leaf_rows, 1)), _MAX_BIN_SAMPLE_ROWS
            ),
            "feature_fraction": resolve_column_fraction(self.feature_fraction, train.features),
            "bagging_freq": int(row_count >= 20 and not is_goss),
            "zero_as_missing": train.features.sparse is not None,
            "seed": fitting.seed,
            "num_threads": fitting.threads,
            "deterministic": True,
            "force_row_wise" if is_row_wise else "force_col_wise": True,
            "verbosity": -1,
            **user_params,
            **self._build_objective_params(train, fitting.loss),
        }


def _to_library_input(features: Matrix) -> Any:
    """Return `features` as a dense array, or as a CSR matrix in which zero means missing.

    LightGBM reads an absent sparse entry as zero. Stored zeros therefore become `_ALMOST_ZERO`, and
    category codes start at 1.
    """
    if features.sparse is None:
        return features.dense
    is_category = np.array([column.levels is not None for column in features.columns], np.float32)
    matrix = concat_as_sparse(features.dense + is_category, features.sparse)
    values = np.where(matrix.data == 0, _ALMOST_ZERO, matrix.data)
    return build_csr_matrix(values, matrix.indices, matrix.indptr, matrix.shape[1])
