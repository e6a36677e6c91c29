"""One implementation on one problem: what is known already, and what is still to be tried."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from functools import partial

from cktune.build.builder import JOBS
from cktune.core.params import Config
from cktune.core.records import Measurement, Race, Trial
from cktune.search.search import Search, SearchOptions
from cktune.search.warm_start import neighbouring_winners
from cktune.spec.candidate import Candidate
from cktune.spec.operator import Implementation
from cktune.store.history import CRASHES, History, mark_drift
from cktune.tuning.run_log import RunLog
from cktune.workers.code_provider import CodeProvider

# A search that chose more configs than this at once would learn too little between its choices.
_MOST_AT_ONCE = 32


class StudyState:
    """Takes configs from the search, has them compiled, hands them out, and logs their results."""

    def __init__(
        self,
        implementation: Implementation,
        configs: Sequence[Config],
        history: History,
        log: RunLog,
        options: SearchOptions,
        code_provider: CodeProvider,
        model_executor: Executor,
        wake: Callable[[], None],
    ) -> None:
        self.implementation = implementation
        self.history = history
        self.record = history.study
        """The study's line in the log."""
        self.measured: list[Trial] = []
        """This run's trials."""
        self._configs = configs
        self._log = log
        self._code_provider = code_provider
        self._wake = wake
        self.baseline = self.candidate(configs[0])
        for trials in (history.trials, history.edges_elsewhere):
            for config in [config for config, trial in trials.items() if self._is_stale(trial)]:
                del trials[config]
        self.reused = {c: t for c, t in history.trials.items() if c in configs and options.reuses(t)}
        self.awaits_baseline = self._baseline_is_next = self.baseline.config not in self.reused
        known = {config: _usable_time(trial) for config, trial in self.reused.items()}
        self._search = Search(configs, options, known, model_executor, wake)
        self.capped = (options.max_configs or math.inf) < len(configs)
        self._queued = 0
        # Compilers' threads append to it, which a deque allows without a lock.
        self._built: deque[Candidate] = deque()

    @property
    def remaining(self) -> int:
        """Returns how many trials it has yet to hand out."""
        return self._queued + self._search.left

    @property
    def all_queued(self) -> bool:
        """Returns whether the search has nothing more for the compilers."""
        return not self._search.left

    def candidate(self, config: Config) -> Candidate:
        return Candidate(self.implementation, self.record.problem, config, self._log.device.target)

    def compile_baseline(self) -> None:
        if self.remaining:
            self._code_provider.request([self.baseline])

    def warm_start(self) -> None:
        """Puts the winners of the nearest sizes first."""
        if self._search.left:
            self._search.start_from(neighbouring_winners(self.history, self._log.histories, self._configs))

    def queue_more(self, affordable: float | None, devices: int = 1) -> None:
        """Sends the search's next configs to the compilers. `affordable` is as for `Search.advance`."""
        # Triton takes a second for a config, so every core needs one to compile.
        at_once = max(devices, min(JOBS, _MOST_AT_ONCE)) if self.baseline.plan.call else devices
        while candidates := list(map(self.candidate, self._search.advance(affordable, at_once))):
            self._queued += len(candidates)
            self._code_provider.request(candidates)
            for candidate in candidates:
                self._code_provider.when_built(candidate, partial(self._on_built, candidate))

    def compile_early(self, *, budgeted: bool) -> None:
        """Compiles before the study's turn, unless the search will choose the configs from results."""
        if self._search.ignores_results:
            self.queue_more(None if budgeted else math.inf)

    def take(self) -> Candidate | None:
        """Returns the baseline, then whichever is built first, so that a slow compile holds up no other."""
        if not self._built or (self._baseline_is_next and self._built[0] != self.baseline):
            return None
        self._queued -= 1
        candidate, self._baseline_is_next = self._built.popleft(), False
        self.awaits_baseline &= candidate != self.baseline
        return candidate

    def give_back(self, candidate: Candidate, compiled: Future[None] | None = None) -> None:
        """Queues a candidate again: at once after its device was lost, or else when `compiled` is done."""
        self._queued += 1
        self.awaits_baseline |= candidate == self.baseline
        if compiled:
            compiled.add_done_callback(lambda _: self._on_built(candidate, first=True))
        else:
            self._built.appendleft(candidate)

    def abandon(self, candidate: Candidate) -> None:
        """Gives up a candidate that was handed out, and logs nothing of it."""
        self._search.observe(candidate.config, None)

    def add(self, record: Trial | Race) -> None:
        """Logs a result, and tells the search."""
        trials = self.history.trials
        # It must be newer than what it replaces, even if that came from a machine whose clock is ahead.
        if isinstance(record, Race):
            records: list[Trial | Race] = [*trials.values(), *self.history.races]
            record = replace(record, at=max(time.time(), *(earlier.at + 1e-3 for earlier in records)))
        elif earlier := trials.get(record.config):
            retried = bool(record.measurement) and (earlier.status in CRASHES or earlier.retried)
            record = replace(record, at=max(record.at, earlier.at + 1e-3), retried=retried)
        if isinstance(record, Trial):
            record = replace(record, other_source=self._other_source(record.config))
        self._log.append(record)
        self.history.add(record)
        if isinstance(record, Trial):
            self.measured.append(record)
            if record.config in self._search:
                self._search.observe(record.config, _usable_time(trials[record.config]))

    def screened(self) -> dict[Candidate, Measurement]:
        """Returns every config that can still win, with those that earlier runs with other sweeps tried."""
        return {
            self.candidate(config): trial.measurement
            for config, trial in self.history.trials.items()
            if trial.measurement and _usable_time(trial)
        }

    def selected_trials(self) -> list[Trial]:
        """Returns the trial that counts for each of this run's configs that has one."""
        return [trial for config, trial in self.history.trials.items() if self.selects(config)]

    def selects(self, config: Config) -> bool:
        """Returns whether `config` is in this run's sweep."""
        # The first test is the quicker, and settles it for nearly all.
        return config in self._search or config in self._configs

    def solved(self) -> bool:
        return any(self.selects(candidate.config) for candidate in self.screened())

    def doubted_race(self) -> Race | None:
        """Returns the newest race, if its own times mark it as disturbed."""
        newest = max(self.history.current_races(), key=lambda race: race.at, default=None)
        return newest if newest and newest.doubt else None

    def mark_drift(self) -> int:
        """Marks this run's drifted trials as a reader of the log will, and returns their number."""
        pairs = zip(mark_drift(self.measured), self.measured, strict=True)
        drifted = [now for now, was in pairs if now != was]
        for trial in drifted:
            if (held := self.history.trials[trial.config]).at == trial.at:
                self.history.trials[trial.config] = replace(held, disturbed=True)
        return len(drifted)

    def _other_source(self, config: Config) -> str | None:
        return self._log.fingerprinter.other_source(self.candidate(config).plan, self.baseline.plan)

    def _is_stale(self, trial: Trial) -> bool:
        """Returns whether a kernel file that only some configs launch has changed since this trial."""
        return trial.other_source is not None and trial.other_source != self._other_source(trial.config)

    def _on_built(self, candidate: Candidate, *, first: bool = False) -> None:
        (self._built.appendleft if first or candidate == self.baseline else self._built.append)(candidate)
        self._wake()


def _usable_time(trial: Trial) -> float | None:
    usable = trial.status == "ok" or trial.known_fault
    return trial.measurement.time_us if trial.measurement and usable else None
