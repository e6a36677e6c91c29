"""What a run tries when it cannot try all, and what the next run makes of it."""

from pathlib import Path

import pytest

from cktune.workers.runner import DeviceRunner
from tests.tuning.driving import FAULTY, Watcher, records, tune


def tags(watcher):
    return [trial.config.tag for trial in watcher.trials]


def time_by_tag(monkeypatch, microseconds):
    monkeypatch.setattr(DeviceRunner, "sample", lambda _, c, count: [microseconds(c.config.tag)] * count)


@pytest.fixture
def one_second_a_trial():
    """A watcher under which the tuner's clock moves only when a trial ends."""
    watcher = Watcher()
    watcher.clock = lambda: float(len(watcher.trials))
    return watcher


@pytest.mark.slow
def test_max_configs_counts_reused_trials_and_fresh_reuses_none():
    outcomes = [tune({"tag": range(9)}, max_configs=n, fresh=fresh) for n, fresh in ((3, 0), (5, 0), (4, 1))]
    assert [(outcome.measured, outcome.reused) for outcome in outcomes] == [(3, 0), (2, 3), (4, 0)]


def test_a_run_with_no_time_still_gets_somewhere():
    for done in (1, 2):
        assert tune({"tag": range(9)}, sizes=["16", "32"], budget=1e-9).measured == 2
        assert len(records("trial")) == 2 * done


@pytest.mark.slow
def test_sizes_share_the_budget_and_time_left_over_goes_back(one_second_a_trial):
    tune({"tag": range(38)}, sizes=["32"])
    outcome = tune({"tag": range(40)}, sizes=["16", "32", "64"], budget=30, watcher=one_second_a_trial)
    assert outcome.measured == 30
    # A third of the time, then the two that were missing, then all the rest.
    assert [sum(t.study == study for t in one_second_a_trial.trials) for study in range(3)] == [10, 2, 18]

    # Half of the time is 35 trials, and the second size needs only 22 of its half.
    outcome = tune({"tag": range(40)}, sizes=["128", "64"], budget=70, watcher=one_second_a_trial)
    assert [sum(t.study == study for t in one_second_a_trial.trials[30:]) for study in range(2)] == [40, 22]


def test_a_size_that_is_slow_to_set_up_still_gets_trials():
    watcher = Watcher()
    # A trial takes a second, and the second size's first takes longer than a third of the budget.
    watcher.clock = lambda: len(watcher.trials) + 13.0 * any(trial.study == 1 for trial in watcher.trials)
    tune({"tag": range(40)}, sizes=["16", "32", "64"], budget=36, watcher=watcher)
    counts = [sum(trial.study == study for trial in watcher.trials) for study in range(3)]
    # The second size has half of the last 10 seconds, less the 7 that setting up the third may take.
    assert counts == [12, 3, 8]


def test_auto_turns_to_the_model_when_time_will_not_suffice(one_second_a_trial, monkeypatch):
    time_by_tag(monkeypatch, lambda tag: 10 + abs(tag - 1500) / 100)
    tune({"tag": range(3000)}, strategy="auto", budget=80, watcher=one_second_a_trial)
    tried = tags(one_second_a_trial)
    assert len(set(tried)) == len(tried) == 80
    # Chance would put 7 of the last 40 there.
    assert sum(abs(tag - 1500) < 250 for tag in tried[40:]) > 20


def test_a_search_starts_from_the_baseline_and_a_neighbours_winner(monkeypatch):
    time_by_tag(monkeypatch, lambda tag: 1.0 if tag == 77 else 2.0)
    tune({"tag": [76, 77]}, sizes=["16"])
    watcher = Watcher()
    tune({"tag": range(500)}, sizes=["32"], strategy="auto", max_configs=3, watcher=watcher)
    assert tags(watcher)[:2] == [0, 77]


@pytest.mark.slow
def test_an_exhaustive_run_imports_neither_scikit_learn_nor_ray(cli):
    done = cli(
        "run", FAULTY, "--device", "cpu", "--budget=1h", "-Ptag=1,2", env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    modules = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "cktune.search.search" in modules
    assert not modules & {"sklearn", "ray"}


def test_an_unknown_strategy_is_refused(cli):
    assert "Did you mean 'model'" in cli("run", FAULTY, "--strategy", "modle", status=2).stderr
    assert not Path("results").exists()
