"""The HTML report's checks that need no browser. The others are in html/."""

import re
import sys

from cktune.reporting.formats import FORMATS
from cktune.reporting.formats.columns import MARKS
from cktune.reporting.formats.html.data import page_data
from cktune.reporting.formats.html.sections import describe_sections
from cktune.reporting.formats.html.terms import REMARKS, TERMS
from cktune.reporting.ranking import rank
from tests.reporting.synthetic import save, swept, timed


def speed_of(sizes):
    [speed] = page_data(describe_sections([rank(timed({1: 2.0}, m=m, n=n) for m, n in sizes).groups]))[
        "speeds"
    ]
    return speed["across"], {line["shape"] for line in speed["lines"]}


def test_speed_is_plotted_against_the_first_dimension_unless_another_is_swept():
    assert speed_of([(1, 8), (2, 8), (1, 16), (1, 32)])[0] == "m"
    assert speed_of([(64, 8), (64, 16)]) == ("n", {"m=64 dtype=bf16"})
    assert speed_of([(m, n) for m in (1, 2) for n in range(1, 20)])[0] == "n"


def test_the_environment_gives_the_range_of_rates_that_the_sizes_were_held_against():
    rates = {1: (4000.2, 989.4), 2: (3999.9, 1978.8), 3: (None, None)}
    histories = [timed({1: 2.0}, m=m, copy_gbps=copy, peak_tflops=peak) for m, (copy, peak) in rates.items()]
    environment = FORMATS["html"](rank(histories), None).partition('<section id="environment">')[2]
    assert re.findall(r"<td[^>]*>(.*?)</td>", environment)[7:9] == ["4000", "989 to 1979"]


def test_every_mark_of_the_terminal_has_a_word_that_the_page_defines():
    assert REMARKS.keys() == MARKS.keys() and set(REMARKS.values()) <= TERMS.keys()


def test_without_the_extra_the_error_names_it(cktune, results, monkeypatch):
    monkeypatch.delitem(sys.modules, "cktune.reporting.formats.html.page", raising=False)
    monkeypatch.setitem(sys.modules, "plotly.offline", None)
    ran = cktune("report", "--results", save(results, swept()), "--format", "html")
    assert ran.status == 2 and "`html` extra" in ran.err
