"""What a ranking says where the times do not settle it."""

import csv
import io
import json
from dataclasses import replace

import pytest

from cktune.core.records import Entrant, Measurement
from cktune.reporting.formats.html.data import page_data
from cktune.reporting.formats.html.sections import describe_sections
from cktune.reporting.ranking import rank
from tests.reporting.synthetic import config, history, measured, race, save, trial


def raced(*measurements, **changes):
    entrants = tuple(Entrant(config(tile), each) for tile, each in enumerate(measurements, start=1))
    trials = (trial(tile, each.time_us) for tile, each in enumerate(measurements, start=1))
    return history(*trials, replace(race({}, **changes), entrants=entrants))


def slow_race(doubt):
    return history(trial(1, 400.0), trial(2, 439.0), trial(3, 700.0), race({1: 714.0}, doubt=doubt))


WIDE = Measurement(14.0, (0.0, 29774.0), (14.0,))


@pytest.mark.parametrize(
    ("made", "tied", "noisy"),
    [
        pytest.param(raced(measured(10.0), measured(10.1)), True, False, id="measured well"),
        pytest.param(raced(measured(10.0), measured(14.0, 0.2)), False, False, id="wide, but slower"),
        pytest.param(raced(measured(10.0), WIDE), False, True, id="wide"),
        pytest.param(raced(measured(10.0), measured(10.5, 0.08)), False, True, id="close, but wide"),
        pytest.param(raced(measured(10.0, 0.3), measured(10.1)), False, True, id="the winner is wide"),
        pytest.param(raced(measured(10.0), measured(10.1), disturbed=True), False, True, id="disturbed"),
        pytest.param(
            history(trial(1, 10.0), trial(2, 12.0), race({1: 12.0})), False, True, id="meets a slow race"
        ),
    ],
)
def test_only_rows_that_were_measured_well_are_tied(made, tied, noisy):
    [group] = rank([made]).groups
    assert (group.ranked[1].tied, group.ranked[1].noisy) == (tied, noisy)


@pytest.mark.parametrize("flags", [("--format", "table"), ("--format", "md"), ("--explain",)])
def test_a_table_says_too_noisy_to_judge(cktune, results, flags):
    text = " ".join(
        cktune("report", "--results", save(results, raced(measured(10.0), WIDE)), *flags).out.split()
    )
    assert text.count("too noisy to judge") == 2 and "tied" not in text


def test_json_and_csv_have_a_column_for_too_noisy(cktune, results):
    report = ("report", "--results", save(results, raced(measured(10.0), WIDE)), "--format")
    rows = json.loads(cktune(*report, "json").out)
    assert [(row["tied"], row["noisy"]) for row in rows] == [(False, False), (False, True)]
    rows = csv.DictReader(io.StringIO(cktune(*report, "csv").out))
    assert [(row["tied"], row["noisy"]) for row in rows] == [("False", "False"), ("False", "True")]


@pytest.mark.parametrize("form", ["table", "md", "csv", "json"])
def test_no_format_shows_a_time_clearly_below_the_winners(cktune, results, form):
    text = cktune("report", "--results", save(results, slow_race("slow")), "--format", form).out
    assert "714" in text and "700" in text and "439" not in text


@pytest.mark.parametrize(("doubt", "shown"), [("", None), (None, 439.0)])
def test_a_race_that_screening_contradicts_is_disturbed_even_if_its_run_did_not_say_so(doubt, shown):
    [group] = rank([slow_race(doubt)]).groups
    winner, lower, _ = group.ranked
    assert winner.disturbed and lower.noisy and lower.time_us == shown


def test_the_html_page_gets_the_mark_and_not_the_contradicted_time():
    data = page_data(describe_sections([rank([slow_race("slow")]).groups]))
    [[size]] = data["sections"]
    assert [row[3:4] for row in size["rows"]] == [[714.0], [], [700.0]]
    _, _, marks, reason = data["states"][size["rows"][1][1]]
    assert "too noisy to judge" in map(data["marks"].get, marks) and "not shown" in reason
