from dataclasses import replace

import pytest

from cktune.core.params import Config
from cktune.reporting.importance import explain
from cktune.reporting.ranking import rank
from tests.reporting.synthetic import CPU, RESOURCES, history, save, swept, timed, trial


def explained(made):
    return explain(rank([made]).groups[0])


def test_parameters_are_ordered_by_their_planted_effect():
    vector, threads, hint = explained(swept()).effects
    assert (vector.parameter, threads.parameter, hint.parameter) == ("vector_n", "threads", "hint")
    assert vector.share > 0.8 > threads.share > 0.01 > hint.share
    assert (vector.best, vector.other, vector.cost) == (8, 4, pytest.approx(1.25, abs=0.01))


def test_parameters_that_move_together_are_credited_once():
    times = {Config(a=a, twin=2 * a, b=b): 10.0 * a + 3 * b for a in (1, 2, 4) for b in (1, 2, 4)}
    assert [effect.parameter for effect in explained(timed(times)).effects] == ["a", "b", "twin"]


def test_equal_times_explain_nothing():
    assert [effect.share for effect in explained(timed({1: 3.0, 2: 3.0, 4: 3.0})).effects] == [0]


@pytest.mark.parametrize(
    ("times", "hint"),
    [
        ({2: 9.0, 4: 8.0, 8: 7.0}, "-P tile=8,16"),
        ({2: 7.0, 4: 8.0, 8: 9.0}, "-P tile=2,1"),
        ({2: 9.0, 4: 7.0, 8: 8.0}, None),
        ({1: 7.0, 2: 8.0, 4: 9.0}, None),
        ({2: 9.0, 4: 7.1, 8: 7.0}, None),
        ({False: 9.0, True: 7.0}, None),
    ],
)
def test_a_hint_is_given_only_for_a_clear_winner_at_an_open_end(times, hint):
    hints = explained(timed(times)).hints
    assert [text[text.index("-P") :] for text in hints] == ([hint] if hint else [])


def test_a_value_that_failed_counts_as_tried():
    assert not explained(history(trial(2, 9.0), trial(4, 7.0), trial(8, status="launch_error"))).hints


@pytest.mark.parametrize(
    ("time", "resources", "study", "limit"),
    [
        (110.0, {"spill_bytes": 8}, {}, "bandwidth"),
        (400.0, {}, {"flops": 3 * 10**11, "peak_tflops": 1000.0}, "compute"),
        (3.0, {"occupancy": 0.1}, {"bytes": 100_000}, "launch"),
        (400.0, {"spill_bytes": 64}, {}, "spills"),
        (400.0, {"occupancy": 0.25}, {}, "occupancy"),
        (400.0, {}, {}, "unknown"),
        (3.0, {}, {"copy_gbps": None}, "unknown"),
        (110.0, {}, {"device": CPU}, "unknown"),
    ],
)
def test_limits(time, resources, study, limit):
    made = history(trial(1, time, resources=replace(RESOURCES, **resources)), **{"bytes": 4 * 10**8} | study)
    assert explained(made).limit == limit


def test_the_command_explains_each_size_within_80_columns(cktune, results):
    save(results, swept(), history(trial(1, status="wrong")))
    out = cktune("report", "--explain").out
    assert "Limit: bandwidth" in out and "vector_n=8,16" in out and "No config is valid" in out
    assert max(map(len, out.splitlines())) <= 80
