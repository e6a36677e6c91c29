"""Each fault is one row, and a device's faults are nobody's row."""

from pathlib import Path

import psutil
import pytest

from cktune.build.clang import AmdClang, HostClang
from cktune.core.errors import DeviceError
from cktune.workers.runner import DeviceRunner
from tests.tuning.driving import Watcher, faults, gone, records, tune, until, waiting_worker

EXPECTED = {
    "compile_error": ("compile_error", "this config does not compile"),
    "illegal_access": ("crashed", "Segmentation fault"),
    "aborts": ("crashed", "Aborted"),
    "out_of_memory": ("launch_error", "out of memory"),
    "wrong": ("wrong", "y[0] is"),
    "damages_worker": ("wrong", "y[0] is"),
}


def sweep_of(*names):
    """Each fault followed by a good config."""
    spaces = (f'[[space]]\nfault = ["{name}", "none"]\ntag = [{tag}]\n' for tag, name in enumerate(names, 1))
    Path("sweep.toml").write_text("".join(spaces))
    return Path("sweep.toml")


@pytest.mark.slow
def test_each_fault_is_one_row_with_its_reason_and_the_next_config_passes():
    outcome = tune({}, sweep=sweep_of(*EXPECTED))
    trials = records("trial")
    assert len(trials) == outcome.measured == 2 * len(EXPECTED) + 1
    assert outcome.failed == len(EXPECTED)
    for trial in trials:
        status, reason = EXPECTED.get(trial["config"]["fault"], ("ok", ""))
        assert trial["status"] == status
        assert reason in trial["reason"]
    assert outcome.ranking.groups[0].winner.trial.config.fault == "none"

    again = tune({}, sweep=sweep_of(*EXPECTED))
    assert (again.measured, again.reused, again.failed) == (0, len(trials), len(EXPECTED))
    assert len(records("race")) == 1


def test_an_endless_kernel_times_out(monkeypatch):
    check = DeviceRunner.check

    def impatient(runner, candidate, **options):
        # The short limit is for the endless kernel alone, or a loaded machine could fail a good one.
        with monkeypatch.context() as patch:
            if candidate.config.fault == "endless":
                patch.setattr(runner, "_timeout", 0.5)
            return check(runner, candidate, **options)

    monkeypatch.setattr(DeviceRunner, "check", impatient)
    tune({}, sweep=sweep_of("endless"))
    assert faults() == [("none", "ok"), ("endless", "timeout"), ("none", "ok")]
    assert records("trial")[1]["reason"] == "no answer within 0.5 s"


@pytest.mark.slow
def test_a_compiler_that_hangs_is_ended_and_holds_up_no_other_config(monkeypatch):
    tune({})
    # All else is built by now, so only the hang can meet this limit.
    for toolchain in (HostClang, AmdClang):
        monkeypatch.setattr(toolchain, "timeout", 2.0, raising=False)
    tune({}, sweep=sweep_of("compiler_hangs"), timeout=30)
    (hung,) = (trial for trial in records("trial") if trial["status"] != "ok")
    assert (hung["status"], hung["reason"]) == ("compile_error", "the compiler did not finish in 1 s")
    assert len(records("trial")) == 3
    assert not [child for child in psutil.Process().children(recursive=True) if child.name() == "zig"]


def test_a_killed_worker_costs_one_row_which_retry_failed_tries_again(meanwhile):
    killing = meanwhile(lambda: waiting_worker().kill())
    tune({}, sweep=sweep_of("waits"))
    killing.result()
    assert faults() == [("none", "ok"), ("waits", "crashed"), ("none", "ok")]
    assert "Killed" in records("trial")[1]["reason"]
    Path("go").touch()
    outcome = tune({}, sweep=sweep_of("waits"), retry_failed=True)
    assert (outcome.measured, outcome.reused, outcome.failed) == (1, 2, 0)


def test_a_worker_killed_between_trials_costs_no_row():
    before = set(psutil.Process().children())

    def kill_the_worker(trial):
        if trial.config.tag == 1:
            (worker,) = (p for p in set(psutil.Process().children()) - before if p.name() != "zig")
            worker.kill()
            until(lambda: gone(worker))

    assert tune({"tag": [1, 2]}, watcher=Watcher(kill_the_worker)).failed == 0
    assert len(records("trial")) == 3


@pytest.mark.slow
def test_a_config_is_not_blamed_for_damage_that_an_earlier_one_did_unseen():
    tune({}, sweep=sweep_of("damages_quietly"), options={"sleep_us": 10_000})
    assert [status for fault, status in faults() if fault == "none"] == ["ok", "ok"]
    assert faults()[-1] == ("damages_quietly", "crashed")


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "marker"), [("kills_device", "dead"), ("spoils_device", "spoilt")])
def test_a_device_that_stays_dead_ends_the_run_and_fails_no_config(fault, marker, quick_recovery):
    with pytest.raises(DeviceError, match=f"cpu:gfx942 is not working.*run again.*fault={fault}"):
        tune({}, sweep=sweep_of(fault))
    assert faults() == [("none", "ok")]
    Path(marker).unlink()
    outcome = tune({"tag": [1]})
    assert (outcome.measured, outcome.reused, outcome.failed) == (1, 1, 0)


def test_a_device_that_comes_back_is_used_again(monkeypatch):
    close, closes = DeviceRunner.close, []

    def reset_slowly(runner):
        closes.append(close(runner))
        if len(closes) == 2:
            Path("dead").unlink()

    monkeypatch.setattr(DeviceRunner, "close", reset_slowly)
    tune({}, sweep=sweep_of("kills_device"))
    assert faults() == [("none", "ok"), ("kills_device", "crashed"), ("none", "ok")]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "status"), [("crashes_in_race", "crashed"), ("wrong_in_race", "wrong")])
def test_a_finalist_that_fails_later_does_not_win(fault, status):
    outcome = tune({"tag": [1]}, options={"baseline": fault})
    assert faults() == [(fault, "ok"), ("none", "ok"), (fault, status)]
    (race,) = records("race")
    assert [entrant["config"]["fault"] for entrant in race["entrants"]] == ["none"]
    assert [row.trial.config.fault for row in outcome.ranking.groups[0].ranked] == ["none"]


def test_a_worker_killed_in_the_race_costs_no_finalist_its_place(meanwhile):
    def kill():
        worker = waiting_worker()
        worker.suspend()
        Path("go").touch()
        worker.kill()

    killing = meanwhile(kill)
    tune({"tag": [1]}, options={"baseline": "waits_in_race"})
    killing.result()
    assert faults() == [("waits_in_race", "ok"), ("none", "ok")]
    assert len(records("race")) == 1


def test_a_baseline_that_crashes_leaves_the_others_their_chance():
    outcome = tune({"tag": [1]}, options={"baseline": "aborts"})
    assert faults() == [("aborts", "crashed"), ("none", "ok")]
    assert not outcome.unsolved
