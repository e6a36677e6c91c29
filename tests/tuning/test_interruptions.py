"""Real signals and a full disk: nothing is lost but the trials in flight, and nothing is left running."""

import json
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest

from cktune.build.cache import cache_folder
from tests.tuning.driving import PATIENCE, faults, gone, records, standing, tune, until, waiting_worker


def tags(count):
    return "-Ptag=" + ",".join(map(str, range(count)))


def finish(process, status=0):
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, errors
    assert "Traceback" not in errors
    return errors if status else json.loads(output)


def interrupt(process, number, *, everyone=False):
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    for member in family if everyone else ():
        if not gone(member):
            member.send_signal(number)
    errors = finish(process, -number if number == signal.SIGKILL else 130)
    until(lambda: all(map(gone, family)))
    return errors


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "everyone"), [(signal.SIGINT, False), (signal.SIGTERM, True), (signal.SIGKILL, False)]
)
def test_a_signal_loses_only_the_trial_in_flight(start, number, everyone):
    """A batch system signals every process of a job, so the worker's death must not become a row."""
    # A shell starts background jobs, and so perhaps these tests, with Ctrl-C ignored.
    process = start("-Pfault=wrong,waits", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    waiting_worker()
    errors = interrupt(process, number, everyone=everyone)
    assert number == signal.SIGKILL or "the same command goes on" in errors
    assert faults() == [("none", "ok"), ("wrong", "wrong")]
    Path("go").touch()
    outcome = tune({"fault": ["wrong", "waits"]})
    assert (outcome.measured, outcome.reused) == (1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_compiler_outlives_the_run(start, number):
    process = start("-Pfault=compiler_hangs")
    until(lambda: records("trial"))
    until(lambda: [child for child in psutil.Process(process.pid).children() if child.name() == "zig"])
    interrupt(process, number)
    assert faults() == [("none", "ok")]


@pytest.mark.slow
def test_a_run_killed_at_20_seeded_moments_ends_as_an_unbroken_one(start):
    many = ", ".join(map(str, range(1, 30)))
    Path("sweep.toml").write_text(
        f'sizes = ["16", "32"]\n[[space]]\nfault = ["aborts", "compile_error"]\n'
        f'[[space]]\nfault = ["none", "wrong"]\ntag = [{many}]\n[[space]]\nfault = ["waits"]\n'
    )
    words = ("--sweep", "sweep.toml", "-Osleep_us=6000")
    Path("go").touch()
    same = {"sweep": "sweep.toml", "options": {"sleep_us": 6000}}
    total = tune({}, **same, results=Path("unbroken")).total
    Path("go").unlink()

    rng = random.Random(0)
    # The kernel that waits keeps a run from ending before its kill, however late that comes.
    for size, before in enumerate((0, total // 2)):
        for count in [0, *sorted(rng.sample(range(total // 2 - 2), 9))]:
            logs = len(records("header"))
            process = start(*words)
            if count:
                until(lambda: len(records("header")) > logs and len(records("trial")) >= before + count)  # noqa: B023
            time.sleep(rng.uniform(0, 0.03 if count else 1))
            interrupt(process, signal.SIGKILL)
        if not size:
            Path("go").touch()
            tune({}, **same, sizes=["16"])
            Path("go").unlink()
    Path("go").touch()
    assert finish(start(*words))["total"] == total
    assert standing() == standing("unbroken")
    assert len(standing()) == len(records("trial")) == total
    assert {status for *_, status in standing()} == {"ok", "wrong", "crashed", "compile_error"}


@pytest.mark.slow
def test_an_interrupted_race_starts_again(start):
    process = start("-Ptag=1", "-Obaseline=waits_in_race")
    waiting_worker()
    interrupt(process, signal.SIGKILL)
    assert (len(records("trial")), records("race")) == (2, [])
    Path("go").touch()
    assert tune({"tag": [1]}, options={"baseline": "waits_in_race"}).measured == 0
    assert len(records("race")) == 1


def disk_of(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.slow
def test_a_log_that_cannot_grow_ends_the_run_and_keeps_its_trials(start):
    tune({}, results=Path("elsewhere"))
    errors = finish(start(tags(700), preexec_fn=disk_of(200_000)), 2)
    assert "Cannot write" in errors and "Make room" in errors
    kept = len(records("trial"))
    assert 0 < kept < 700
    outcome = tune({"tag": range(700)})
    assert (outcome.reused, outcome.measured, outcome.failed) == (kept, 700 - kept, 0)


def test_a_compiler_that_runs_out_of_room_fails_no_config(start):
    errors = finish(start(env={"CKTUNE_CACHE": "empty"}, preexec_fn=disk_of(2000)), 2)
    assert "TMPDIR has room" in errors
    assert records("trial") == []


@pytest.mark.slow
def test_two_runs_share_a_results_folder_and_a_cache(start):
    # Only the operator's kernels are left for them to build.
    tune({}, results=Path("elsewhere"))
    for folder in cache_folder().glob("gfx942/harness-*"):
        shutil.copytree(folder, Path("cache", "gfx942", folder.name), ignore=shutil.ignore_patterns(".*"))
    runs = [start("-Pvariant=1,2", "--sizes", size, env={"CKTUNE_CACHE": "cache"}) for size in ("16", "32")]
    assert [finish(process)["measured"] for process in runs] == [3, 3]
    assert len(list(Path("results").rglob("*.csv"))) == 2

    # Then every kind of damage to that cache at once.
    objects = sorted(Path("cache").glob("*/faulty-*/*.so"))
    for path in objects:
        path.write_bytes(path.read_bytes()[:-100])
    for path in Path("cache").glob("*/faulty-*/*.hsaco"):
        path.with_suffix(".json").write_text('{"cut')
    counts = finish(start("-Pvariant=1,2", "--sizes", "16", "32", "64", env={"CKTUNE_CACHE": "cache"}))
    assert objects and (counts["reused"], counts["measured"], counts["failed"]) == (6, 3, 0)
