import pytest

from tests.reporting.html.sample import GRAPH, MAIN, MARKED_UP, MOE, cells

pytestmark = pytest.mark.slow


def view(page, section):
    controls = page.locator(f"{section} :is(input, select)").evaluate_all("all => all.map(e => e.value)")
    return controls, page.inner_text(f"{section} .count"), page.inner_text(f"{section} .configs")


def in_view(page, selector):
    return -1 <= page.locator(selector).bounding_box()["y"] < page.viewport_size["height"]


def test_the_address_opens_the_same_size_filter_order_and_page(page, open_tab):
    page.select_option(f"{MAIN} .size", index=0)
    page.fill(f"{MAIN} .filter", "pad_n=true vector_n=8,4,2,1")
    page.select_option(f"{MAIN} .status", "ok")
    page.locator(f"{MAIN} th", has_text="threads").dblclick()
    page.click(f"{MAIN} .next")
    other = open_tab(page.evaluate("location.href"))
    assert view(other, MAIN) == view(page, MAIN) and in_view(other, f"{MAIN} .configs")
    assert cells(other, "threads") == ["64"] * 7 and "m=16 n=8192" in other.inner_text(f"{MAIN} .ranking")
    assert other.text_content(f"{MAIN} [aria-sort=descending]") == "threads"


def test_the_address_keeps_the_provider_and_any_text(page):
    page.select_option(f"{MOE} .provider", "vllm")
    addresses = {MOE: (page.evaluate("location.href"), view(page, MOE))}
    page.fill(f"{MARKED_UP} .filter", "&size=%41+ #<b>")
    addresses[MARKED_UP] = page.evaluate("location.href"), view(page, MARKED_UP)
    page.goto("about:blank")
    for section, (url, seen) in addresses.items():
        page.goto(url)
        page.wait_for_function(
            f"() => Math.abs(document.querySelector('{section} .ranking').getBoundingClientRect().y) < 20"
        )
        assert view(page, section) == seen and page.is_hidden("#not-found")


def test_the_address_keeps_every_section_that_was_changed(open_tab):
    page = open_tab()
    page.select_option(f"{MOE} .provider", "vllm")
    page.fill(f"{MARKED_UP} .filter", "&operator=moe")
    page.select_option(f"{MAIN} .size", index=0)
    page.fill(f"{MAIN} .filter", "pad_n=true")
    page.locator("#summary a", has_text="m=16 n=8192").first.click()
    page.wait_for_url("**timer=graph*provider=vllm*")
    url, sections = page.evaluate("location.href"), (MOE, MARKED_UP, MAIN, GRAPH)
    seen = [view(page, section) for section in sections]
    page.goto("about:blank")
    page.goto(url)
    assert [view(page, section) for section in sections] == seen
    assert page.input_value(f"{MAIN} .filter") == "pad_n=true" and in_view(page, f"{GRAPH} .picker")


def test_links_keep_the_views_and_an_edited_address_drops_them(open_tab):
    page = open_tab()
    page.select_option(f"{MOE} .provider", "vllm")
    link = page.locator("#summary a", has_text="m=16 n=8192").first
    link.click()
    page.wait_for_url("**timer=graph*provider=vllm*")
    url, entries = page.evaluate("[location.href, history.length]")
    link.click()
    assert page.evaluate("[location.href, history.length]") == [url, entries]
    page.click("nav a[href='#summary']")
    page.wait_for_function("url => location.href === url", arg=url)
    assert in_view(page, "#summary")
    page.goto(url.partition("&operator=")[0])
    page.wait_for_function(f"() => !document.querySelector('{MOE} .provider').value")


def test_a_view_that_this_report_lacks_does_not_lose_the_others(page, address):
    page.goto(f"{address}#provider=vllm&operator=moe&operator=gone&operator=moe&size=7")
    assert "asks for gone and moe 7, which are" in page.wait_for_selector("#not-found").inner_text()
    assert page.input_value(f"{MOE} .provider") == "vllm"


def test_a_size_in_the_summary_links_to_its_details_and_back_returns(open_tab):
    page = open_tab()
    graph, stream = page.locator("#summary a", has_text="m=16 n=8192").all()
    page.fill(f"{MAIN} .filter", "failed")
    stream.click()
    page.wait_for_selector(f"{MAIN} .why:has-text('Limit: launch')")
    assert in_view(page, f"{MAIN} .picker") and page.input_value(f"{MAIN} .filter") == ""
    graph.click()
    page.wait_for_url("**timer=graph*")
    page.go_back()
    page.go_back()
    page.wait_for_selector(f"{MAIN} .count:text-is('1–2 of 2')")
    assert page.input_value(f"{GRAPH} .filter") == ""


def test_back_returns_to_the_summary_and_not_to_the_section_in_its_address(open_tab):
    page = open_tab()
    page.click(f"nav a[href='{MOE}']")
    page.wait_for_url("**operator=moe*")
    page.click("nav a[href='#summary']")
    page.wait_for_url("**operator=moe*")
    link = "#summary a:has-text('m=16 n=8192') >> nth=0"
    page.click(link)
    page.wait_for_url("**timer=graph*")
    page.evaluate("new Promise((done) => (addEventListener('hashchange', done), history.back()))")
    assert in_view(page, link)


def test_a_link_in_the_summary_scrolls_each_time_and_back_returns_however_the_reader_got_there(open_tab):
    page = open_tab()
    link, other = (f"#summary a:has-text('m=16 n=8192') >> nth={index}" for index in (0, 1))
    for _ in range(2):
        page.click(link)
        page.wait_for_function(
            f"() => Math.abs(document.querySelector('{GRAPH} .picker').getBoundingClientRect().y) < 400"
        )
        page.click("nav a[href='#summary']")
        page.wait_for_url("**timer=graph*")
    page.fill(f"{MOE} .filter", "tied")
    page.click(other)
    page.wait_for_function("() => location.hash.split('&operator')[0].includes('timer=stream')")
    page.evaluate("new Promise((done) => (addEventListener('hashchange', done), history.back()))")
    assert in_view(page, other)


def test_an_address_that_this_report_lacks_says_so(page, address):
    page.goto(f"{address}#operator=moe&size=tokens=7")
    assert "moe tokens=7, which is not in" in page.wait_for_selector("#not-found").inner_text()
    page.goto(f"{address}#operator=moe&page=99&sort=none&status=none&provider=none")
    page.wait_for_selector("#not-found", state="hidden")
    assert page.inner_text(f"{MOE} .count") == "1–4 of 4"
