"""A tuning run, from a selection to ranked tables."""

import importlib
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from cktune.bench import harness
from cktune.core.params import Problem
from cktune.devices.device import Description
from cktune.search.space import Choice, Space
from cktune.search.strategies import Policy
from cktune.tuning.memory_check import require_capacity
from cktune.tuning.observer import Observer
from cktune.tuning.run_log import Ledger
from cktune.tuning.scheduler import run_jobs
from cktune.tuning.settings import CPU_BUDGET, RunSettings
from cktune.tuning.summary import Outcome, conclude
from cktune.workers.code_provider import Workshop
from cktune.workers.pool import Fleet
from cktune.workers.runner import DEFAULT_TIMEOUT, Station
from cktune.workloads.selection import Selection
from cktune.workloads.support import within_reach

_Plan = list[tuple[Selection, dict[Problem, dict[Space, Choice]]]]


def run(selections: Sequence[Selection], settings: RunSettings, observer: Observer) -> Outcome:
    started = time.monotonic()
    # Bad sizes are refused before a device is opened.
    for selection in selections:
        selection.problems()
    with ExitStack() as stack:
        fleet = stack.enter_context(Fleet(settings.timeout, observer.warn))
        teams = fleet.open(
            settings.device, settings.ray, meanwhile=lambda: _import_for_later(settings.device)
        )
        for station in (station for team in teams for station in team):
            _introduce(station, settings, observer)
        workshops = [stack.enter_context(_workshop(team[0].description, settings)) for team in teams]
        # Every kind of GPU has its say on the selection before anything is written.
        plans = [_plan(selections, team, settings, observer) for team in teams]
        ledgers = []
        for team, workshop, plan in zip(teams, workshops, plans, strict=True):
            ledgers.append(
                Ledger(settings.results, team, workshop, settings.timing(team[0].description), settings.seed)
            )
            stack.callback(ledgers[-1].close)
            _open_jobs(ledgers[-1], plan, settings)
        for note in ledgers[0].notes:
            observer.warn(note)
        if len(teams) > 1:
            for team, ledger in zip(teams, ledgers, strict=True):
                for job in ledger.jobs:
                    job.label += f" on {team[0].description.identity.label}"

        emulated = all(team[0].description.identity.emulated for team in teams)
        deadline = started + (settings.budget or (CPU_BUDGET if emulated else math.inf))
        observer.run_started([job for ledger in ledgers for job in ledger.jobs], deadline)
        run_jobs(
            [(team, ledger.jobs) for team, ledger in zip(teams, ledgers, strict=True)], deadline, observer
        )
        # A runtime takes a while to shut down, which it can do while the tables are written.
        for station in (station for team in teams for station in team):
            station.abort()
        return conclude(ledgers, settings.results, observer)


def _import_for_later(device: str) -> None:
    """Intervals and tables need these, and there is nothing else to do while a GPU is being opened."""
    for module in () if device.startswith("cpu") else ("scipy.special", "pandas"):
        importlib.import_module(module)


def _introduce(station: Station, settings: RunSettings, observer: Observer) -> None:
    observer.device_opened(settings.device, replace(station.description, name=station.label))
    # Claims the GPU at once, so that a run which is on it already learns of this one.
    shared = station.shared()
    if station.description.busy:
        cause = "in use by another cktune run" if shared else "busy"
        observer.warn(
            f"{station.label} is {cause}, so these trials will not be reused. Run again when it is idle."
        )


def _plan(
    selections: Sequence[Selection], team: Sequence[Station], settings: RunSettings, observer: Observer
) -> _Plan:
    # Any of the team may be given any problem.
    device = min((station.description for station in team), key=lambda each: each.free_bytes)
    selections = within_reach(selections, device.target, observer.warn, emulated=device.identity.emulated)
    problems = [selection.problems() for selection in selections]
    for selection, its_problems in zip(selections, problems, strict=True):
        for problem in its_problems:
            require_capacity(selection.operator, problem, device, settings.timing(device))
    return [(s, s.choices(its, device.target)) for s, its in zip(selections, problems, strict=True)]


def _workshop(device: Description, settings: RunSettings) -> Workshop:
    patience = settings.timeout / DEFAULT_TIMEOUT
    workshop = Workshop(device.target, emulated=device.identity.emulated, patience=patience)
    # These compile while the sweep is being counted.
    workshop.builder.request(harness.all_kernels())
    return workshop


def _open_jobs(ledger: Ledger, plan: _Plan, settings: RunSettings) -> None:
    for selection, chosen in plan:
        policy = Policy(
            settings.seed, selection.max_configs, settings.fresh, settings.retry_failed, settings.strategy
        )
        for problem, choices in chosen.items():
            ledger.open_job(selection.operator, problem, choices, policy)
