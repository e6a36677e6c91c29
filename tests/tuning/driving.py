"""Runs the faulty operator, and reads what a run left behind."""

import json
import time
from pathlib import Path

import psutil

from cktune.operators.registry import find_operator
from cktune.store.reader import read_results
from cktune.tuning.observer import Observer
from cktune.tuning.run import run
from cktune.tuning.settings import RunSettings
from cktune.workloads.selection import Selection

FAULTY = Path(__file__).with_name("faulty") / "faulty.py"
# Only ever reached by a test that is failing.
PATIENCE = 300


class Watcher(Observer):
    clock = staticmethod(time.monotonic)

    def __init__(self, on_trial=None):
        self.warnings, self.trials, self.on_trial = [], [], on_trial

    def warn(self, text):
        self.warnings.append(text)

    def trial_finished(self, job, trial):
        self.trials.append(trial)
        if self.on_trial:
            self.on_trial(trial)


def tune(params, *, sizes=(), options=None, sweep=None, max_configs=None, watcher=None, **settings):
    """In this process, in the sweep's order unless told otherwise."""
    selection = Selection(find_operator(str(FAULTY)), sizes, None, options or {}, params, sweep, max_configs)
    settings = {"device": "cpu", "strategy": "exhaustive", "budget": 3600, **settings}
    watcher = watcher or Watcher()
    return run([selection], RunSettings(**settings, clock=watcher.clock), watcher)


def records(kind, results="results"):
    """Every whole record of that kind, repeats included, oldest first."""
    logs = Path(results).glob("logs/*.jsonl")
    whole = (json.loads(line) for log in logs for line in log.read_text().split("\n")[:-1])
    # The names of logs that began within one second are in no order.
    return sorted((record for record in whole if record["type"] == kind), key=lambda record: record["at"])


def standing(results="results"):
    histories = read_results(Path(results)).histories.values()
    return {(h.study.problem, config, t.status) for h in histories for config, t in h.trials.items()}


def faults(kind="trial"):
    return [(trial["config"]["fault"], trial["status"]) for trial in records(kind)]


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def waiting_worker():
    """The process of a kernel that is waiting for the file `go`, once there is one."""
    until(Path("waiting").exists)
    worker = psutil.Process(int(Path("waiting").read_text()))
    Path("waiting").unlink()
    return worker


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
