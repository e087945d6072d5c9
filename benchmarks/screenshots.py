"""Take screenshots of the run list and of one run in Prefect's UI.

    pip install playwright
    python benchmarks/screenshots.py http://127.0.0.1:4200 docs/images --run "changed spec.yaml"

It drives the Chromium on PATH. The server's password is read from PREFECT_API_AUTH_STRING.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

CHROMIUM_FLAGS = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--enable-unsafe-swiftshader",  # the run's graph needs WebGL
]
VIEWPORT_WIDTH = 1400
LIST_HEIGHT = 1480
RUN_HEIGHT = 1050
RENDER_MILLISECONDS = 6000
TIMEOUT_MILLISECONDS = 120_000


def log_in(page: Page, ui_url: str) -> None:
    """Enter the server's password, if it has one."""
    if password := os.environ.get("PREFECT_API_AUTH_STRING"):
        page.goto(ui_url)
        page.locator("input[type=password]").fill(password)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Deployments").wait_for()


def save_screenshot(page: Page, path: Path) -> None:
    """Write the viewport of `page` to `path`, once it has been rendered."""
    page.mouse.move(0, 0)
    page.wait_for_timeout(RENDER_MILLISECONDS)
    page.screenshot(path=path)
    print(f"Wrote {path}")


def main() -> None:
    """Write runs.png and run.png."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ui_url")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--run", default="version", help="Open the latest run with this text.")
    parser.add_argument("--tab", default="Artifacts", help="The tab of that run to show.")
    arguments = parser.parse_args()
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        sys.exit("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": VIEWPORT_WIDTH, "height": LIST_HEIGHT})
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        log_in(page, arguments.ui_url)
        page.goto(f"{arguments.ui_url}/runs")
        run_link = page.get_by_role("link", name=arguments.run).first
        run_link.wait_for()
        page.wait_for_timeout(RENDER_MILLISECONDS)
        page.get_by_text("Hide subflows").evaluate("element => element.scrollIntoView()")
        save_screenshot(page, arguments.output_directory / "runs.png")
        page.set_viewport_size({"width": VIEWPORT_WIDTH, "height": RUN_HEIGHT})
        page.goto(arguments.ui_url + run_link.get_attribute("href"))
        page.get_by_role("tab", name=arguments.tab).click()
        save_screenshot(page, arguments.output_directory / "run.png")
        browser.close()


if __name__ == "__main__":
    main()
