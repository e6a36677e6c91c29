"""Shares a run's problems and its time out among GPUs that are alike."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from cktune.spec.candidate import Candidate
from cktune.tuning.job import Job
from cktune.tuning.observer import Observer
from cktune.tuning.study import StudyState
from cktune.workers.runner import DeviceRunner

# With less of the budget left than this, going back to a problem would buy little more than its set-up.
_WORTH_A_SECOND_TURN = 0.15


@dataclass(frozen=True)
class Task:
    job: Job
    trial: tuple[StudyState, Candidate] | None
    """None for the job's race."""


class JobQueue:
    """Each GPU keeps to a problem of its own while there are enough, since changing costs a set-up."""

    def __init__(self, runners: Sequence[DeviceRunner], jobs: Sequence[Job], deadline: float) -> None:
        self.places: dict[DeviceRunner, Job | None] = dict.fromkeys(runners)
        """The job that each working station was last on."""
        self._waiting = deque(jobs)
        self._active: list[Job] = []
        self._racing: set[Job] = set()
        self._cut_short: list[Job] = []
        self._deadline = deadline
        self._budget = deadline - time.monotonic()
        # Every problem gets its baseline, which must not wait behind the compiling of all else.
        for job in jobs:
            job.code_provider.request(track.baseline for track in job.tracks if track.remaining)

    @property
    def done(self) -> bool:
        return not (self._waiting or self._active)

    def next_task(
        self,
        runner: DeviceRunner,
        observer: Observer,
        model_executor: ThreadPoolExecutor,
        wake: Callable[[], None],
    ) -> Task | None:
        """None if there is nothing to do just now."""
        own = self.places[runner]
        if own is None or own not in self._active or (own.in_flight and not own.open_tracks()):
            own = self.places[runner] = self._new_place(observer)
        if own is None or own in self._racing:
            return None
        own.supply(model_executor, self._device_count(own), wake)
        if self._waiting and not any(track.search.left for track in own.tracks):
            self._waiting[0].prefetch(model_executor, wake, timed=self._deadline < math.inf)
        if trial := own.take():
            own.in_flight += 1
            return Task(own, trial)
        if not (own.in_flight or own.open_tracks()):
            own.in_flight += 1
            self._racing.add(own)
            return Task(own, None)
        return None

    def settle(self, task: Task) -> None:
        task.job.in_flight -= 1
        self._racing.discard(task.job)

    def finish(self, job: Job) -> None:
        self._active.remove(job)
        if job.remaining and job.turns == 1:
            self._cut_short.append(job)
        # Later problems often find their kernels built, and leave time over.
        if self.done and self._deadline - time.monotonic() > _WORTH_A_SECOND_TURN * self._budget:
            self._waiting, self._cut_short = deque(self._cut_short), []

    def _new_place(self, observer: Observer) -> Job | None:
        # A job whose device was lost comes first, since its time is running.
        if orphan := next((job for job in self._active if not self._device_count(job)), None):
            return orphan
        if self._waiting:
            job = self._waiting.popleft()
            rounds = math.ceil((1 + sum(bool(other.remaining) for other in self._waiting)) / len(self.places))
            # What one problem leaves unused goes to those after it.
            job.start(max(self._deadline - time.monotonic(), 0) / rounds)
            self._active.append(job)
            if job.turns == 1:
                observer.job_started(job)
            return job
        needy = (job for job in self._active if job not in self._racing and job.open_tracks())
        return max(needy, key=lambda job: job.remaining / self._device_count(job), default=None)

    def _device_count(self, job: Job) -> int:
        return sum(place is job for place in self.places.values())
