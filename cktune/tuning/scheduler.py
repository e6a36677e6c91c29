"""Drives every device of a run, local or remote, with a thread each."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack

from cktune.core.errors import DeviceLost
from cktune.core.records import Race, Trial
from cktune.spec.candidate import Candidate
from cktune.tuning.job import Job
from cktune.tuning.job_queue import JobQueue, Task
from cktune.tuning.observer import Observer
from cktune.tuning.run_race import run_final
from cktune.tuning.study import StudyState
from cktune.tuning.trial import LostAfterFailure, run_trial
from cktune.workers.runner import DeviceRunner

_POLL_SECONDS = 0.1
# A config that has had this many devices die under it gets no further one.
_MOST_LOSSES = 2

Team = tuple[Sequence[DeviceRunner], Sequence[Job]]
"""GPUs that are alike, and the jobs whose results are theirs."""


def run_jobs(teams: Sequence[Team], deadline: float, observer: Observer) -> None:
    """`deadline` is on the monotonic clock. Every problem gets its baseline even when time has run out."""
    with ExitStack() as stack:
        model_executor = stack.enter_context(ThreadPoolExecutor(1, thread_name_prefix="model"))
        scheduler = _Scheduler(observer, model_executor)
        posts = [
            (queue, runner)
            for queue in (JobQueue(runners, jobs, deadline) for runners, jobs in teams)
            for runner in queue.places
        ]
        pool = stack.enter_context(ThreadPoolExecutor(len(posts), thread_name_prefix="device"))
        try:
            running = {pool.submit(scheduler.serve, *post) for post in posts}
            while running:
                # A signal that lands on another thread is handled only once this one wakes.
                ended, running = wait(running, _POLL_SECONDS, FIRST_EXCEPTION)
                for future in ended:
                    future.result()
        except BaseException:
            # First, so that what the killing does to the trials in flight is never logged as their failure.
            scheduler.stopped = True
            for _, runner in posts:
                runner.abort()
            for code_provider in {job.code_provider for _, jobs in teams for job in jobs}:
                code_provider.close()
            raise
    if scheduler.fatal:
        raise scheduler.fatal


class _Scheduler:
    def __init__(self, observer: Observer, model_executor: ThreadPoolExecutor) -> None:
        self.stopped = False
        self.fatal: DeviceLost | None = None
        """The loss of the last GPU of a kind. Those of other kinds finish first."""
        self._observer = observer
        self._thinker = model_executor
        # It covers the agendas, the logs and the observer, and is never held while a device works.
        self._lock = threading.Lock()
        self._news = threading.Event()
        self._losses: Counter[Candidate] = Counter()
        self._said_shared: set[DeviceRunner] = set()

    def serve(self, queue: JobQueue, runner: DeviceRunner) -> None:
        while task := self._await_task(queue, runner):
            started = time.monotonic()
            try:
                records = self._perform(task, runner)
            except DeviceLost as loss:
                with self._lock:
                    self._retire(queue, runner, task, loss)
                runner.close()
                return
            with self._lock:
                if not self.stopped:
                    self._record(queue, runner, task, records, time.monotonic() - started)
            self._news.set()

    def _await_task(self, queue: JobQueue, runner: DeviceRunner) -> Task | None:
        while not self.stopped:
            with self._lock:
                if queue.done:
                    break
                self._news.clear()
                if task := queue.next_task(runner, self._observer, self._thinker, self._news.set):
                    return task
            self._news.wait(_POLL_SECONDS)
        return None

    def _perform(self, task: Task, runner: DeviceRunner) -> Sequence[tuple[StudyState, Trial | Race]]:
        job = task.job
        if task.trial is None:
            return run_final(runner, job.control, job.tracks, job.deadline)
        track, candidate = task.trial
        return [(track, run_trial(runner, job.control, track.study.id, candidate))]

    def _record(
        self,
        queue: JobQueue,
        runner: DeviceRunner,
        task: Task,
        records: Sequence[tuple[StudyState, Trial | Race]],
        seconds: float,
    ) -> None:
        queue.settle(task)
        for track, record in records:
            task.job.record(track, record, seconds)
            if record.disturbed and runner not in self._said_shared and not runner.description.busy:
                self._said_shared.add(runner)
                self._observer.warn(
                    f"Another cktune run is using {runner.label}, so trials taken meanwhile will not be "
                    "reused. Give each run its own --device."
                )
            if task.trial and isinstance(record, Trial):
                self._observer.trial_finished(task.job, record)
        # After an entrant's failure the job stays, and its race starts again.
        if task.trial is None and all(isinstance(record, Race) for _, record in records):
            queue.finish(task.job)
            self._observer.job_finished(task.job)

    def _retire(self, queue: JobQueue, runner: DeviceRunner, task: Task, loss: DeviceLost) -> None:
        queue.settle(task)
        del queue.places[runner]
        if self.stopped:
            return
        if not queue.places:
            self.fatal = loss
            return
        self._observer.warn(f"{loss} Its work goes to another device.")
        if task.trial:
            track, candidate = task.trial
            self._losses[candidate] += isinstance(loss, LostAfterFailure)
            if self._losses[candidate] < _MOST_LOSSES:
                track.give_back(candidate)
            else:
                track.search.observe(candidate.config, None)
                self._observer.warn(f"Left out {candidate.config}: {_MOST_LOSSES} devices died running it.")
