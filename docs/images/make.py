"""Makes the README's two pictures from the reference results. Needs the `dev` extra and Chromium.

python docs/images/make.py
"""

import io
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright
from rich.console import Console

from cktune.api.report import read_ranking
from cktune.reporting.filter import ResultFilter
from cktune.reporting.formats import FORMATS
from cktune.reporting.formats.terminal import print_ranking
from cktune.store.files import REFERENCE

HERE = Path(__file__).parent
OPERATOR, SIZE = "smoothquant", "4096x8192"


def terminal_svg() -> str:
    console = Console(file=io.StringIO(), record=True, width=80)
    print_ranking(read_ranking(REFERENCE, ResultFilter(OPERATOR, [SIZE])), console, top=5)
    return console.export_svg(title=f"cktune report --reference {OPERATOR} --sizes {SIZE}")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(viewport={"width": 1280, "height": 800}, offline=True).new_page()
        # As a PNG, since the SVG fetches its font from the network.
        page.set_content(terminal_svg())
        page.locator("svg").screenshot(path=HERE / "terminal.png", omit_background=True)

        report = Path(scratch, "report.html")
        report.write_text(
            FORMATS["html"](read_ranking(REFERENCE, ResultFilter(OPERATOR)), None), encoding="utf-8"
        )
        # Only the plots in view are drawn.
        page.set_viewport_size({"width": 1280, "height": 2400})
        page.goto(report.as_uri())
        page.wait_for_selector("html[data-drawn]")
        height = page.evaluate("document.querySelector('.ranking').offsetTop")
        clip = {"x": 0, "y": 0, "width": 1280, "height": height - 4}
        page.screenshot(path=HERE / "report.png", clip=clip)


if __name__ == "__main__":
    main()
