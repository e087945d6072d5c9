"""Test that users' text stays text in Markdown artifacts."""

import html

import pytest
from markdown_it import MarkdownIt

from foldloom.flows.runtime.markdown import escape_markdown
from foldloom.flows.runtime.training_artifacts import format_gate_decision
from foldloom.metrics.confidence_intervals import ConfidenceInterval
from foldloom.pipeline.registration_result import (
    ComparisonMethod,
    GateComparison,
    RegistrationOutcome,
    RegistrationResult,
)

render_markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render


@pytest.mark.parametrize(
    "text",
    [
        "__init__ * 2 * price",
        "![a](b.png) <b>x</b> &amp; `y` ~~z~~ a|b c\\d",
        "# orders",
        "- 1",
        "> 5",
        "2024. A year",
        "1) first",
    ],
)
def test_escaped_text_is_rendered_as_itself(text):
    assert render_markdown(escape_markdown(text)) == f"<p>{html.escape(text)}</p>\n"


def test_the_gate_decision_shows_the_figures_and_the_changed_settings():
    difference = ConfidenceInterval(-0.1, -0.15, -0.05)
    registration = RegistrationResult(
        RegistrationOutcome.REFUSED,
        version=2,
        previous_version=1,
        reason="It is <worse>.",
        metric="roc_auc",
        score=0.0,
        setting_changes=("features.__x__ was removed",),
        comparison=GateComparison(1, ComparisonMethod.RETRAINED, 1200, 0.7, 0.8, difference),
    )
    page = render_markdown(format_gate_decision(registration)).replace("\n", "")
    assert "<p>It is &lt;worse&gt;.</p>" in page
    assert "<td>out-of-fold score</td><td>0</td>" in page
    assert "<td>version 1 on them (retrained)</td><td>0.8</td>" in page
    assert "<td>-0.1 (95% interval -0.15 to -0.05)</td>" in page
    assert "<li>features.__x__ was removed</li>" in page
    assert "bound" not in page
