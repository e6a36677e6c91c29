"""One implementation on one problem: what is known already, and what is still to be tried."""

import time
from collections import deque
from dataclasses import dataclass, replace

from cktune.build.builder import JOBS
from cktune.model.params import Config
from cktune.model.records import Measurement, Race, Trial
from cktune.model.target import Target
from cktune.operators.interface import Implementation
from cktune.operators.space import Choice
from cktune.store.history import History, mark_drift
from cktune.store.writer import LogWriter
from cktune.tuning.candidate import Candidate, Workshop
from cktune.tuning.strategy import Shuffled

# Candidates that are being compiled while others are measured.
_LOOKAHEAD = 24 * JOBS


@dataclass(frozen=True)
class Policy:
    seed: int = 0
    max_configs: int | None = None
    fresh: bool = False
    retry_failed: bool = False

    def reuses(self, trial: Trial) -> bool:
        return not (self.fresh or trial.disturbed or (self.retry_failed and trial.measurement is None))


class Track:
    def __init__(
        self,
        implementation: Implementation,
        choice: Choice,
        target: Target,
        history: History,
        log: LogWriter,
        policy: Policy,
    ) -> None:
        self.implementation = implementation
        self.history = history
        self.study = history.study
        self.configs = set(choice.configs)
        self.measured: list[Trial] = []
        self._target = target
        self._log = log
        self.baseline = self.candidate(choice.configs[0])
        self.reused = {c: t for c, t in history.trials.items() if c in self.configs and policy.reuses(t)}
        untried = [config for config in choice.configs[1:] if config not in self.reused]
        self._strategy = Shuffled(untried, policy.seed)
        for trial in self.reused.values():
            self._observe(trial)
        self._queue = deque([] if self.baseline.config in self.reused else [self.baseline])
        allowance = (policy.max_configs or len(self.configs)) - len(self.reused) - len(self._queue)
        self._unqueued = max(0, min(len(untried), allowance))

    @property
    def remaining(self) -> int:
        return len(self._queue) + self._unqueued

    @property
    def all_requested(self) -> bool:
        return not self._unqueued

    def candidate(self, config: Config) -> Candidate:
        return Candidate(self.implementation, self.study.problem, config, self._target)

    def look_ahead(self, workshop: Workshop) -> None:
        """Keeps the compilers supplied."""
        if self._unqueued and len(self._queue) <= _LOOKAHEAD // 2:
            proposed = self._strategy.propose(min(self._unqueued, _LOOKAHEAD - len(self._queue)))
            self._unqueued = self._unqueued - len(proposed) if proposed else 0
            self._queue.extend(map(self.candidate, proposed))
            workshop.request(self._queue)

    def take(self) -> Candidate | None:
        return self._queue.popleft() if self._queue else None

    def record(self, trial: Trial) -> None:
        # Newer than what it replaces, even if that came from a machine whose clock is ahead.
        earlier = self.history.trials.get(trial.config)
        trial = replace(trial, at=max(trial.at, earlier.at + 1e-3)) if earlier else trial
        self._log.append(trial)
        self.history.add(trial)
        self.measured.append(trial)
        self._observe(trial)

    def record_race(self, race: Race) -> None:
        race = replace(race, at=max(time.time(), *(trial.at for trial in self.history.trials.values())))
        self._log.append(race)
        self.history.add(race)

    def screened(self) -> dict[Candidate, Measurement]:
        """Every config that can still win, also those that earlier runs with other sweeps tried."""
        return {
            self.candidate(config): trial.measurement
            for config, trial in self.history.trials.items()
            if trial.measurement and (trial.status == "ok" or trial.known_fault)
        }

    def standing(self) -> list[Trial]:
        """The trial that counts for each selected config that has one."""
        return [trial for config, trial in self.history.trials.items() if config in self.configs]

    def solved(self) -> bool:
        return any(candidate.config in self.configs for candidate in self.screened())

    def drifted(self) -> int:
        """Marks this run's trials as a reader of the log will, and counts those that drift spoilt."""
        spoilt = [
            now for now, was in zip(mark_drift(self.measured), self.measured, strict=True) if now != was
        ]
        for trial in spoilt:
            if self.history.trials[trial.config].at == trial.at:
                self.history.trials[trial.config] = trial
        return len(spoilt)

    def _observe(self, trial: Trial) -> None:
        usable = trial.measurement if trial.status == "ok" or trial.known_fault else None
        self._strategy.observe(trial.config, usable.time_us if usable else None)
