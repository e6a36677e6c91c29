"""One problem's share of a run: a trial for each candidate while there is time, then the race."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cktune.bench.server import Setup
from cktune.core.records import Race, Trial
from cktune.spec.candidate import Candidate
from cktune.tuning.health import HealthCheck
from cktune.tuning.race import USUAL_ROUNDS
from cktune.tuning.settings import Clock
from cktune.tuning.study import StudyState
from cktune.tuning.trial import SCREENING_SAMPLES

# The race may take this share of a problem's time.
_RACE_SHARE = 0.3
_USUAL_FINALISTS = 8
# On the cpu device every config is timed again before the race. That usually takes this many samples.
_SAMPLES_A_LOOK = 3
# The pace is estimated after this many trials. Fewer say little, since kernels are compiled in batches.
_TRIALS_FOR_PACE = 8


@dataclass(frozen=True)
class Task:
    """What a device is given to do."""

    job: "Job"
    trial: tuple[StudyState, Candidate] | None
    """The candidate to try, or None for the job's race."""


class Job:
    """Hands out one problem's tasks, to one device or several. Its caller holds a lock."""

    def __init__(self, setup: Setup, studies: Sequence[StudyState], label: str, clock: Clock) -> None:
        self.setup = setup
        self.studies = studies
        """A study for each provider."""
        self.label = label
        self.health = HealthCheck()
        self.turns = 0
        """How many times it has been given a share of the run's time."""
        self._clock = clock
        self._in_flight = 0
        self._racing = False
        self._share = self._deadline = math.inf
        self._quickest_trial = math.inf
        self._finished_at: dict[StudyState, list[float]] = {}
        for study in studies:
            for config in (study.baseline.config, *study.reused):
                if (trial := study.reused.get(config)) and trial.measurement:
                    self.health.add_known_good(study.candidate(config), trial.status)

    @property
    def remaining(self) -> int:
        return sum(study.remaining for study in self.studies)

    @property
    def all_queued(self) -> bool:
        return all(study.all_queued for study in self.studies)

    @property
    def has_trials(self) -> bool:
        """Returns whether it has trials to hand out, now or once they are compiled."""
        return not self._racing and bool(self._open_studies())

    @property
    def waits_for_others(self) -> bool:
        """Returns whether all that is left before the race, or the race itself, is on other devices."""
        return bool(self._in_flight) and not self._open_studies()

    @property
    def is_set_up(self) -> bool:
        """Returns whether each provider has had a trial in this turn, and so its inputs and reference."""
        return all(finished or not study.remaining for study, finished in self._finished_at.items())

    def allow(self, share: float) -> None:
        """Ends the turn `share` seconds from now."""
        self._share, self._deadline = share, self._clock() + share

    def start(self, share: float) -> None:
        """Begins a turn of `share` seconds."""
        self.turns += 1
        self.allow(share)
        self._finished_at = {study: [] for study in self.studies}
        for study in self.studies:
            study.warm_start()

    def out_of_time(self) -> bool:
        return self._clock() > self._deadline

    def queue_more(self, devices: int) -> None:
        """Keeps the compilers and the search busy."""
        for study in () if self._racing else self._open_studies():
            study.queue_more(self._affordable(study), devices)

    def next_task(self) -> Task | None:
        """Returns a trial, the race once all trials are done, or None if there is nothing to do just now."""
        # Until there is a control, configs go one at a time, so that all devices get the same control.
        if self._racing or (self._in_flight and not self.health.known_good):
            return None
        studies = self._open_studies()
        for study in studies:
            if candidate := study.take():
                self._in_flight += 1
                return Task(self, (study, candidate))
        if self._in_flight or studies:
            return None
        self._in_flight, self._racing = 1, True
        return Task(self, None)

    def task_ended(self) -> None:
        self._in_flight -= 1
        self._racing = False

    def add(self, study: StudyState, record: Trial | Race, seconds: float) -> None:
        """Logs the result of a task that took `seconds`."""
        study.add(record)
        if isinstance(record, Trial):
            self._finished_at[study].append(self._clock())
            # A config that was wrong in an earlier run stays wrong, and cannot be the control.
            if (counted := study.history.trials[record.config]).measurement:
                self.health.add_known_good(study.candidate(record.config), counted.status)
                self._quickest_trial = min(self._quickest_trial, seconds)

    def _open_studies(self) -> list[StudyState]:
        """Returns the studies that may hand out more trials, the one with the fewest done first."""
        in_time = self._clock() < self._screening_ends()
        # Each gets at least one trial, or a run whose time goes on set-up would never make progress.
        studies = [
            s for s in self.studies if s.remaining and (in_time or s.awaits_baseline or not s.measured)
        ]
        return sorted(studies, key=lambda study: len(study.measured))

    def _screening_ends(self) -> float:
        """Returns the deadline, less the time that the race will need."""
        if self._quickest_trial == math.inf:
            return self._deadline
        # A check and the control take about as long as the samples.
        sample = self._quickest_trial / (2 * SCREENING_SAMPLES)
        tried = sum(len(study.history.trials) for study in self.studies)
        samples = min(tried, _USUAL_FINALISTS) * USUAL_ROUNDS
        if self.setup.timing and self.setup.timing.timer == "host":
            samples += tried * _SAMPLES_A_LOOK
        return self._deadline - min(sample * samples, _RACE_SHARE * self._share)

    def _affordable(self, study: StudyState) -> float | None:
        """Returns how many more trials there is time for, or None while the pace is unknown."""
        if self._deadline == math.inf:
            return math.inf
        finished, now = self._finished_at[study], self._clock()
        if len(finished) < _TRIALS_FOR_PACE:
            return None
        seconds_a_trial = max(now - finished[0], 1e-9) / (len(finished) - 1)
        return max(self._screening_ends() - now, 0) / seconds_a_trial
