"""The page on a touch screen 400 px wide."""

from dataclasses import replace
from pathlib import Path

import pytest

from cktune.core.model_layers import ModelCall, ModelId, ModelLayers
from cktune.core.params import Params
from cktune.reporting.formats import FORMATS
from cktune.reporting.model_summary import summarise_models
from cktune.reporting.ranking import rank
from cktune.store.reader import ModelRun
from tests.reporting.html.sample import MAIN, MOE, drawn
from tests.reporting.synthetic import GPU, history, study, trial

pytestmark = pytest.mark.slow

# Whether both ends of an element are on the screen, with nothing on top of them.
SEEN = """element => {
    const box = element.getBoundingClientRect();
    return [box.left + 1, box.right - 1].every(
        x => element.contains(document.elementFromPoint(x, box.top + box.height / 2)));
}"""


@pytest.fixture(scope="module")
def page(open_tab):
    return open_tab(viewport={"width": 400, "height": 800}, has_touch=True, is_mobile=True)


def test_the_summary_shows_time_and_gain_of_several_sizes_at_once(page):
    rows = page.locator("#summary tbody tr", has_text="intermediate=768")
    rows.first.evaluate("row => row.scrollIntoView()")
    for row in rows.all()[1:7]:
        time, gain = row.locator("td").nth(1), row.locator("td", has_text="2.00x")
        assert float(time.inner_text()) > 16 and time.evaluate(SEEN) and gain.evaluate(SEEN)
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_the_models_table_fits_with_long_times_and_keeps_a_line_for_each_row(open_tab, tmp_path):
    ranked = rank([history(trial(1, 654321.0), trial(2, 123456.0))])
    call = ModelCall("smoothquant", 58, (), {16384: study().problem})
    model = ModelLayers(ModelId("", 1, 1, Params()), "config.json", "llama", 61, (call,), ("smoothquant",))
    models = summarise_models([ModelRun(model, GPU, study().timing, 0.0)], ranked.groups, Path("results"))
    file = tmp_path / "report.html"
    file.write_text(FORMATS["html"](replace(ranked, models=models), None), encoding="utf-8")
    page = open_tab(file.as_uri(), viewport={"width": 400, "height": 800}, has_touch=True, is_mobile=True)
    assert page.locator(".layer th").last.evaluate(SEEN)
    assert page.locator(".layer tbody tr").first.bounding_box()["height"] < 30


def test_focus_stays_visible_along_the_heads(page):
    heads = page.locator(f"{MAIN} th button").all()
    page.focus(f"{MAIN} .next")
    for key, order in (("Tab", heads), ("Shift+Tab", heads[-2::-1])):
        for head in order:
            page.keyboard.press(key)
            assert head.evaluate("head => head === document.activeElement") and head.evaluate(SEEN)
    assert page.locator(f"{MAIN} .scroll").evaluate("box => box.scrollWidth > 1.5 * box.clientWidth")


@pytest.mark.parametrize("name", ["speed", "heat"])
def test_a_swipe_over_a_plot_scrolls_the_page(page, name):
    plot = drawn(page, MOE, name)
    ranges = "plot => [plot.layout.xaxis.range, plot.layout.yaxis.range]"
    before, top, box = plot.evaluate(ranges), page.evaluate("scrollY"), plot.bounding_box()
    touch = page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 5]):
        point = {"x": 200 + 5 * step, "y": box["y"] + 190 - 30 * step}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"() => scrollY > {top + 50}")
    assert plot.evaluate(ranges) == before
