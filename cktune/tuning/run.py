"""A tuning run, from selections to ranked tables."""

import importlib
import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from cktune.spec.fingerprint import method_hash
from cktune.tuning.device_group import DeviceGroup
from cktune.tuning.observer import Observer
from cktune.tuning.scheduler import run_jobs
from cktune.tuning.settings import CPU_BUDGET, RunSettings
from cktune.tuning.summary import RunSummary, summarise_run
from cktune.workers.pool import DevicePool
from cktune.workers.runner import DeviceRunner
from cktune.workloads.selection import Selection


def run(selections: Sequence[Selection], settings: RunSettings, observer: Observer) -> RunSummary:
    started = settings.clock()
    # Bad sizes are refused before a device is opened.
    for selection in selections:
        selection.problems()
    with ExitStack() as stack:
        pool = stack.enter_context(DevicePool(settings.timeout, observer.warn))
        models = pool.open(settings.device, settings.ray, lambda: _prepare_for_later(settings.device))
        for runner in (runner for runners in models for runner in runners):
            _announce(runner, settings, observer)
        groups = [
            stack.enter_context(DeviceGroup(each, settings, selections[0].ck_include)) for each in models
        ]
        # Any model of GPU may refuse the selections, and that must happen before anything is written.
        for group in groups:
            group.choose_configs(selections, observer.warn)

        model_executor = stack.enter_context(ThreadPoolExecutor(1, thread_name_prefix="model"))
        work_ready = threading.Event()
        for group in groups:
            group.open_jobs(model_executor, work_ready.set, name_device=len(groups) > 1)
        for note in groups[0].log.notes:
            observer.warn(note)

        emulated = all(group.device.identity.emulated for group in groups)
        deadline = started + (settings.budget or (CPU_BUDGET if emulated else math.inf))
        observer.run_started([job for group in groups for job in group.jobs], deadline)
        run_jobs(groups, deadline, settings.clock, work_ready, observer)
        # A runtime takes a while to shut down, which it can do while the tables are written.
        for group in groups:
            group.abort()
        return summarise_run(groups, settings.results, observer)


def _prepare_for_later(device: str) -> None:
    """Hashes the method, and imports what the tables need, while a device is being opened."""
    method_hash()
    if not device.startswith("cpu"):
        importlib.import_module("pandas")


def _announce(runner: DeviceRunner, settings: RunSettings, observer: Observer) -> None:
    observer.device_opened(settings.device, replace(runner.description, name=runner.label))
    # This marks the GPU at once, so that a run that is already using it notices this one.
    shared = runner.used_by_another_run()
    if runner.description.is_partition:
        observer.warn(
            f"{runner.label} is one partition of a card, and shares its cache and memory with the others. "
            "Its times depend on what runs on those."
        )
    if runner.description.busy:
        cause = "in use by another cktune run" if shared else "busy"
        observer.warn(
            f"{runner.label} is {cause}, so these trials will not be reused. Run again when it is idle."
        )
