"""Name the model version in report.html, which is cached before the version is known."""

import html
import re

# Users' text is escaped, so only the template contains these comments.
_VERSION_SECTION = re.compile(r"(?<=<!--version-->).*?(?=<!--/version-->)", re.DOTALL)


def add_report_version(page: str, version: int, decision: str) -> str:
    """Return the report `page` with the model `version` and the text of the gate's `decision`."""
    text = html.escape(decision)
    section = f'<p class="version"><strong>Model version {version}.</strong> {text}</p>'
    return _VERSION_SECTION.sub(lambda _: section, page, count=1)


def remove_report_version(page: str) -> str:
    """Return the report `page` as it was before `add_report_version`."""
    return _VERSION_SECTION.sub("", page, count=1)
