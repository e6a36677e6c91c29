import shutil

import pytest

from cktune.reporting.formats import FORMATS
from tests.reporting.html.sample import ranking


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    file = tmp_path_factory.mktemp("html") / "report.html"
    file.write_text(FORMATS["html"](ranking(), None), encoding="utf-8")
    return file.as_uri()


@pytest.fixture(scope="package")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def trouble():
    """All that the module's tabs requested or complained of."""
    return []


@pytest.fixture(scope="module")
def open_tab(browser, address, trouble):
    """open_tab(url, **options) opens a tab that is offline and may use the clipboard."""
    tabs = []

    def open_one(url=address, **options):
        page = browser.new_page(offline=True, permissions=["clipboard-read", "clipboard-write"], **options)
        page.on(
            "request",
            lambda request: request.url.startswith(url.partition("#")[0]) or trouble.append(request.url),
        )
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.goto(url)
        tabs.append(page)
        return page

    yield open_one
    for page in tabs:
        page.close()


@pytest.fixture(scope="module")
def page(open_tab):
    """A tab that a module's tests share, since starting Plotly is slow."""
    return open_tab()


@pytest.fixture(autouse=True)
def no_trouble(trouble):
    yield
    found = trouble.copy()
    trouble.clear()
    assert found == []
