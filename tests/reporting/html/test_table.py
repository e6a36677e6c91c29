import shlex

import pytest

from cktune.cli.options import read_request
from cktune.core.params import spell
from cktune.reporting.formats import columns
from tests.reporting.html.sample import AWKWARD_CONFIG, MAIN, MOE, ROUNDED, cells, ranking

pytestmark = pytest.mark.slow

WINNER = "vector_n=8 threads=256 hint=false pad_n=true"
FLAGS = "-P vector_n=8 -P threads=256 -P hint=false -P pad_n=true"


@pytest.fixture(autouse=True)
def whole_table(page):
    """Picking nothing but the operator shows its largest size, unfiltered."""
    page.evaluate("location.hash = 'summary'; location.hash = 'operator=smoothquant&timer=stream'")
    page.wait_for_selector(f"{MAIN} .count:text-is('1–25 of 36')")


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


def test_sorting_is_numeric_and_reverses(page):
    for descending in (False, True):
        page.locator(f"{MAIN} th", has_text="threads").click()
        threads = [int(cell) for cell in cells(page, "threads")]
        assert threads == sorted(threads, reverse=descending) and threads[0] == (512 if descending else 64)


def test_paging_and_the_status(page):
    page.click(f"{MAIN} .next")
    assert page.inner_text(f"{MAIN} .count") == "26–36 of 36"
    page.select_option(f"{MAIN} .status", "failed")
    assert page.locator(f"{MAIN} .reason").all_text_contents() == ["too many registers", "qy[3, 5] is off"]


@pytest.mark.parametrize(
    ("words", "count"),
    [
        ("pad_n=true", 36),
        ("PAD-N=y", 36),
        ("pad_n=1 hint=off vector_n=1", 4),
        ("winner occ=100", 1),
        ("vector_n=1 hint=false", 4),
        ("vector_n=8,4", 16),
        ("vector_n=8, 4 threads=64", 4),
        ("-P vector_n=8 -P vector_n=4", 16),
        ("failed", 2),
        ("status=failed provider=native", 2),
        ("wrong", 1),
        ("tied", 1),
        ("not raced", 2),
        ("raced", 32),
        ("'row of zeros'", 1),
    ],
)
def test_the_filter_keeps_the_matching_rows(page, words, count):
    page.fill(f"{MAIN} .filter", words)
    assert page.inner_text(f"{MAIN} .count") == f"1–{min(count, 25)} of {count}"


def test_the_filter_takes_the_winners_config_however_it_is_written(page):
    assert page.locator("#summary code").last.text_content() == WINNER
    for section, words in ((MAIN, WINNER), (MAIN, FLAGS), (MOE, "block=32x128x64")):
        page.fill(f"{section} .filter", words)
        assert cells(page, "rank", section) == ["1"]
    page.fill(f"{MOE} .filter", "")


def test_a_filter_that_matches_nothing_names_an_unknown_parameter(page):
    page.fill(f"{MAIN} .filter", "pad_n=false")
    assert page.inner_text(f"{MAIN} .count") == "No config matches"
    page.fill(f"{MAIN} .filter", "vector=8")
    assert page.inner_text(f"{MAIN} .count") == "No config matches: none has a parameter vector"


def test_several_providers_share_a_column_until_one_is_picked(page):
    assert cells(page, "config", MOE) == ["block_m=32", "BLOCK_SIZE_M=64", "block_m=16", "BLOCK_SIZE_M=16"]
    page.select_option(f"{MOE} .provider", "vllm")
    assert cells(page, "BLOCK_SIZE_M", MOE) == ["64", "16"]
    assert "In every row: num_warps=4" in page.inner_text(f"{MOE} .terms")
    page.select_option(f"{MOE} .provider", "")


@pytest.mark.parametrize("button", [f"{MAIN} .winner .copy", "#summary .copy >> nth=-1"])
def test_a_button_copies_every_parameter_as_flags(page, button):
    page.evaluate("navigator.clipboard.writeText('')")
    page.click(button)
    assert clipboard(page) == FLAGS


def test_a_selected_row_is_copied_as_flags_and_a_selected_cell_as_it_is(page):
    for part, copied in (("", FLAGS), ("td:nth-child(3)", cells(page, "µs")[0])):
        page.locator(f"{MAIN} .winner {part}").select_text()
        page.keyboard.press("Control+c")
        assert clipboard(page).strip() == copied


def test_copied_flags_pass_through_a_shell_and_run_reads_the_same_config(page):
    page.click(f"{ROUNDED} .winner .copy")
    flags = clipboard(page)
    words = shlex.split(flags)
    assert set(words[::2]) == {"-P"}
    read = read_request(None, None, None, None, words[1::2], None, None, None, None).params
    assert read == {name: [spell(value)] for name, value in AWKWARD_CONFIG.replace(tile=0).items()}
    page.fill(f"{ROUNDED} .filter", flags)
    assert cells(page, "tile", ROUNDED) == ["0"]
    page.fill(f"{ROUNDED} .filter", f'rank="a b","{AWKWARD_CONFIG.rank}" tile="0"')
    assert cells(page, "tile", ROUNDED) == ["0"]
    page.fill(f"{ROUNDED} .filter", "")


def test_figures_are_rounded_as_in_the_terminal(page):
    [rows] = [group.rows for group in ranking().groups if group.study.operator == "rounded"]
    terminal = columns.time_columns(rows) + columns.rate_columns(rows) + columns.resource_columns(rows)
    assert len(terminal) == 10
    for column in terminal:
        assert cells(page, {"copy": "of copy"}.get(column.head, column.head), ROUNDED) == column.cells


def test_the_terms_that_a_table_uses_are_defined_under_it(page):
    defined = page.locator(f"{MAIN} .terms dt").all_text_contents()
    assert {"occ", "of copy", "not raced", "tied", "edge"} < set(defined) and "disturbed" not in defined
    assert "occ Occupancy" in page.inner_text(f"{MAIN} .terms")
