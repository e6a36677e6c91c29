"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from cktune.cli.console import messages, note, say, warn
from cktune.core.records import Trial
from cktune.devices.device import DeviceInfo
from cktune.reporting.labels import count, one_line
from cktune.tuning.job import Job
from cktune.tuning.observer import Observer

_SECONDS_BETWEEN_LINES = 10


class Meter:
    """Counts up to `total`, and says how long the rest will take."""

    def __init__(self, total: int, deadline: float = float("inf")) -> None:
        self._total, self._deadline, self._done = total, deadline, 0
        self._started = self._last_line = time.monotonic()
        self._bar = Progress(
            BarColumn(20),
            MofNCompleteColumn(),
            TextColumn("{task.description}", markup=False),
            console=messages(),
            transient=True,
            redirect_stdout=False,
            disable=not messages().is_terminal,
        )
        self._task = self._bar.add_task("", total=total)

    def advance(self, text: str) -> None:
        self._done += 1
        now = time.monotonic()
        left = min((now - self._started) / self._done * (self._total - self._done), self._deadline - now)
        status = f"{timedelta(seconds=round(max(left, 0)))} left, {text}"
        self._bar.update(self._task, completed=self._done, description=status)
        if self._bar.disable and now - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = now
            say(f"  {self._done}/{self._total}, {status}")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()


class RunDisplay(Observer):
    def __init__(self) -> None:
        self._meter: Meter | None = None
        self._best_us: dict[str, float] = {}

    def note(self, text: str) -> None:
        note(text)

    def warn(self, text: str) -> None:
        warn(one_line(text))

    def device_opened(self, asked: str, device: DeviceInfo) -> None:
        identity = device.identity
        if not identity.emulated:
            self.note(
                f"Device {device.name}: {identity.name}, {identity.arch}, {identity.compute_units} CUs."
            )
        elif asked.lower() == "auto":
            self.note(f"No GPU runtime is installed, so kernels run on the CPU, emulating {identity.arch}.")

    def run_started(self, jobs: Sequence[Job], deadline: float) -> None:
        self._meter = Meter(sum(job.remaining for job in jobs), deadline).__enter__()

    def job_started(self, job: Job) -> None:
        reused = sum(len(study.reused) for study in job.studies)
        total = sum(study.record.total for study in job.studies)
        self.note(f"{job.label}: {count(total, 'config')}" + (f", {reused} reused" if reused else ""))
        times = [measurement.time_us for study in job.studies for measurement in study.screened().values()]
        self._best_us[job.label] = min(times, default=float("inf"))

    def trial_finished(self, job: Job, trial: Trial) -> None:
        if trial.status == "ok" and trial.measurement:
            self._best_us[job.label] = min(self._best_us[job.label], trial.measurement.time_us)
        best = self._best_us[job.label]
        if self._meter:
            self._meter.advance(
                f"best so far {best:,.2f} us" if best < float("inf") else "nothing has passed yet"
            )

    def close(self) -> None:
        if self._meter:
            self._meter.__exit__()
