"""A tuning run, from a selection to ranked tables."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from cktune.api.outcome import Outcome, conclude
from cktune.api.reach import within_reach
from cktune.api.selection import Selection
from cktune.devices.device import Description
from cktune.model.errors import InputError, unknown
from cktune.model.records import Timing
from cktune.store.files import REFERENCE
from cktune.tuning.bench import harness
from cktune.tuning.candidate import Workshop
from cktune.tuning.capacity import require_capacity
from cktune.tuning.ledger import Ledger
from cktune.tuning.observer import Observer
from cktune.tuning.scheduler import run_jobs
from cktune.tuning.station import DEFAULT_TIMEOUT, Station
from cktune.tuning.track import Policy

CPU_BUDGET = 60.0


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

    def __post_init__(self) -> None:
        if self.timer not in (None, "graph", "stream"):
            raise unknown("timer", str(self.timer), ("graph", "stream"))
        if self.cache not in ("cold", "warm"):
            raise unknown("cache mode", self.cache, ("cold", "warm"))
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
        station = stack.enter_context(Station(settings.device, timeout=settings.timeout))
        device = station.description
        timing = settings.timing(device)
        observer.device_opened(settings.device, device)
        if device.busy:
            observer.warn(
                f"{device.name} is busy, so these trials will not be reused. Run again when it is idle."
            )
        selections = within_reach(selections, device.target, observer.warn, emulated=device.identity.emulated)
        problems = [selection.problems() for selection in selections]
        for selection, its_problems in zip(selections, problems, strict=True):
            for problem in its_problems:
                require_capacity(selection.operator, problem, device, timing)
        choices = [s.choices(its, device.target) for s, its in zip(selections, problems, strict=True)]

        workshop = stack.enter_context(Workshop(device.target, emulated=device.identity.emulated))
        workshop.builder.request(harness.all_kernels())
        ledger = stack.enter_context(
            closing(Ledger(settings.results, station, workshop, timing, settings.seed))
        )
        for note in ledger.notes:
            observer.warn(note)
        jobs = []
        for selection, chosen in zip(selections, choices, strict=True):
            policy = Policy(settings.seed, selection.max_configs, settings.fresh, settings.retry_failed)
            jobs += [
                ledger.open_job(selection.operator, problem, chosen[problem], policy) for problem in chosen
            ]

        budget = settings.budget or (CPU_BUDGET if device.identity.emulated else math.inf)
        observer.run_started(jobs, started + budget)
        run_jobs(jobs, station, started + budget, observer)
    return conclude(jobs, ledger, settings.results, observer)
