"""A tuning run, from a selection to ranked tables."""

import importlib
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from cktune.bench import harness
from cktune.core.params import Problem
from cktune.devices.device import DeviceInfo
from cktune.search.space import Space, ValidConfigs
from cktune.search.strategies import SearchOptions
from cktune.tuning.memory_check import require_capacity
from cktune.tuning.observer import Observer
from cktune.tuning.run_log import RunLog
from cktune.tuning.scheduler import run_jobs
from cktune.tuning.settings import CPU_BUDGET, RunSettings
from cktune.tuning.summary import RunSummary, summarise_run
from cktune.workers.code_provider import CodeProvider
from cktune.workers.pool import DevicePool
from cktune.workers.runner import DEFAULT_TIMEOUT, DeviceRunner
from cktune.workloads.selection import Selection
from cktune.workloads.support import drop_unsupported

_Plan = list[tuple[Selection, dict[Problem, dict[Space, ValidConfigs]]]]


def run(selections: Sequence[Selection], settings: RunSettings, observer: Observer) -> RunSummary:
    started = time.monotonic()
    # Bad sizes are refused before a device is opened.
    for selection in selections:
        selection.problems()
    with ExitStack() as stack:
        pool = stack.enter_context(DevicePool(settings.timeout, observer.warn))
        teams = pool.open(settings.device, settings.ray, meanwhile=lambda: _import_for_later(settings.device))
        for runner in (runner for team in teams for runner in team):
            _introduce(runner, settings, observer)
        code_providers = [stack.enter_context(_workshop(team[0].description, settings)) for team in teams]
        # Every kind of GPU has its say on the selection before anything is written.
        plans = [_plan(selections, team, settings, observer) for team in teams]
        ledgers = []
        for team, code_provider, plan in zip(teams, code_providers, plans, strict=True):
            ledgers.append(
                RunLog(
                    settings.results, team, code_provider, settings.timing(team[0].description), settings.seed
                )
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
        for runner in (runner for team in teams for runner in team):
            runner.abort()
        return summarise_run(ledgers, settings.results, observer)


def _import_for_later(device: str) -> None:
    """Intervals and tables need these, and there is nothing else to do while a GPU is being opened."""
    for module in () if device.startswith("cpu") else ("scipy.special", "pandas"):
        importlib.import_module(module)


def _introduce(runner: DeviceRunner, settings: RunSettings, observer: Observer) -> None:
    observer.device_opened(settings.device, replace(runner.description, name=runner.label))
    # Claims the GPU at once, so that a run which is on it already learns of this one.
    shared = runner.shared()
    if runner.description.busy:
        cause = "in use by another cktune run" if shared else "busy"
        observer.warn(
            f"{runner.label} is {cause}, so these trials will not be reused. Run again when it is idle."
        )


def _plan(
    selections: Sequence[Selection], team: Sequence[DeviceRunner], settings: RunSettings, observer: Observer
) -> _Plan:
    # Any of the team may be given any problem.
    device = min((runner.description for runner in team), key=lambda each: each.free_bytes)
    selections = drop_unsupported(selections, device.target, observer.warn, emulated=device.identity.emulated)
    problems = [selection.problems() for selection in selections]
    for selection, its_problems in zip(selections, problems, strict=True):
        for problem in its_problems:
            require_capacity(selection.operator, problem, device, settings.timing(device))
    return [(s, s.choices(its, device.target)) for s, its in zip(selections, problems, strict=True)]


def _workshop(device: DeviceInfo, settings: RunSettings) -> CodeProvider:
    timeout_scale = settings.timeout / DEFAULT_TIMEOUT
    code_provider = CodeProvider(
        device.target, emulated=device.identity.emulated, timeout_scale=timeout_scale
    )
    # These compile while the sweep is being counted.
    code_provider.builder.request(harness.all_kernels())
    return code_provider


def _open_jobs(ledger: RunLog, plan: _Plan, settings: RunSettings) -> None:
    for selection, chosen in plan:
        policy = SearchOptions(
            settings.seed, selection.max_configs, settings.fresh, settings.retry_failed, settings.strategy
        )
        for problem, choices in chosen.items():
            ledger.open_job(selection.operator, problem, choices, policy)
