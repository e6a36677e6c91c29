import shutil
import sys
from dataclasses import replace

import pytest

from cktune.core.params import Config
from cktune.reporting.formats import FORMATS
from cktune.reporting.ranking import rank
from tests.reporting.synthetic import GPU, MARKUP, history, save, swept, trial

MAIN, MATRIX, HOPELESS, MARKED_UP = "#section-3", "#section-2", "#section-1", "#section-0"


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """The page in a browser that is offline, with all that it requested or complained of."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium on PATH")
    main = swept(4096)
    main.add(trial(Config(vector_n=16, threads=64, hint=False), status="wrong", reason="qy[3, 5] is off"))
    link = "<a href='#'>link</a>"
    marked_up = [
        trial(Config({link: v, "b": w}), 1.0 + i) for i, (v, w) in enumerate([(link, 1), (MARKUP, 2)])
    ]
    histories = [
        swept(16),
        main,
        swept(operator="moe", flops=10**10, peak_tflops=1300.0),
        history(trial(1, status="crashed"), operator="hopeless"),
        history(
            *marked_up,
            trial(3, status="wrong", reason=MARKUP),
            operator=MARKUP,
            device=replace(GPU, name=MARKUP),
        ),
    ]
    file = tmp_path_factory.mktemp("html") / "report.html"
    file.write_text(FORMATS["html"](rank(histories), None), encoding="utf-8")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_context(offline=True).new_page()
        trouble = []
        page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.goto(file.as_uri())
        while not trouble and not page.locator("html[data-drawn]").count():
            page.wait_for_timeout(50)
        assert trouble == []
        yield page, trouble


@pytest.fixture
def page(opened):
    page, trouble = opened
    page.select_option(f"{MAIN} .size", index=1)
    page.fill(f"{MAIN} .filter", "")
    page.select_option(f"{MAIN} .status", "")
    yield page
    assert trouble == []


def cells(page, head):
    heads = page.locator(f"{MAIN} th").all_text_contents()
    return page.locator(f"{MAIN} .configs td:nth-child({heads.index(head) + 1})").all_text_contents()


@pytest.mark.slow
def test_the_summary_gives_the_winner_its_gain_and_its_share(page):
    row = page.locator("#summary tr").last.inner_text()
    assert all(text in row for text in ("m=4096 n=8192", "1.33x", "81%", "vector_n=8 threads=256"))
    assert "clang 22" in page.inner_text("#environment")


@pytest.mark.slow
def test_plots_are_drawn(page):
    points = {
        name: page.locator(f"{MAIN} [data-plot={name}] .point").count()
        for name in ("speed", "roofline", "spread")
    }
    assert points == {"speed": 4, "roofline": 4, "spread": 32 + 3}
    assert page.locator(f"{MAIN} [data-plot=heat] image").count() == 1
    assert page.locator(f"{MAIN} [data-plot=heat] :is(.xtitle, .ytitle)").all_text_contents() == [
        "vector_n",
        "threads",
    ]
    assert page.text_content(f"{MATRIX} [data-plot=roofline] .xtitle") == "FLOP per byte"
    assert "No config was timed" in page.text_content(f"{HOPELESS} [data-plot=spread]")


def test_sorting_is_numeric_and_reverses(page):
    for descending in (False, True):
        page.locator(f"{MAIN} th", has_text="threads").click()
        threads = [int(cell) for cell in cells(page, "threads")]
        assert threads == sorted(threads, reverse=descending) and threads[0] == (512 if descending else 64)


def test_filtering_and_paging(page):
    page.click(f"{MAIN} .next")
    assert page.inner_text(f"{MAIN} .count") == "26–33 of 33"
    page.fill(f"{MAIN} .filter", "vector_n=1 hint=false")
    assert cells(page, "vector_n") == ["1"] * 4
    page.fill(f"{MAIN} .filter", "tied")
    assert cells(page, "rank") == ["2"]
    page.fill(f"{MAIN} .filter", "")
    page.select_option(f"{MAIN} .status", "failed")
    assert cells(page, "remarks") == ["qy[3, 5] is off"]


def test_a_size_in_the_summary_opens_its_details(page):
    page.click("#summary >> text=m=16 n=8192")
    assert "Limit: launch" in page.inner_text(f"{MAIN} .why")


def test_text_stays_text(page):
    assert page.evaluate("window.ran") is None and page.locator(".plot a").count() == 0
    for place in (
        f"{MARKED_UP} h2",
        f"{MARKED_UP} .configs",
        f"{MARKED_UP} [data-plot=heat]",
        "#environment",
    ):
        assert "<script>window.ran=1</script>" in page.text_content(place)


def test_the_dark_theme_reaches_the_plots(page):
    plot = page.locator(f"{MAIN} [data-plot=speed] .main-svg").first
    light = plot.get_attribute("style")
    page.click("#theme")
    page.wait_for_selector("html[data-theme=dark][data-drawn]")
    assert "rgb(26, 32, 40)" in plot.get_attribute("style") != light


def test_without_the_extra_the_error_names_it(cktune, results, monkeypatch):
    monkeypatch.delitem(sys.modules, "cktune.reporting.formats.html.page", raising=False)
    monkeypatch.setitem(sys.modules, "plotly.offline", None)
    ran = cktune("report", "--results", save(results, swept()), "--format", "html")
    assert ran.status == 2 and ".[html]" in ran.err
