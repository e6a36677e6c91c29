"""One implementation on one problem: what is known already, and what is still to be tried."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from cktune.core.params import Config
from cktune.core.records import Measurement, Race, Trial
from cktune.core.target import Target
from cktune.search.search import Search
from cktune.search.space import ValidConfigs
from cktune.search.strategies import SearchOptions
from cktune.spec.candidate import Candidate
from cktune.spec.operator import Implementation
from cktune.store.history import History, mark_drift
from cktune.store.writer import LogWriter
from cktune.workers.code_provider import CodeProvider


class StudyState:
    def __init__(
        self,
        implementation: Implementation,
        choice: ValidConfigs,
        target: Target,
        history: History,
        log: LogWriter,
        policy: SearchOptions,
    ) -> None:
        self.implementation = implementation
        self.history = history
        self.study = history.study
        self.configs = choice.configs
        self.measured: list[Trial] = []
        self._target = target
        self._log = log
        self.baseline = self.candidate(choice.configs[0])
        self.reused = {c: t for c, t in history.trials.items() if c in self.configs and policy.reuses(t)}
        self.search = Search(choice.configs, policy, {c: _usable_time(t) for c, t in self.reused.items()})
        self.awaits_baseline = self.baseline.config not in self.reused
        self._queued = 0
        # Compilers' threads append to it, which a deque allows without a lock.
        self._built: deque[Candidate] = deque()

    @property
    def remaining(self) -> int:
        return self._queued + self.search.left

    def candidate(self, config: Config) -> Candidate:
        return Candidate(self.implementation, self.study.problem, config, self._target)

    def enqueue(
        self, configs: Iterable[Config], code_provider: CodeProvider, wake: Callable[[], None]
    ) -> None:
        def arrive(candidate: Candidate) -> None:
            (self._built.appendleft if candidate == self.baseline else self._built.append)(candidate)
            wake()

        candidates = list(map(self.candidate, configs))
        self._queued += len(candidates)
        code_provider.request(candidates)
        for candidate in candidates:
            code_provider.when_built(candidate, partial(arrive, candidate))

    def take(self) -> Candidate | None:
        """The baseline, then whichever is built first, so that a slow compile holds up no other."""
        if not self._built or (self.awaits_baseline and self._built[0] != self.baseline):
            return None
        self._queued -= 1
        self.awaits_baseline = False
        return self._built.popleft()

    def give_back(self, candidate: Candidate) -> None:
        self._queued += 1
        self._built.appendleft(candidate)

    def record(self, record: Trial | Race) -> None:
        trials = self.history.trials
        # Newer than what it replaces, even if that came from a machine whose clock is ahead.
        if isinstance(record, Race):
            records: list[Trial | Race] = [*trials.values(), *self.history.races]
            record = replace(record, at=max(time.time(), *(earlier.at + 1e-3 for earlier in records)))
        elif earlier := trials.get(record.config):
            record = replace(record, at=max(record.at, earlier.at + 1e-3))
        self._log.append(record)
        self.history.add(record)
        if isinstance(record, Trial):
            self.measured.append(record)
            if record.config in self.search:
                self.search.observe(record.config, _usable_time(trials[record.config]))

    def screened(self) -> dict[Candidate, Measurement]:
        """Every config that can still win, also those that earlier runs with other sweeps tried."""
        return {
            self.candidate(config): trial.measurement
            for config, trial in self.history.trials.items()
            if trial.measurement and _usable_time(trial)
        }

    def standing(self) -> list[Trial]:
        """The trial that counts for each selected config that has one."""
        return [trial for config, trial in self.history.trials.items() if self.selects(config)]

    def selects(self, config: Config) -> bool:
        # The first test is the quicker, and settles it for nearly all.
        return config in self.search or config in self.configs

    def solved(self) -> bool:
        return any(self.selects(candidate.config) for candidate in self.screened())

    def drifted(self) -> int:
        """Marks this run's trials as a reader of the log will, and counts those that drift spoilt."""
        spoilt = [
            now for now, was in zip(mark_drift(self.measured), self.measured, strict=True) if now != was
        ]
        for trial in spoilt:
            if (held := self.history.trials[trial.config]).at == trial.at:
                self.history.trials[trial.config] = replace(held, disturbed=True)
        return len(spoilt)


def _usable_time(trial: Trial) -> float | None:
    usable = trial.status == "ok" or trial.known_fault
    return trial.measurement.time_us if trial.measurement and usable else None
