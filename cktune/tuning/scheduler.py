"""Drives every device of a run, local or remote, with a thread each."""

import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from cktune.core.errors import DeviceLost
from cktune.core.records import Race, Trial
from cktune.spec.candidate import Candidate
from cktune.tuning.device_group import DeviceGroup
from cktune.tuning.job import Task
from cktune.tuning.job_queue import JobQueue
from cktune.tuning.observer import Observer
from cktune.tuning.run_race import run_race
from cktune.tuning.settings import Clock
from cktune.tuning.study import StudyState
from cktune.tuning.trial import LostAfterFailure, run_trial
from cktune.workers.runner import DeviceRunner, StillCompiling

_POLL_SECONDS = 0.1
# A config is left out once this many devices have died running it.
_MOST_LOSSES = 2

_Results = Sequence[tuple[StudyState, Trial | Race]]


def run_jobs(
    groups: Sequence[DeviceGroup],
    deadline: float,
    clock: Clock,
    work_ready: threading.Event,
    observer: Observer,
) -> None:
    """Runs the groups' jobs. Every problem gets its baseline, even after `deadline`."""
    scheduler = _Scheduler(clock, work_ready, observer)
    queues = [JobQueue(group.runners, group.jobs, deadline, clock, observer) for group in groups]
    threads = [
        (queue, runner) for queue, group in zip(queues, groups, strict=True) for runner in group.runners
    ]
    with ThreadPoolExecutor(len(threads), thread_name_prefix="device") as pool:
        try:
            running = {pool.submit(scheduler.serve, queue, runner) for queue, runner in threads}
            while running:
                # A signal that lands on another thread is handled only once this one wakes.
                ended, running = wait(running, _POLL_SECONDS, FIRST_EXCEPTION)
                for future in ended:
                    future.result()
        except BaseException:
            # This comes first, so that trials which the abort cuts off are not logged as failures.
            scheduler.stopped = True
            for group in groups:
                group.abort()
            raise
    if scheduler.fatal:
        raise scheduler.fatal


class _Scheduler:
    def __init__(self, clock: Clock, work_ready: threading.Event, observer: Observer) -> None:
        self.stopped = False
        self.fatal: DeviceLost | None = None
        """The loss of the last GPU of a model. It is raised once the other models have finished."""
        self._clock = clock
        self._work_ready = work_ready
        self._observer = observer
        # It guards the queues, the logs and the observer, and is never held while a device works.
        self._lock = threading.Lock()
        self._losses: Counter[Candidate] = Counter()
        self._warned_shared: set[DeviceRunner] = set()

    def serve(self, queue: JobQueue, runner: DeviceRunner) -> None:
        """Runs tasks on one device until the queue is done or the device is lost."""
        while task := self._await_task(queue, runner):
            started = self._clock()
            try:
                results = _perform(task, runner)
            except StillCompiling as waiting:
                with self._lock:
                    assert task.trial
                    task.job.task_ended()
                    study, candidate = task.trial
                    study.give_back(candidate, waiting.compiled)
                continue
            except DeviceLost as loss:
                with self._lock:
                    self._retire(queue, runner, task, loss)
                runner.close()
                return
            with self._lock:
                if not self.stopped:
                    self._record(queue, runner, task, results, self._clock() - started)
            self._work_ready.set()

    def _await_task(self, queue: JobQueue, runner: DeviceRunner) -> Task | None:
        while not self.stopped:
            with self._lock:
                if queue.done:
                    break
                self._work_ready.clear()
                if task := queue.next_task(runner):
                    return task
            self._work_ready.wait(_POLL_SECONDS)
        return None

    def _record(
        self, queue: JobQueue, runner: DeviceRunner, task: Task, results: _Results, seconds: float
    ) -> None:
        task.job.task_ended()
        for study, record in results:
            task.job.add(study, record, seconds)
            doubted = isinstance(record, Race) and bool(record.doubt)
            shared = record.disturbed and not (doubted or runner.description.busy)
            if shared and runner not in self._warned_shared:
                self._warned_shared.add(runner)
                self._observer.warn(
                    f"Another cktune run is using {runner.label}, so trials taken meanwhile will not be "
                    "reused. Give each run its own --device."
                )
            if task.trial and isinstance(record, Trial):
                self._observer.trial_finished(task.job, record)
        # After an entrant's failure the job stays, and its race starts again.
        if task.trial is None and all(isinstance(record, Race) for _, record in results):
            queue.finish(task.job)
            self._observer.job_finished(task.job)

    def _retire(self, queue: JobQueue, runner: DeviceRunner, task: Task, loss: DeviceLost) -> None:
        """Takes a lost device out of the run, and leaves its task to another."""
        task.job.task_ended()
        queue.remove(runner)
        if self.stopped:
            return
        if not queue.has_devices:
            self.fatal = loss
            return
        self._observer.warn(f"{loss} Its work goes to another device.")
        if task.trial:
            study, candidate = task.trial
            self._losses[candidate] += isinstance(loss, LostAfterFailure)
            if self._losses[candidate] < _MOST_LOSSES:
                study.give_back(candidate)
            else:
                study.abandon(candidate)
                self._observer.warn(f"Left out {candidate.config}: {_MOST_LOSSES} devices died running it.")


def _perform(task: Task, runner: DeviceRunner) -> _Results:
    job = task.job
    runner.setup = job.setup
    if task.trial is None:
        return run_race(runner, job.health, job.studies, job.out_of_time)
    study, candidate = task.trial
    return [(study, run_trial(runner, job.health, study.record.id, candidate))]
