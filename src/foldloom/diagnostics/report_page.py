"""Render self-contained HTML pages, such as report.html."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from foldloom.diagnostics.charts import PLOT_HEIGHT, PLOT_WIDTH, format_compact_number


def render_page(template_name: str, /, **content: Any) -> str:
    """Return the HTML of the template `template_name`, whose variables are in `content`."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template(template_name).render(
        width=PLOT_WIDTH, height=PLOT_HEIGHT, format_compact_number=format_compact_number, **content
    )
