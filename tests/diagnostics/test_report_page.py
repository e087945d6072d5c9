"""Test report.html as a training run writes it."""

from datetime import UTC, datetime
from html.parser import HTMLParser

import numpy as np
import pytest

from foldloom.plugins.importing import get_library_version

pytestmark = pytest.mark.integration

HTML_INJECTION = "<script>alert('x')<b>"


class ReportPage(HTMLParser):
    """Collect the tags, URLs and text of the report in `directory`."""

    def __init__(self, directory):
        super().__init__()
        self.tags = set()
        self.urls = []
        self.text = ""
        self.feed((directory / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += f"{data}|"


@pytest.mark.parametrize(
    ("metric", "target", "titles"),
    [
        ("roc_auc", "churned", ["ROC", "Confusion"]),
        ("log_loss", "plan", ["ROC", "Confusion"]),
        ("mae", "age", ["Residuals", "median label"]),
    ],
)
def test_report_has_the_sections_of_its_task_and_escapes_user_text(shop, metric, target, titles):
    for name in ("train", "test"):
        rows = shop.tables[name].drop(
            columns="churned" if target != "churned" else [], errors="ignore"
        )
        shop.tables[name] = rows.assign(**{HTML_INJECTION: rows["customer_id"] % 7})
        shop.tables[name]["plan"] = HTML_INJECTION + rows["plan"]
    shop.spec["features"][HTML_INJECTION] = shop.spec["features"].pop("topics")
    shop.spec["models"][HTML_INJECTION] = shop.spec["models"].pop("lightgbm") | {"kind": "lightgbm"}
    shop.spec |= {"name": HTML_INJECTION, "metric": metric, "target": target}
    shop.train()
    page = ReportPage(shop.run_output_directory)
    assert not page.tags & {"script", "b", "link", "img"}
    assert all(url.startswith("#") for url in page.urls)
    assert f"|{HTML_INJECTION}|integer|7|" in page.text
    sections = ["Importance by block", "Unmatched rows", "Correlation of", "by decile", "Skew"]
    sections += ["Score by cutoff", "|2025-01-01|360|", "|prior|"]
    assert [title for title in [*titles, *sections] if title not in page.text] == []
    assert "Possible leak" not in page.text


def test_report_flags_leaking_and_drifted_columns(shop):
    train = shop.tables["train"]
    test = shop.tables["test"]
    train["closed"] = np.where(train["churned"], train["customer_id"], np.nan)
    test["closed"] = np.nan
    test["age"] += 100
    result = shop.train()
    assert [note for note in result.notes if 'feature "closed" of block "customer"' in note]
    text = ReportPage(shop.run_output_directory).text
    assert "“closed”" in text
    assert (
        text.partition("Importance by feature")[2]
        .replace("\n|", "")
        .startswith("|closed|customer|")
    )
    assert "|age|" in text.partition("Test against training")[2].partition("Columns")[0]


def test_report_names_a_version_until_the_model_changes(shop, tmp_path):
    shop.spec["features"] = {"customer": {"kind": "columns"}}
    del shop.spec["models"]["trees"]
    run = shop.prepare_training_run()
    start_date = datetime.now(UTC).date()
    shop.execute_without_prefect(run)
    step_results = shop.last_step_results
    text = ReportPage(shop.run_output_directory).text
    assert any(f"Created on {day} at " in text for day in (start_date, datetime.now(UTC).date()))
    assert f"by foldloom {get_library_version('foldloom')}." in text
    assert "Model version" not in text

    decision = rf"Refused \1 <!--/version-->{HTML_INJECTION}"
    run.write_version_report(step_results, tmp_path / "report.html", version=7, decision=decision)
    run.publish_version_report(step_results, version=7, decision=decision)
    assert run.publish(step_results) is None
    for directory in (tmp_path, shop.run_output_directory):
        page = ReportPage(directory)
        assert f"|Model version 7.| {decision}|" in page.text
        assert "script" not in page.tags

    shop.spec["ensemble"] = {"predict_with": "refit"}
    shop.train()
    assert "Model version" not in ReportPage(shop.run_output_directory).text
