"""A check's verdict holds under every way of timing, in a run as in a report."""

import json
from pathlib import Path

import pytest

from cktune.api.report import read_ranking
from tests.tuning.driving import records, tune


@pytest.mark.parametrize("status", ["wrong", "edge"])
def test_a_run_never_crowns_a_config_that_failed_under_another_timing(status):
    first = tune({"tag": [1]})
    [header], [study] = records("header"), records("study")
    winner = dict(first.ranking.groups[0].winner.trial.config)
    passed = next(trial for trial in records("trial") if trial["config"] == winner)
    failed = passed | {"status": status, "at": records("race")[0]["at"] + 1e-3}
    other = header, study | {"timing": {"timer": "graph", "cache": "warm"}}, failed
    Path("results/other.jsonl").write_text("".join(json.dumps(record) + "\n" for record in other))

    [ran] = tune({"tag": [1]}).ranking.groups
    [reported] = (c for c in read_ranking(Path("results")).groups if c.study.timing.timer == "host")
    for group in (ran, reported):
        [row] = group.ranked
        assert dict(row.trial.config) != winner and row.stage == "raced"
