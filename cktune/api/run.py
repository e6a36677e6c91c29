"""A tuning run, from a selection to ranked tables."""

import importlib
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from cktune.api.outcome import Outcome, conclude
from cktune.api.reach import within_reach
from cktune.api.selection import Selection
from cktune.devices.device import Description
from cktune.model.errors import InputError, unknown
from cktune.model.params import Problem
from cktune.model.records import Timing
from cktune.operators.space import Choice, Space
from cktune.store.files import REFERENCE
from cktune.tuning.bench import harness
from cktune.tuning.candidate import Workshop
from cktune.tuning.capacity import require_capacity
from cktune.tuning.fleet import Fleet
from cktune.tuning.ledger import Ledger
from cktune.tuning.observer import Observer
from cktune.tuning.scheduler import run_jobs
from cktune.tuning.station import DEFAULT_TIMEOUT, Station
from cktune.tuning.strategy import STRATEGIES, Policy

CPU_BUDGET = 60.0

_Plan = list[tuple[Selection, dict[Problem, dict[Space, Choice]]]]


@dataclass(frozen=True)
class RunSettings:
    device: str = "auto"
    results: Path = Path("results")
    budget: float | None = None
    """Seconds. None is no limit on a GPU, and CPU_BUDGET on the cpu device."""
    seed: int = 0
    fresh: bool = False
    retry_failed: bool = False
    timer: str | None = None
    cache: str = "cold"
    timeout: float = DEFAULT_TIMEOUT
    strategy: str = "auto"
    ray: str | None = None
    """The address of a Ray cluster, whose GPUs are then used instead of this machine's."""

    def __post_init__(self) -> None:
        if self.timer not in (None, "graph", "stream"):
            raise unknown("timer", str(self.timer), ("graph", "stream"))
        if self.cache not in ("cold", "warm"):
            raise unknown("cache mode", self.cache, ("cold", "warm"))
        if self.strategy not in STRATEGIES:
            raise unknown("strategy", self.strategy, STRATEGIES)
        if self.seed < 0:
            raise InputError(f"The seed must be 0 or more, not {self.seed}.")
        if self.results.resolve().is_relative_to(REFERENCE):
            raise InputError(f"{self.results} holds the shipped reference results. Choose another folder.")

    def timing(self, device: Description) -> Timing:
        if device.identity.emulated:
            return Timing("host", "warm")
        return Timing(self.timer or device.timers[0], self.cache)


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
