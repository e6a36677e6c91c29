"""The rules of the race, on scripted times."""

import itertools
import random
from collections import Counter

from cktune.core.statistics import summarise
from cktune.tuning.race import finalists, race
from cktune.workers.runner import DeviceRunner
from tests.tuning.driving import records, tune


def scripted(times, noise=0.0, out_of_time=lambda: False, seed=0):
    """The measurements of a race, and the order of its samples."""
    order, rng = [], random.Random(1)

    def sample(name):
        order.append(name)
        return times[name] * (1 + noise * rng.random())

    return race(list(times), sample, out_of_time, seed), order


def test_a_finalist_has_a_sample_within_four_percent_of_the_fastest_median():
    samples = {
        "far": [105, 105, 105],
        "near": [103, 103, 103],
        "best": [100, 100, 100],
        "noisy": [104, 150, 150],
    }
    assert finalists({name: summarise(each) for name, each in samples.items()}) == ["best", "near", "noisy"]


def test_there_are_twelve_finalists_at_most_and_they_are_the_fastest():
    assert finalists({n: summarise([100 + n / 100] * 3) for n in reversed(range(30))}) == list(range(12))


def test_a_quiet_race_takes_nine_rounds():
    measured, order = scripted({"a": 100, "b": 101, "c": 130})
    assert Counter(order) == {"a": 9, "b": 9, "c": 9}
    assert {name: measurement.time_us for name, measurement in measured.items()} == {
        "a": 100,
        "b": 101,
        "c": 130,
    }


def test_noise_takes_more_rounds_and_a_slower_entrant_drops_out():
    _, order = scripted({"a": 100, "b": 100, "slow": 130}, noise=0.1)
    assert Counter(order) == {"a": 41, "b": 41, "slow": 9}


def test_every_round_has_every_entrant_in_a_new_order_that_the_seed_decides():
    times = dict.fromkeys("abcdef", 100)
    first, again, other = (scripted(times, seed=seed)[1] for seed in (1, 1, 2))
    rounds = [tuple(first[start : start + 6]) for start in range(0, len(first), 6)]
    assert {"".join(sorted(each)) for each in rounds} == {"abcdef"}
    assert all(one != following for one, following in itertools.pairwise(rounds))
    assert first == again != other


def test_a_race_that_is_out_of_time_still_takes_three_rounds():
    assert Counter(scripted({"a": 100, "b": 100}, out_of_time=lambda: True)[1]) == {"a": 3, "b": 3}


def test_a_run_races_its_finalists_and_the_baseline_on_fresh_samples_in_turns(monkeypatch):
    order = []

    def sample(_runner, candidate, count):
        tag = candidate.config.tag
        if count > 1:
            # Screening flatters tag 1.
            return [{0: 200, 1: 98, 2: 100, 3: 101, 4: 150}[tag]] * count
        order.append(tag)
        return [{0: 200, 1: 102, 2: 100, 3: 101, 4: 150}[tag]]

    monkeypatch.setattr(DeviceRunner, "sample", sample)
    (group,) = tune({"tag": range(5)}).ranking.groups
    (logged,) = records("race")
    assert {
        e["config"]["tag"]: len(e["measurement"]["samples_us"]) for e in logged["entrants"]
    } == dict.fromkeys(range(4), 9)
    assert len({tuple(order[start : start + 4]) for start in range(0, 36, 4)}) > 3
    assert [row.trial.config.tag for row in group.ranked] == [2, 3, 1, 4, 0]


def test_an_entrant_drops_out_only_against_its_own_group():
    noise = random.Random(0)
    times = {"fast": 10, "slow": 20, "as slow": 20, "slower": 40}
    groups = [{"fast"}, {"slow", "as slow", "slower"}]
    raced = race(list(times), lambda key: times[key] * noise.uniform(1, 1.1), lambda: False, 0, groups)
    assert [len(measurement.samples_us) for measurement in raced.values()] == [41, 41, 41, 9]
