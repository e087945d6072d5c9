"""Score the out-of-fold predictions separately for each cutoff."""

from dataclasses import dataclass

import numpy as np

from foldloom.dataset.labels import Labels
from foldloom.dataset.splits.splitters import split_into_periods
from foldloom.diagnostics.charts import Chart, ChartAxis
from foldloom.ensemble.oof import compute_optional_score
from foldloom.metrics.builtin import Metric
from foldloom.tables.times import TimeArray
from foldloom.utils.arrays import Array

_MAX_PERIODS = 24


@dataclass(frozen=True)
class CutoffScore:
    """Hold the figures of the rows from `first_cutoff` to `last_cutoff`. None is undefined."""

    first_cutoff: str
    last_cutoff: str
    row_count: int
    label_mean: float | None  # of a binary target, the share of the positive class
    score: float | None
    prior_score: float | None


def compute_cutoff_scores(
    cutoffs: TimeArray, labels: Labels, predictions: Array, prior: Array, metric: Metric
) -> list[CutoffScore]:
    """Return `metric` of `predictions` and of `prior` on `labels` for each of `cutoffs`, in order.

    All arguments cover the same rows. More than 24 cutoffs are grouped into consecutive periods.
    """
    scores = []
    for rows in split_into_periods(cutoffs.values, _MAX_PERIODS):
        period_labels = labels.take(rows)
        label_mean = None
        if labels.target.task != "multiclass":
            label_mean = float(period_labels.compute_weighted_mean()[-1])
        scores.append(
            CutoffScore(
                first_cutoff=cutoffs.format_value(cutoffs.values[rows].min()),
                last_cutoff=cutoffs.format_value(cutoffs.values[rows].max()),
                row_count=len(rows),
                label_mean=label_mean,
                score=compute_optional_score(metric, period_labels, predictions[rows]),
                prior_score=compute_optional_score(metric, period_labels, prior[rows]),
            )
        )
    return scores


def build_cutoff_chart(scores: list[CutoffScore], metric_name: str) -> Chart | None:
    """Return a chart of `scores` with the prior dashed, or None if fewer than two are defined."""
    defined = [entry for entry in scores if None not in (entry.score, entry.prior_score)]
    if len(defined) < 2:
        return None
    positions = np.arange(len(defined))
    final = np.array([entry.score for entry in defined])
    prior = np.array([entry.prior_score for entry in defined])
    dates = [entry.first_cutoff.partition("T")[0] for entry in defined]
    return Chart(
        f"{metric_name} by cutoff; the prior is dashed",
        ChartAxis.from_categories("cutoff", dates),
        ChartAxis.from_values(metric_name, final, prior),
        {"": (positions, final)},
        (positions, prior),
        "line dots",
    )
