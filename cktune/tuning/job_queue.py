"""Shares a run's problems and its time out among the GPUs of one model."""

import math
import statistics
from collections import deque
from collections.abc import Sequence

from cktune.tuning.job import Job, Task
from cktune.tuning.observer import Observer
from cktune.tuning.settings import Clock
from cktune.workers.runner import DeviceRunner

# Unfinished problems get a second turn if this share of the budget is left. Set-up would eat a smaller one.
_WORTH_A_SECOND_TURN = 0.15


class JobQueue:
    """Keeps each GPU on a problem of its own while there are enough, since changing costs a set-up."""

    def __init__(
        self,
        runners: Sequence[DeviceRunner],
        jobs: Sequence[Job],
        deadline: float,
        clock: Clock,
        observer: Observer,
    ) -> None:
        self._assignments: dict[DeviceRunner, Job | None] = dict.fromkeys(runners)
        self._waiting = deque(jobs)
        self._active: list[Job] = []
        self._cut_short: list[Job] = []
        self._setting_up_since: dict[Job, float] = {}
        self._set_up_seconds: list[float] = []
        self._deadline = deadline
        self._clock = clock
        self._budget = deadline - clock()
        self._observer = observer
        # Compile the baselines first: every problem gets one, however short the budget.
        for study in (study for job in jobs for study in job.studies):
            study.compile_baseline()

    @property
    def done(self) -> bool:
        return not (self._waiting or self._active)

    @property
    def has_devices(self) -> bool:
        return bool(self._assignments)

    def next_task(self, runner: DeviceRunner) -> Task | None:
        """Returns a task for `runner`, or None if there is nothing to do just now."""
        self._end_set_ups()
        job = self._assignments[runner]
        if job is None or job not in self._active or job.waits_for_others:
            job = self._assignments[runner] = self._next_job()
        if job is None:
            return None
        job.queue_more(self._device_count(job))
        if self._waiting and job.all_queued:
            for study in self._waiting[0].studies:
                study.compile_early(budgeted=self._deadline < math.inf)
        return job.next_task()

    def finish(self, job: Job) -> None:
        self._active.remove(job)
        if job.remaining and job.turns == 1:
            self._cut_short.append(job)
        # Later problems often find their kernels built, and leave time over.
        if self.done and self._deadline - self._clock() > _WORTH_A_SECOND_TURN * self._budget:
            self._waiting, self._cut_short = deque(self._cut_short), []

    def remove(self, runner: DeviceRunner) -> None:
        """Forgets a runner whose device is lost."""
        del self._assignments[runner]

    def _next_job(self) -> Job | None:
        # A job whose device was lost comes first, since its time is running.
        if unattended := next((job for job in self._active if not self._device_count(job)), None):
            return unattended
        if self._waiting:
            job = self._waiting.popleft()
            job.start(self._share())
            if job.remaining:
                self._setting_up_since[job] = self._clock()
            self._active.append(job)
            if job.turns == 1:
                self._observer.job_started(job)
            return job
        open_jobs = (job for job in self._active if job.has_trials)
        return max(open_jobs, key=lambda job: job.remaining / self._device_count(job), default=None)

    def _share(self, set_up_seconds: float = 0.0) -> float:
        """Returns the time for one problem, if each of those that wait needs so long before its own."""
        turns = math.ceil((1 + sum(bool(job.remaining) for job in self._waiting)) / len(self._assignments))
        # What one problem leaves unused goes to those after it.
        return max(self._deadline - self._clock() - (turns - 1) * set_up_seconds, 0) / turns

    def _end_set_ups(self) -> None:
        """Counts a problem's share from the end of its set-up, which for a large one could take all of it."""
        for job in [job for job in self._setting_up_since if job.is_set_up]:
            self._set_up_seconds.append(self._clock() - self._setting_up_since.pop(job))
            job.allow(self._share(statistics.fmean(self._set_up_seconds)))

    def _device_count(self, job: Job) -> int:
        return sum(assigned is job for assigned in self._assignments.values())
