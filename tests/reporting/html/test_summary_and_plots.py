import pytest

from tests.reporting.html.sample import GRAPH, HOPELESS, MAIN, MARKED_UP, MOE, TOKENS, drawn

pytestmark = pytest.mark.slow


def lines(plot):
    return plot.evaluate("plot => Object.fromEntries(plot.data.map(line => [line.name, [line.x, line.y]]))")


def test_the_page_leads_with_the_models_layer_and_the_next_command(page):
    first = page.locator("main section").first
    assert first.locator("h2").inner_text().startswith("One layer of")
    sums = [row.split() for row in first.locator(".sum").all_inner_texts()]
    assert sums[1] == ["sum", "18.00", "16.00", "1.12x"]
    assert "no end-to-end gain" in first.inner_text()
    assert first.locator(".steps code").inner_text() == "cktune export -o best.json"


def test_the_summary_gives_the_winner_its_gain_and_its_share(page):
    summary = page.locator("#summary")
    row = summary.locator("tr").last.inner_text()
    assert all(text in row for text in ("m=4096 n=8192", "1.33x", "81% of copy", "vector_n=8 threads=256"))
    assert "of copy GB/s as a share of" in summary.locator(".terms").last.inner_text()
    assert "native is 1.50x as fast as vllm." in summary.inner_text()
    assert "clang 22" in page.inner_text("#environment")


def test_the_environment_fits_a_desktop_without_scrolling(open_tab):
    table = open_tab(viewport={"width": 1280, "height": 800}).locator("#environment .scroll")
    assert table.evaluate("box => box.scrollWidth <= box.clientWidth")


def test_a_plot_is_drawn_only_once_it_comes_into_view(open_tab):
    page = open_tab()
    page.wait_for_selector("html[data-drawn]")
    assert page.evaluate("typeof Plotly") == "undefined"
    assert page.locator(f"{MAIN} tbody tr:not(.detail)").count() == 25
    assert drawn(page, MAIN, "spread").locator(".point").count() == 34 + 3
    assert page.locator(f"{MOE} .plot svg").count() == 0


def test_plots_show_the_parameters_the_roof_and_why_one_is_empty(page):
    heat = drawn(page, MAIN, "heat")
    assert heat.locator("image").count() == 1
    assert heat.locator(".xtitle, .ytitle").all_text_contents() == ["vector_n", "threads"]
    assert drawn(page, MAIN, "roofline").locator(".point").count() == 6
    assert drawn(page, MOE, "roofline").locator(".xtitle").text_content() == "FLOP per byte"
    assert "No config was timed" in drawn(page, HOPELESS, "spread").text_content()
    assert "No config is valid" in drawn(page, HOPELESS, "heat").text_content()
    assert "the valid native configs" in drawn(page, GRAPH, "heat").text_content()


def test_speed_is_time_against_tokens_with_a_line_for_each_model_dtype_and_provider(page):
    plot = drawn(page, MOE, "speed")
    assert plot.locator(".xtitle, .ytitle").all_text_contents() == ["tokens", "µs"]
    ticks = plot.locator(".xtick").all_text_contents()
    assert (ticks[0], ticks[-1]) == ("1", "4096")
    model = "hidden={} intermediate=768 experts=128 topk=8 dtype={}"
    assert {name: line for name, line in lines(plot).items() if "baseline" not in name} == {
        f"{model.format(hidden, dtype)}, {provider}": [list(TOKENS), [f * (least + n / 4) for n in TOKENS]]
        for hidden, dtype, least in ((2048, "bf16", 16), (2048, "fp16", 17), (4096, "bf16", 32))
        for provider, f in (("native", 1), ("vllm", 1.5))
    }


def test_the_legend_hides_and_shows_lines(page):
    plot = drawn(page, MOE, "speed")
    page.locator(f"{MOE} [data-figure=speed] .legend button", has_text="vllm").press("Enter")
    assert len(lines(plot)) == 6 and not any("vllm" in name for name in lines(plot))
    page.keyboard.press("Enter")
    assert len(lines(plot)) == 12


def test_each_figure_says_which_driver(page):
    speed = lines(drawn(page, MAIN, "speed"))
    assert speed["n=8192 dtype=bf16, native, driver 6.3"][0] == [16, 4096]
    assert speed["n=8192 dtype=bf16, native, driver 7.0"][0] == [512]
    assert {"winner, driver 6.3", "winner, driver 7.0"} < lines(drawn(page, MAIN, "roofline")).keys()
    assert "drivers 6.3 and 7.0" in page.inner_text("#models h2")
    assert "driver 7.0" in page.locator("#summary tr", has_text="m=512 n=8192").inner_text()
    page.select_option(f"{MAIN} .size", "m=512 n=8192 dtype=bf16 (driver 7.0)")
    for name in ("heat", "spread"):
        drawn(page, MAIN, name)
        assert "driver 7.0" in page.inner_text(f"{MAIN} [data-figure={name}] figcaption")
    assert "driver 7.0" in page.inner_text(f"{MAIN} .ranking")
    page.select_option(f"{MAIN} .size", index=2)


def test_each_figure_says_which_timer(page):
    links = page.locator("nav a", has_text="smoothquant").all_inner_texts()
    assert links == ["smoothquant graph timer", "smoothquant stream timer"]
    for section, timer in ((GRAPH, "graph timer"), (MAIN, "stream timer")):
        titles = page.locator(f"{section} :is(figcaption, .ranking)").all_inner_texts()
        assert len(titles) == 5 and all(timer in title for title in titles)


def test_text_stays_text(page):
    for name in ("speed", "heat", "spread"):
        drawn(page, MARKED_UP, name)
    assert page.evaluate("window.ran") is None and page.locator("figure a, .configs a").count() == 0
    within = ("h2", ".configs", "[data-plot=heat]", "[data-figure=speed] figcaption")
    for place in ("#models", "#summary", "#environment", *(f"{MARKED_UP} {part}" for part in within)):
        assert "<script>window.ran=1</script>" in page.text_content(place)


def test_the_dark_theme_reaches_the_plots(page):
    light = drawn(page, MAIN, "speed").locator(".main-svg").first.get_attribute("style")
    page.click("#theme")
    dark = drawn(page, MAIN, "speed").locator(".main-svg").first.get_attribute("style")
    assert "rgb(26, 32, 40)" in dark != light
