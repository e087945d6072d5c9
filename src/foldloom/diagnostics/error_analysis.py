"""Analyse the errors of out-of-fold predictions with curves and tables."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.diagnostics.charts import Chart, ChartAxis, format_compact_number
from foldloom.metrics.losses import Loss, compute_loss_and_gradient
from foldloom.utils.arrays import Array, compute_weighted_median, sample_row_indices

_BIN_COUNT = 10
_MAX_ROC_CURVES = 6
_MAX_CONFUSION_CLASSES = 20  # the most frequent ones
_MAX_SCATTER_POINTS = 800
_MAX_CURVE_POINTS = 120


@dataclass(frozen=True)
class Heatmap:
    """Describe a table of `values` whose cells have `shades` from 0 to 1."""

    columns: list[str]
    rows: list[str]
    values: Array
    shades: Array
    format_value: Callable[[float], str]


@dataclass(frozen=True)
class ErrorDiagnostics:
    """Build the report's figures for predictions of `labels` under `loss`."""

    labels: Labels
    loss: Loss

    def build_figures(
        self, final: Array, models: Mapping[str, Array], uncalibrated: Mapping[str, Array]
    ) -> dict[str, Any]:
        """Return the charts and heatmaps, under the keys that the report's template uses.

        `final` is the final prediction, and `models` holds each model's predictions. `uncalibrated`
        holds those of the calibrated models before calibration.
        """
        reliability = [self._build_reliability_chart("final prediction", {"final": final})]
        for name, values in models.items():
            stages = (
                {"before": uncalibrated[name], "after": values} if name in uncalibrated else None
            )
            reliability.append(
                self._build_reliability_chart(name, stages or {"not calibrated": values})
            )
        is_regression = self.labels.target.task == "regression"
        return {
            "charts": self._build_residual_charts(final[:, 0])
            if is_regression
            else [self._build_roc_chart(final)],
            "confusion": None if is_regression else self._build_confusion_matrix(final),
            "reliability": reliability,
            "correlations": self._build_correlation_matrix(models) if len(models) > 1 else None,
            "deciles": self._build_decile_losses({"final prediction": final, **models}),
            "deciles_of": "the target" if is_regression else "the final prediction's confidence",
        }

    def _build_reliability_chart(self, title: str, stages: Mapping[str, Array]) -> Chart:
        series = {name: self._compute_reliability_curve(values) for name, values in stages.items()}
        if self.labels.target.task != "regression":
            titles = "predicted probability", "observed share"
        else:
            titles = "prediction", "median label" if self.loss == "absolute" else "mean label"
        return Chart.create_with_diagonal(title, *titles, series, "line dots")

    def _compute_reliability_curve(self, values: Array) -> tuple[Array, Array]:
        """Return the binned predictions and outcomes, pooled over the classes if multiclass."""
        labels = self.labels
        predicted = values[:, labels.target.outcome_columns]
        weights = np.repeat(labels.weights, predicted.shape[1])
        predicted = predicted.ravel()
        actual = labels.get_outcomes().ravel()
        if labels.target.task == "multiclass":  # equal-width bins: most probabilities are near 0
            bin_indices = np.minimum(predicted * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
            bins = [np.flatnonzero(bin_indices == index) for index in np.unique(bin_indices)]
        else:
            bins = _split_into_deciles(predicted)

        def compute_centre(data: Array, rows: Array) -> float:
            if self.loss == "absolute":
                return float(compute_weighted_median(data[rows], weights[rows]))
            return float(np.average(data[rows], weights=weights[rows]))

        x = np.array([compute_centre(predicted, rows) for rows in bins])
        y = np.array([compute_centre(actual, rows) for rows in bins])
        return x, y

    def _get_frequent_classes(self, max_count: int) -> Array:
        counts = np.bincount(self.labels.values, None, self.labels.target.output_count)
        return np.sort(
            np.argsort(-counts, kind="stable")[: min(max_count, np.count_nonzero(counts))]
        )

    def _build_roc_chart(self, final: Array) -> Chart:
        from sklearn.metrics import roc_curve

        labels = self.labels
        series = {}
        codes = self._get_frequent_classes(_MAX_ROC_CURVES)
        plotted_codes = codes[labels.target.outcome_columns] if len(codes) > 1 else ()
        for code in plotted_codes:
            x, y, _ = roc_curve(labels.values == code, final[:, code], sample_weight=labels.weights)
            point_indices = np.unique(np.linspace(0, len(x) - 1, _MAX_CURVE_POINTS).astype(int))
            series[labels.target.class_names[code]] = x[point_indices], y[point_indices]
        axes = ChartAxis("false positive rate", 0, 1), ChartAxis("true positive rate", 0, 1)
        return Chart("ROC", *axes, series, (np.array([0, 1]), np.array([0, 1])))

    def _build_confusion_matrix(self, final: Array) -> Heatmap:
        class_count = self.labels.target.output_count
        codes = self._get_frequent_classes(_MAX_CONFUSION_CLASSES)
        pairs = self.labels.values.astype(int) * class_count + final.argmax(axis=1)
        counts = np.bincount(pairs, None, class_count**2).reshape(class_count, class_count)[codes]
        fractions = counts / counts.sum(axis=1, keepdims=True)
        names = [self.labels.target.class_names[code] for code in codes]
        return Heatmap(names, names, counts[:, codes], fractions[:, codes], "{:,}".format)

    def _build_residual_charts(self, final: Array) -> list[Chart]:
        rows = sample_row_indices(len(final), _MAX_SCATTER_POINTS)
        predicted = final[rows]
        actual = self.labels.values[rows]
        x = ChartAxis.from_values("prediction", predicted)
        y = ChartAxis.from_values("residual", actual - predicted)
        zero_line = np.array([x.low, x.high]), np.zeros(2)
        pairs = {"": (predicted, actual)}
        return [
            Chart.create_with_diagonal("Labels", "prediction", "label", pairs, "dots"),
            Chart("Residuals", x, y, {"": (predicted, actual - predicted)}, zero_line, "dots"),
        ]

    def _build_correlation_matrix(self, models: Mapping[str, Array]) -> Heatmap:
        centred = [(values - values.mean(axis=0)).ravel() for values in models.values()]
        with warnings.catch_warnings(action="ignore"):  # a model may predict a constant
            matrix = np.nan_to_num(np.corrcoef(centred))
        shades = (matrix - matrix.min()) / (np.ptp(matrix) or 1)
        return Heatmap(list(models), list(models), matrix, shades, "{:.3f}".format)

    def _build_decile_losses(self, models: Mapping[str, Array]) -> Heatmap:
        final = next(iter(models.values()))
        is_regression = self.labels.target.task == "regression"
        sort_values = self.labels.values if is_regression else final.max(axis=1)
        bins = _split_into_deciles(sort_values)

        def compute_bin_losses(values: Array) -> list[float]:
            return [
                compute_loss_and_gradient(self.loss, self.labels.take(rows), values[rows])[0]
                for rows in bins
            ]

        losses = np.array([compute_bin_losses(values) for values in models.values()])
        spans = np.ptp(losses, axis=0)
        shades = (losses.max(axis=0) - losses) / np.where(spans > 0, spans, 1)
        return Heatmap(
            [f"≤ {format_compact_number(sort_values[rows].max())}" for rows in bins],
            list(models),
            losses,
            shades,
            format_compact_number,
        )


def _split_into_deciles(values: Array) -> list[Array]:
    return np.array_split(np.argsort(values, kind="stable"), min(_BIN_COUNT, len(values)))
