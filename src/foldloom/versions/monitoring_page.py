"""Render monitoring.html, a self-contained page of a spec's scored batches."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import numpy as np

from foldloom.diagnostics.charts import Chart, ChartAxis
from foldloom.diagnostics.report_page import render_page
from foldloom.versions.batch_evaluation import BatchEvaluation


def render_monitoring_page(
    name: str,
    summary: str,
    batches: Sequence[BatchEvaluation],
    degraded_batch: BatchEvaluation | None,
) -> str:
    """Return the HTML for the `batches` of the spec `name`.

    `summary` is the first sentence, which is a warning if there is a `degraded_batch`.
    """
    judged = [batch for batch in batches if batch.is_judged]
    charts = [
        _build_chart(
            "Score; the expected one is dashed",
            metric,
            [batch for batch in judged if batch.metric == metric],
            {"score": "score", "threshold": "degradation_threshold"},
            "expected_score",
        )
        for metric in dict.fromkeys(batch.metric for batch in judged if batch.metric)
    ]
    with_means = [batch for batch in judged if batch.label_mean is not None]
    if with_means:
        series = {"label": "label_mean"}
        charts.append(
            _build_chart(
                "Mean label; the prediction is dashed",
                "mean",
                with_means,
                series,
                "prediction_mean",
            )
        )
    return render_page(
        "monitoring.html.jinja",
        name=name,
        summary=summary,
        is_degraded=degraded_batch is not None,
        created_at=datetime.now(UTC),
        charts=charts,
        batches=batches[::-1],
    )


def _build_chart(
    title: str,
    y_title: str,
    batches: Sequence[BatchEvaluation],
    series_fields: Mapping[str, str],
    reference_field: str,
) -> Chart:
    """Return a chart of fields of `batches`: `series_fields` by name, and one that is dashed."""
    positions = np.arange(len(batches))
    *series, reference = (
        np.array([getattr(batch, field) for batch in batches])
        for field in (*series_fields.values(), reference_field)
    )
    dates = [batch.period.partition("T")[0] for batch in batches]
    x_axis = ChartAxis.from_categories("batch", dates)
    reference_line = (positions, reference)
    if len(batches) == 1:  # a line needs two points
        reference_line = (np.array([x_axis.low, x_axis.high]), np.repeat(reference, 2))
    return Chart(
        title,
        x_axis,
        ChartAxis.from_values(y_title, *series, reference),
        {name: (positions, values) for name, values in zip(series_fields, series, strict=True)},
        reference_line,
        "line dots",
    )
