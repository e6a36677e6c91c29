"""Tunes one problem: a trial for each candidate while there is time, then the race."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cktune.model.errors import DeviceError
from cktune.model.records import Entrant, Race, Trial
from cktune.model.statistics import summarise
from cktune.store.history import DRIFT_LIMIT
from cktune.tuning.bench.bench import Setup
from cktune.tuning.candidate import Candidate, Workshop
from cktune.tuning.race import USUAL_ROUNDS, finalists, race
from cktune.tuning.station import Station
from cktune.tuning.track import Track
from cktune.tuning.worker import Failure

_SCREENING_SAMPLES = 3
_CONTROL_ATTEMPTS = 3


@dataclass
class Job:
    setup: Setup
    tracks: Sequence[Track]
    """One for each provider."""
    workshop: Workshop
    label: str
    raced: bool = False
    _control: Candidate | None = None
    _quiet_us: float = math.inf
    _sample_seconds: list[float] = field(default_factory=list)

    @property
    def remaining(self) -> int:
        return sum(track.remaining for track in self.tracks)

    def next_candidate(self) -> tuple[Track, Candidate] | None:
        """Providers take turns, so that each has its baseline first."""
        for track in sorted(self.tracks, key=lambda track: len(track.measured)):
            track.look_ahead(self.workshop)
            if candidate := track.take():
                return track, candidate
        return None

    def run_trial(self, station: Station, track: Track, candidate: Candidate) -> Trial:
        plan = candidate.plan
        trial = Trial(
            study=track.study.id,
            at=0,
            config=candidate.config,
            status="ok",
            layout=plan.layout.name if plan.layout else None,
            details=plan.details,
        )
        try:
            trial = replace(trial, resources=self.workshop.resources(candidate))
            digests = {code.digest for code in self.workshop.code(plan.kernels).values()}
            trial = replace(trial, objects=tuple(sorted(digests)))
            verdict = station.check(self.workshop, self.setup, candidate)
            known = verdict.excused_by(track.implementation)
            trial = replace(trial, status=verdict.status, reason=verdict.reason, known_fault=known)
            if verdict.status != "wrong":
                measurement = summarise(self._sample(station, candidate, _SCREENING_SAMPLES))
                trial = replace(trial, measurement=measurement, disturbed=station.description.busy)
                self._control = self._control or candidate
        except Failure as failure:
            trial = replace(trial, status=failure.status, reason=failure.reason, known_fault=False)
        # After a failure this proves the device healthy, so that a dead one is never blamed on the configs.
        control_us = self._time_control(station) if trial.status != "compile_error" else None
        trial = replace(trial, at=time.time(), control_us=control_us if trial.measurement else None)
        track.record(trial)
        return trial

    def race_seconds(self) -> float:
        """Roughly what the race will take."""
        if not self._sample_seconds:
            return 0.0
        tried = sum(len(track.history.trials) for track in self.tracks)
        return min(self._sample_seconds) * min(tried, 8) * USUAL_ROUNDS

    def run_race(self, station: Station, deadline: float) -> None:
        """Does nothing if a race in the logs already settles the matter."""
        tracks = {track.implementation: track for track in self.tracks}
        while (runners := self._runners()) and not self._settled(runners):
            current = runners[0]

            def sample(runner: Candidate) -> float:
                nonlocal current
                current = runner
                return self._sample(station, runner, 1)[0]

            try:
                times = race(runners, sample, lambda: time.monotonic() > deadline, self.setup.seed)
            except Failure as failure:
                track = tracks[current.implementation]
                self._control = None if self._control == current else self._control
                self._time_control(station)
                failed = replace(
                    track.history.trials[current.config], status=failure.status, reason=failure.reason
                )
                track.record(replace(failed, study=track.study.id, at=time.time(), measurement=None))
                continue
            entrants = defaultdict(list)
            for runner, measurement in times.items():
                entrants[tracks[runner.implementation]].append(Entrant(runner.config, measurement))
            control_us = self._time_control(station)
            for track, its_own in entrants.items():
                record = Race(study=track.study.id, at=0, entrants=tuple(its_own), control_us=control_us)
                track.record_race(replace(record, disturbed=station.description.busy))
            self.raced = True
            return

    def _runners(self) -> list[Candidate]:
        runners = []
        for track in self.tracks:
            screened = track.screened()
            runners += finalists({c: m for c, m in screened.items() if c.config in track.configs})
            # The report ranks all that the logs hold, and the export keeps a winner for each weight layout.
            trials = track.history.trials
            for layout in dict.fromkeys(trials[candidate.config].layout for candidate in screened):
                runners += finalists({c: m for c, m in screened.items() if trials[c.config].layout == layout})
            runners += [track.baseline] if track.baseline in screened else []
        return list(dict.fromkeys(runners))

    def _settled(self, runners: Sequence[Candidate]) -> bool:
        for track in self.tracks:
            needed = {runner.config for runner in runners if runner.implementation is track.implementation}
            last = next(reversed(track.history.current_races()), None)
            if needed and (not last or last.disturbed or not needed <= {e.config for e in last.entrants}):
                return False
        return True

    def _sample(self, station: Station, candidate: Candidate, count: int) -> list[float]:
        start = time.monotonic()
        samples = station.sample(self.workshop, self.setup, candidate, count)
        self._sample_seconds.append((time.monotonic() - start) / count)
        if not all(0 < sample < math.inf for sample in samples):
            raise Failure("launch_error", f"the timer read {samples} microseconds")
        return samples

    def _time_control(self, station: Station) -> float | None:
        """Times the first good config again. A CPU, which the compilers share, has no control."""
        if self._control is None or station.description.identity.emulated:
            return None
        best = math.inf
        try:
            # One slow sample is noise; drift lasts.
            for _ in range(_CONTROL_ATTEMPTS):
                best = min(best, self._sample(station, self._control, 1)[0])
                if best < self._quiet_us * (1 + DRIFT_LIMIT) / 2:
                    break
        except Failure as failure:
            raise DeviceError(
                f"{station.description.name} no longer runs a config that passed ({failure}). "
                "Check the device, then run again to go on."
            ) from failure
        self._quiet_us = min(self._quiet_us, best)
        return round(best, 4)
