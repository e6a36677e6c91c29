"""A check's verdict, or a crash, holds under every way of timing, in a run as in a report."""

import json
from pathlib import Path

import pytest

from cktune.api.report import read_ranking
from tests.tuning.driving import records, tune


@pytest.mark.slow
@pytest.mark.parametrize("status", ["wrong", "edge", "crashed", "timeout"])
def test_a_run_never_crowns_a_config_that_failed_under_another_timing(status):
    first = tune({"tag": [1]})
    [header], [study] = records("header"), records("study")
    winner = dict(first.ranking.groups[0].winner.trial.config)
    passed = next(trial for trial in records("trial") if trial["config"] == winner)
    failed = passed | {"status": status, "at": records("race")[0]["at"] + 1e-3}
    if status in ("crashed", "timeout"):
        del failed["measurement"]
    other = header, study | {"timing": {"timer": "graph", "cache": "warm"}}, failed
    Path("results/other.jsonl").write_text("".join(json.dumps(record) + "\n" for record in other))

    [ran] = tune({"tag": [1]}).ranking.groups
    [reported] = (c for c in read_ranking(Path("results")).groups if c.study.timing.timer == "host")
    for group in (ran, reported):
        [row] = group.ranked
        assert dict(row.trial.config) != winner and row.stage == "raced"


def log_a_change(config_tag, timing=None, **changes):
    """Logs a newer copy of a trial, as another run would have."""
    [header], [study] = records("header"), records("study")
    [trial] = (trial for trial in records("trial") if trial["config"]["tag"] == config_tag)
    changed = trial | {"at": records("race")[0]["at"] + 1e-3} | changes
    other = header, study | {"timing": timing or study["timing"]}, changed
    Path("results/other.jsonl").write_text("".join(json.dumps(record) + "\n" for record in other))


@pytest.mark.slow
def test_a_crash_under_another_timing_is_reused_until_a_retry_passes():
    tune({"tag": [1]})
    log_a_change(1, {"timer": "graph", "cache": "warm"}, status="crashed", measurement=None)
    outcomes = [tune({"tag": [1]}, retry_failed=retry) for retry in (False, True, False)]
    assert [(outcome.measured, outcome.failed) for outcome in outcomes] == [(0, 1), (1, 0), (0, 0)]


@pytest.mark.slow
def test_a_disturbed_edge_trial_is_measured_again_only_once():
    tune({"tag": [1]})
    log_a_change(1, status="edge", disturbed=True)
    outcomes = [tune({"tag": [1]}) for _ in range(2)]
    assert [(outcome.measured, outcome.failed) for outcome in outcomes] == [(1, 1), (0, 1)]
