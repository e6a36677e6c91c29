"""Several devices in one run, and several runs on one GPU."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from cktune.core.errors import DeviceLost, InputError
from cktune.workers.pool import parse_devices
from cktune.workers.runner import DeviceRunner
from tests.tuning.driving import FAULTY, Watcher, records, tune, until


@pytest.fixture
def gpus(hip_stand_in, monkeypatch):
    """Makes `hip` devices appear for runs in this process."""

    def install(*archs):
        env = hip_stand_in(str(FAULTY), archs)
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        return env

    return install


@pytest.fixture
def sampled(monkeypatch):
    """The station, the size and the count of each call for samples."""
    sample, seen = DeviceRunner.sample, []

    def spy(runner, candidate, count):
        seen.append((runner, candidate.problem.n, count))
        return sample(runner, candidate, count)

    monkeypatch.setattr(DeviceRunner, "sample", spy)
    return seen


def slow_down(monkeypatch, factor):
    """Multiplies each GPU time by `factor(station, candidate)`."""
    sample = DeviceRunner.sample
    monkeypatch.setattr(
        DeviceRunner, "sample", lambda s, c, n: [time * factor(s, c) for time in sample(s, c, n)]
    )


def test_lists_are_read():
    assert parse_devices("HIP:0, 2,hip:03") == ["hip:0", "hip:2", "hip:3"]
    assert parse_devices("cpu,cpu") == ["cpu", "cpu"]
    for bad in ("hip,hip:0", "hip:0,", "hip:all,cuda:0", "auto,cpu"):
        with pytest.raises(InputError, match="--device"):
            parse_devices(bad)


def test_two_devices_share_one_problem_and_one_of_them_holds_its_race(sampled, meanwhile):
    # The device that takes this config is held until the other has done all the rest.
    Path("sweep.toml").write_text('[[space]]\nfault = ["waits"]\n[[space]]\ntag = [1, 2, 3]\n')
    meanwhile(lambda: until(lambda: len(records("trial")) == 4) and Path("go").touch())
    assert tune({}, sweep="sweep.toml", device="cpu,cpu").measured == 5
    assert len({runner for runner, _, count in sampled if count > 1}) == 2
    assert len({runner for runner, _, count in sampled if count == 1}) == 1
    assert (len(records("trial")), len(records("race"))) == (5, 1)


def test_a_lost_device_leaves_its_work_to_another(monkeypatch):
    check, lost = DeviceRunner.check, []

    def lose_the_first(runner, candidate, **options):
        if candidate.config.tag == 1 and not lost:
            lost.append(runner)
            raise DeviceLost("It fell off the bus.")
        assert runner not in lost
        return check(runner, candidate, **options)

    # Real times on a busy host could add a warning.
    monkeypatch.setattr(DeviceRunner, "sample", lambda _runner, _candidate, count: [10.0] * count)
    monkeypatch.setattr(DeviceRunner, "check", lose_the_first)
    watcher = Watcher()
    outcome = tune({"tag": [1, 2]}, sizes=["16", "32"], device="cpu,cpu", watcher=watcher)
    assert (outcome.measured, outcome.failed, len(records("race"))) == (6, 0, 2)
    assert watcher.warnings == ["It fell off the bus. Its work goes to another device."]


@pytest.mark.slow
def test_all_is_every_visible_gpu_and_unlike_ones_are_ranked_apart(gpus, cli):
    env = gpus("gfx942", "gfx1100", "gfx942", "gfx942") | {"HIP_VISIBLE_DEVICES": "3,1,0"}
    done = cli("run", FAULTY, "--device", "hip:all", "-Ptag=0,1,2", "--json", env=env)
    assert [line[:12] for line in done.stderr.splitlines() if line.startswith("Device")] == [
        f"Device hip:{number}" for number in (0, 2, 1)
    ]
    assert "warning" not in done.stderr
    assert json.loads(done.stdout)["measured"] == 6
    assert sorted(header["device"]["arch"] for header in records("header")) == ["gfx1100", "gfx942"]
    assert sorted(
        len(Path(table).read_text().splitlines()) for table in json.loads(done.stdout)["tables"]
    ) == [4, 4]
    assert "There is no hip:3" in cli("run", FAULTY, "--device", "hip:0,3", env=env, status=2).stderr


@pytest.mark.slow
def test_runs_that_share_a_gpu_say_so_and_reuse_nothing_from_that_time(gpus):
    gpus("gfx942")
    hold = "from cktune.workers.runner import *; runner = DeviceRunner('hip')\n"
    hold += "print(runner.used_by_another_run(), flush=True); input()"
    rivals = []

    def start_a_rival(trial):
        if trial.config.tag == 1:
            pipe = subprocess.PIPE
            rivals.append(subprocess.Popen([sys.executable, "-c", hold], stdin=pipe, stdout=pipe))
            assert rivals[0].stdout.readline() == b"True\n"

    watcher = Watcher(start_a_rival)
    tune({"tag": [1, 2, 3]}, device="hip", watcher=watcher)
    (warning,) = watcher.warnings
    assert "Another cktune run is using hip:0" in warning
    rivals[0].kill()
    rivals[0].wait()

    watcher = Watcher()
    outcome = tune({"tag": [1, 2, 3]}, device="hip", watcher=watcher)
    assert (outcome.reused, outcome.measured, watcher.warnings) == (2, 2, [])


def test_trials_on_a_busy_gpu_are_not_reused(monkeypatch):
    watcher, opened = Watcher(), DeviceRunner._open
    with monkeypatch.context() as patch:
        patch.setattr(DeviceRunner, "_open", lambda *a, **k: replace(opened(*a, **k), busy=True))
        tune({"tag": [1]}, watcher=watcher)
    (warning,) = watcher.warnings
    assert "is busy" in warning
    assert tune({"tag": [1]}).measured == 2


@pytest.mark.slow
def test_drift_is_named_and_cannot_hide_the_best_config(gpus, monkeypatch):
    """The device runs at half its speed just while the best config is screened."""
    gpus("gfx942")
    done = []
    slow_down(monkeypatch, lambda _, c: (2 if len(done) == 3 else 1) * (0.8 if c.config.tag == 3 else 1))
    watcher = Watcher(done.append)
    outcome = tune({"tag": range(6)}, device="hip", watcher=watcher)
    (warning,) = watcher.warnings
    assert "slowed down during 1 trials" in warning
    assert outcome.ranking.groups[0].winner.trial.config.tag == 3
    again = Watcher()
    tune({"tag": range(6)}, device="hip", watcher=again)
    assert ([trial.config.tag for trial in again.trials], again.warnings) == ([3], [])
