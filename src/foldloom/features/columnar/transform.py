"""The `transform` block: standardization, and log and power transforms."""

import warnings
from typing import Literal

import numpy as np

from foldloom.dataset.matrix import Matrix
from foldloom.errors import DataError
from foldloom.features.context import Rows
from foldloom.features.numerical import NumericBlock, compute_mean_and_std, extract_numeric_matrix
from foldloom.store.state import State
from foldloom.utils.arrays import Array, compute_skewness

# For each method: the domain as text, and the comparison and bound that test it.
_DOMAINS = {
    "log": ("above 0", np.greater, 0),
    "log1p": ("above -1", np.greater, -1),
    "sqrt": ("of 0 or more", np.greater_equal, 0),
    "box_cox": ("above 0", np.greater, 0),
}
_POWER_METHODS = ("box_cox", "yeo_johnson")


class Transform(NumericBlock):
    """Apply `method` to each numeric column. A new value outside its domain becomes NaN."""

    method: Literal["log", "log1p", "sqrt", "scale", "box_cox", "yeo_johnson"] = "scale"
    min_skew: float | None = None  # columns that are no more skewed than this stay as they are

    def fit(self, rows: Rows) -> State:
        """Return each column's power, mean and scale, or None if `min_skew` skips it."""
        expressions = self.select_columns(rows)
        parameters = [
            self._fit_column(values[~np.isnan(values)], expression)
            for expression, values in zip(
                expressions.values(), extract_numeric_matrix(rows, expressions).T, strict=True
            )
        ]
        return {"columns": expressions, "fitted": parameters}

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return the transformed columns of `rows`. A skipped column is unchanged."""
        expressions = state["columns"]
        features = {}
        for name, values, parameters in zip(
            expressions, extract_numeric_matrix(rows, expressions).T, state["fitted"], strict=True
        ):
            if parameters is None:
                features[name] = values
                continue
            transformed = self._apply_method(
                np.where(self._is_in_domain(values), values, np.nan), parameters["power"]
            )
            features[f"{self.method}({name})"] = (transformed - parameters["centre"]) / parameters[
                "spread"
            ]
        return Matrix.of(features, len(rows))

    def _fit_column(self, values: Array, expression: str) -> dict[str, float] | None:
        if self.min_skew is not None and compute_skewness(values) <= self.min_skew:
            return None
        invalid = values[~self._is_in_domain(values)]
        if len(invalid):
            raise DataError(
                f'"{self.method}" needs values {_DOMAINS[self.method][0]}, but "{expression}" '
                f'holds {invalid.min():g}. Add a constant to it, or use "yeo_johnson".',
                token=expression,
            )
        parameters = {"power": 1.0, "centre": 0.0, "spread": 1.0}
        if self.method in _POWER_METHODS and _has_variance(values):
            from sklearn.preprocessing import PowerTransformer

            transformer = PowerTransformer(self.method.replace("_", "-"), standardize=False)
            with warnings.catch_warnings(action="ignore"):  # the optimizer may overflow
                parameters["power"] = float(transformer.fit(values[:, None]).lambdas_[0])
        # A power transform can compress values below float32 resolution, so it is standardized too.
        if self.method in (*_POWER_METHODS, "scale") and len(values):
            [mean], [std] = compute_mean_and_std(
                self._apply_method(values, parameters["power"])[:, None]
            )
            parameters |= {"centre": float(mean), "spread": float(std)}
        return parameters

    def _is_in_domain(self, values: Array) -> Array:
        _, compare, bound = _DOMAINS.get(self.method, ("", np.greater, -np.inf))
        return np.asarray(compare(values, bound))

    def _apply_method(self, values: Array, power: float) -> Array:
        if self.method == "box_cox":
            return _apply_box_cox(np.log(values), power)
        if self.method == "yeo_johnson":
            logs = np.log1p(np.abs(values))
            return np.where(
                values < 0, -_apply_box_cox(logs, 2 - power), _apply_box_cox(logs, power)
            )
        return values if self.method == "scale" else np.asarray(getattr(np, self.method)(values))


def _apply_box_cox(logs: Array, power: float) -> Array:
    with np.errstate(over="ignore"):  # `Matrix` clips values that overflow
        return np.asarray(np.expm1(power * logs) / power) if power else logs


def _has_variance(values: Array) -> bool:
    return bool(len(values) and values.min() < values.max())
