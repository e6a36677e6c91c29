"""Pages of many sizes, models and parameters."""

import pytest

from cktune.core.params import Config
from cktune.reporting.formats import FORMATS
from cktune.reporting.formats.config_text import ranked_configs
from cktune.reporting.ranking import rank
from tests.reporting.html.sample import cells, drawn
from tests.reporting.synthetic import timed

pytestmark = pytest.mark.slow

MOE, LONG = "#section-0", "#section-1"
WIDTHS = range(1024, 11 * 1024, 1024)
LAST = "</noscript><img src=x>"
TILES = [
    Config(block_m=m, block_n0=n, block_k0=64, block_n1=n, block_k1=128) for m, n in ((16, 32), (32, 64))
]


@pytest.fixture(scope="module")
def ranking():
    times = {TILES[0]: 1.0, TILES[1]: 2.0}
    long_label = "a_format_whose_name_is_long_enough_to_fill_a_line"
    models = [timed(times, operator="moe", m=m, n=n, out=long_label) for m in (1, 8) for n in WIDTHS]
    long = [timed({1: float(m)}, m=m) for m in range(1, 450)]
    return rank([*models, *long, timed({LAST: 450.0}, m=450)])


@pytest.fixture(scope="module")
def url(ranking, tmp_path_factory):
    file = tmp_path_factory.mktemp("large") / "report.html"
    file.write_text(FORMATS["html"](ranking, None), encoding="utf-8")
    return file.as_uri()


@pytest.fixture(scope="module")
def page(open_tab, url):
    return open_tab(url)


def test_a_long_summary_gets_all_its_rows_in_order_and_they_work(page):
    page.wait_for_selector("#summary noscript", state="detached")
    rows = page.locator("#summary .tall tbody tr")
    assert rows.locator("td:nth-child(2)").evaluate_all("all => all.map(e => +e.textContent)") == [
        *range(1, 451)
    ]
    rows.last.locator(".copy").click()
    assert rows.last.locator("code").inner_text() == f"-P 'tile=\"{LAST}\"'"
    rows.last.locator("a").click()
    page.wait_for_selector(f"{LONG} .ranking:has-text('m=450 ')")


def test_a_long_list_of_sizes_is_filled_in_view_and_shows_the_addresses(page, url):
    page.goto("about:blank")
    page.goto(f"{url}#operator=smoothquant&size=m=300+n=4096+dtype=bf16")
    page.wait_for_selector(f"{LONG} option:nth-child(450)", state="attached")
    assert page.input_value(f"{LONG} .size").startswith("m=300 ")
    page.select_option(f"{LONG} .size", index=6)
    assert cells(page, "µs", LONG) == ["7.00"]


def test_a_long_summary_is_whole_without_scripts(open_tab, url):
    assert open_tab(url, java_script_enabled=False).locator("#summary .tall tbody tr").count() == 450


def test_a_models_sizes_stay_together(page):
    sizes = [text.split()[:2] for text in page.locator(f"{MOE} .size option").all_text_contents()]
    assert sizes == [[f"m={m}", f"n={n}"] for n in WIDTHS for m in (1, 8)]


@pytest.mark.parametrize("width", [400, 1280])
def test_the_legend_shows_every_model_and_drawing_moves_nothing(open_tab, url, width):
    page = open_tab(url, viewport={"width": width, "height": 600})
    plots = page.locator(f"{MOE} .plots").first
    before = plots.bounding_box()["height"]
    assert drawn(page, MOE, "speed").bounding_box()["height"] >= 300
    drawn(page, MOE, "roofline")
    legend = page.locator(f"{MOE} [data-figure=speed] .legend")
    assert legend.locator("button").count() == 1 + len(WIDTHS)
    assert legend.evaluate("legend => legend.scrollHeight - legend.clientHeight") == 0
    assert plots.bounding_box()["height"] == before


def test_the_filter_takes_the_terminals_tiles_that_share_an_m(page, ranking):
    words = ranked_configs(ranking.groups[0].rows).column.cells[1]
    assert words == "block0=32x64x64 block1=32x64x128"
    page.fill(f"{MOE} .filter", words)
    assert cells(page, "rank", MOE) == ["2"]
