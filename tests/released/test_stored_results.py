"""A results folder and a sweep file of release 0.1.0 open whole."""

import json
import shutil

import pytest

import cktune
from tests.released.samples import ENTRIES, ROWS, RUN_KEYS, SAMPLES, UNSOLVED, holds, lacking, only

LOGS = sorted((SAMPLES / "results" / "logs").glob("*.jsonl"))
ALL_AS_JSON = ("--all", "--format", "json")


@pytest.fixture
def results(tmp_path):
    return shutil.copytree(SAMPLES / "results", tmp_path / "results")


def logged_trials():
    """Each trial as a report has to show it: with the time of its race, if it ran in one."""
    trials = []
    for log in LOGS:
        records = [json.loads(line) for line in log.read_text().splitlines()]
        (study,) = (record for record in records if record["type"] == "study")
        raced = [entrant for record in records if record["type"] == "race" for entrant in record["entrants"]]
        for trial in (record for record in records if record["type"] == "trial"):
            row = only(study, "operator", "provider", "problem") | only(trial, "config", "status")
            if trial["status"] in ("ok", "edge"):
                timed = next((one for one in reversed(raced) if one["config"] == trial["config"]), trial)
                row |= only(timed["measurement"], "time_us", "ci_us")
            trials.append(row)
    return trials


def test_every_trial_is_reported_with_its_logged_time(cli, results):
    done = cli("report", *ALL_AS_JSON)
    rows, trials = json.loads(done.stdout), logged_trials()
    assert lacking(rows, trials) == []
    assert len(rows) == len(trials) == len(ROWS)
    facts = ("operator", "problem", "config", "device", "timer", "cache", "reason", "baseline", "registers")
    assert lacking(rows, [only(row, *facts) for row in ROWS]) == []
    assert all(row.keys() >= ROWS[0].keys() for row in rows)
    assert [log.name for log in LOGS if log.stem in done.stderr] == []


def test_damage_would_be_noted_by_the_name_of_the_log(cli, results):
    """The test above takes the absence of such a note to mean that every line was read."""
    header, *records = LOGS[0].read_text().splitlines(keepends=True)
    (results / "logs" / LOGS[0].name).write_text("".join([header, "damage\n", *records]))
    assert LOGS[0].stem in cli("report", *ALL_AS_JSON).stderr


def test_the_results_export_to_the_same_winners(cli, results):
    export = json.loads(cli("export").stdout)
    assert lacking(export["unsolved"], UNSOLVED) == []
    entries = export["entries"]
    facts = ("operator", "provider", "status", "device", "problem", "config", "layout", "time_us", "ci_us")
    assert lacking(entries, [only(entry, *facts, "baseline_us", "objects") for entry in ENTRIES]) == []
    assert len(entries) == len(ENTRIES)
    assert all(entry.keys() >= ENTRIES[0].keys() for entry in entries)


@pytest.mark.slow
def test_the_results_can_be_run_into_again(cli, results):
    run = ("run", "smoothquant", "--sizes", "4x256", "--max-configs", 3, "--device", "cpu", "--json")
    counts = json.loads(cli(*run, "--budget", "1h").stdout)
    assert counts.keys() >= RUN_KEYS
    # Once the source has changed, the old trials are measured afresh.
    assert (counts["measured"] + counts["reused"], counts["failed"]) == (3, 0)
    assert all((results / "logs" / log.name).read_bytes() == log.read_bytes() for log in LOGS)

    rows = json.loads(cli("report", *ALL_AS_JSON).stdout)
    again = {"operator": "smoothquant", "problem": {"m": 4, "n": 256}}
    assert lacking(rows, [again | {"rank": 1}]) == []
    assert lacking(rows, [trial for trial in logged_trials() if not holds(trial, again)]) == []


@pytest.mark.parametrize("new", ["results", "bundle/best.json"])
def test_compare_pairs_every_winner_of_the_export_with_itself(cli, new):
    text = cli("compare", SAMPLES / "best.json", SAMPLES / new, "--format", "md").stdout
    rows = [{cell.strip() for cell in line.split("|")} for line in text.splitlines()]
    assert sum(bool(cells & {"same", "unclear"}) for cells in rows) >= len(ENTRIES)
    assert not any("faster" in cells for cells in rows)


@pytest.mark.slow
def test_the_sweep_file_gives_the_same_configs(tmp_path):
    sweep = SAMPLES / "sweep.toml"
    table = cktune.tune("smoothquant", sweep=sweep, device="cpu", results=tmp_path, budget="1h")
    one_pass = {"thread_per_block_m": 1, "repeat_n": 4, "vector_n": 1, "two_pass": False}
    configs = [
        one_pass | {"thread_per_block_n": 64},
        one_pass | {"thread_per_block_n": 128},
        {"thread_per_block_n": 64, "repeat_n": 1, "vector_n": 2, "two_pass": True, "cache_hint": "both"},
    ]
    # What a space leaves out has its default.
    defaults = {"repeat_m": 1, "pad_n": True, "recompute": False, "persistent": 0, "min_blocks": 1}
    wanted = [
        {"problem": size, "config": defaults | config, "status": "ok"}
        for size in ({"m": 4, "n": 256}, {"m": 2, "n": 128})
        for config in configs
    ]
    rows = table.to_dict("records")
    assert lacking(rows, wanted) == []
    assert all(row["baseline"] or any(holds(row, one) for one in wanted) for row in rows)
