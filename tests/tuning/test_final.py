"""Second looks and repeated races, on scripted times."""

import random
from collections import Counter

import pytest

from cktune.core.statistics import summarise
from cktune.tuning.final import GPU_NOISE, Final
from cktune.tuning.race import finalists
from cktune.workers.runner import DeviceRunner
from tests.tuning.driving import Watcher, records, tune

COSTS = (100, 150, 160, 170, 180, 190, 200, 210)


def decide(screened=None, slowdown=lambda taken: 1, suspects=(), earlier=None, out_of_time=lambda: False):
    """Each config is named for its true time. Gives the race's times, its doubt, and the samples taken."""
    group = {cost: summarise([(screened or {}).get(cost, cost)] * 3) for cost in COSTS}
    taken = Counter()

    def sample(cost):
        taken[cost] += 1
        return cost * slowdown(taken.total())

    final = Final([group], finalists(group), suspects, earlier or {}, GPU_NOISE, sample, out_of_time)
    return *final.run(seed=0), taken


def winner(times):
    return min(times, key=lambda cost: times[cost].time_us)


def test_a_quiet_device_pays_nine_samples_beyond_the_race():
    times, doubt, taken = decide()
    assert (list(times), doubt) == ([100], "")
    assert taken == {100: 9 + 5, 150: 1, 160: 1, 170: 1, 180: 1}


@pytest.mark.parametrize(
    ("screened", "suspects"),
    [
        pytest.param({100: 165}, (), id="a spot check finds it"),
        pytest.param({100: 300}, (100,), id="it is a suspect"),
        pytest.param({100: 400, 160: 185}, (), id="a spot check finds that another was slowed"),
        pytest.param({cost: 2 * cost for cost in COSTS} | {100: 900}, (), id="the race is faster"),
    ],
)
def test_a_best_config_whose_screening_was_slow_still_wins(screened, suspects):
    times, doubt, _ = decide(screened, suspects=suspects)
    assert (winner(times), doubt) == (100, "")


def test_a_race_that_met_a_slow_spell_is_repeated():
    times, doubt, _ = decide(slowdown=lambda taken: 1.3 if taken <= 18 else 1)
    assert (times[100].time_us, doubt) == (100, "")


def test_a_race_that_stays_slow_is_in_doubt_until_a_later_run_agrees():
    times, doubt, _ = decide(slowdown=lambda _: 1.2)
    assert doubt == "the race ran slower than screening"
    assert decide(slowdown=lambda _: 1.2, earlier=times)[1] == ""
    assert decide(slowdown=lambda _: 1.4, earlier=times)[1] == doubt


def test_a_race_that_cannot_tell_its_finalists_apart_is_in_doubt():
    group = {name: summarise([100] * 3) for name in "ab"}
    rng = random.Random(0)
    final = Final([group], list(group), (), {}, GPU_NOISE, lambda _: rng.uniform(40, 160), lambda: False)
    assert "too noisy" in final.run(seed=0)[1]


def test_a_slow_race_with_no_time_left_is_in_doubt_and_not_repeated():
    _, doubt, taken = decide(slowdown=lambda _: 2, out_of_time=lambda: True)
    assert doubt and taken == {100: 3}


@pytest.fixture
def rival(monkeypatch):
    """A config takes ten microseconds for each unit of its tag, or twice that where the rival is busy."""
    busy = {"screening": {100}, "later": False}

    def sample(_runner, candidate, count):
        tag = candidate.config.tag
        slow = tag in busy["screening"] if count > 1 else busy["later"]
        return [(tag or 200) * 10.0 * (2 if slow else 1)] * count

    monkeypatch.setattr(DeviceRunner, "sample", sample)
    return busy


def test_on_cpu_a_config_that_screening_put_last_can_win(rival):
    watcher = Watcher()
    (group,) = tune({"tag": (*COSTS[:-2], 155, 165)}, watcher=watcher).ranking.groups
    assert (group.winner.trial.config.tag, group.winner.time_us) == (100, 1000)
    assert not group.winner.disturbed and watcher.warnings == []


@pytest.mark.slow
def test_a_rival_that_slows_the_best_configs_screening_and_the_race_is_noticed(rival):
    rival["later"], watcher, sweep = True, Watcher(), {"tag": COSTS[:4]}
    (group,) = tune(sweep, watcher=watcher).ranking.groups
    assert group.winner.trial.config.tag == 100 and group.winner.disturbed
    assert [row.time_us for row in group.ranked] == [2000, 3000, 3200, 3400, 4000]
    assert ["slower than screening" in warning for warning in watcher.warnings] == [True]

    rival["later"] = False
    (group,) = tune(sweep).ranking.groups
    assert (group.winner.time_us, group.winner.disturbed) == (1000, False)
    tune(sweep)
    assert [race["disturbed"] for race in records("race")] == [True, False]
