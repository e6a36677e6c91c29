"""One problem's share of a run: a trial for each candidate while there is time, then the race."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

from cktune.bench.server import Setup
from cktune.core.records import Race, Trial
from cktune.search.warm_start import neighbouring_winners
from cktune.spec.candidate import Candidate
from cktune.store.history import History
from cktune.tuning.health import Control
from cktune.tuning.race import USUAL_ROUNDS
from cktune.tuning.study import StudyState
from cktune.tuning.trial import SCREENING_SAMPLES
from cktune.workers.code_provider import CodeProvider

# The race may claim this much of a problem's time.
_RACE_SHARE = 0.3
_USUAL_FINALISTS = 8
# Fewer say little about the pace, since kernels come from the compilers in batches.
_TRIALS_FOR_PACE = 8


class Job:
    """Several devices may work on one. Its caller holds a lock."""

    def __init__(
        self,
        setup: Setup,
        tracks: Sequence[StudyState],
        code_provider: CodeProvider,
        label: str,
        histories: Collection[History] = (),
    ) -> None:
        self.setup = setup
        self.tracks = tracks
        """One for each provider."""
        self.code_provider = code_provider
        self.label = label
        self.control = Control(code_provider, setup)
        self.in_flight = 0
        self.turns = 0
        """How many times it has been given a share of the run's time."""
        self.deadline = math.inf
        self._histories = histories
        self._share = math.inf
        self._quickest_trial = math.inf
        self._finished: dict[StudyState, list[float]] = {}
        for track in tracks:
            for config in (track.baseline.config, *track.reused):
                if (trial := track.reused.get(config)) and trial.measurement:
                    self.control.offer(track.candidate(config), trial.status)

    @property
    def remaining(self) -> int:
        return sum(track.remaining for track in self.tracks)

    def start(self, share: float) -> None:
        self.turns += 1
        self._share, self.deadline = share, time.monotonic() + share
        self._finished = {track: [] for track in self.tracks}
        for track in self.tracks:
            if track.search.left:
                track.search.start_from(neighbouring_winners(track.history, self._histories, track.configs))

    def open_tracks(self) -> list[StudyState]:
        """Those that still have trials to hand out. Providers take turns, so the one behind comes first."""
        in_time = time.monotonic() < self._screening_ends()
        # A run whose time goes on set-up still has to get somewhere, or running again would never end.
        tracks = [t for t in self.tracks if t.remaining and (in_time or t.awaits_baseline or not t.measured)]
        return sorted(tracks, key=lambda track: len(track.measured))

    def supply(self, model_executor: ThreadPoolExecutor, devices: int, wake: Callable[[], None]) -> None:
        """Keeps the compilers and the model busy."""
        for track in self.open_tracks():
            while configs := track.search.advance(model_executor, self._affordable(track), devices, wake):
                track.enqueue(configs, self.code_provider, wake)

    def prefetch(self, model_executor: ThreadPoolExecutor, wake: Callable[[], None], *, timed: bool) -> None:
        """Compiles ahead of its turn, unless its few configs should wait for its neighbours' winners."""
        for track in self.tracks:
            if track.search.blind:
                while configs := track.search.advance(model_executor, None if timed else math.inf):
                    track.enqueue(configs, self.code_provider, wake)

    def take(self) -> tuple[StudyState, Candidate] | None:
        # Until there is a control, configs go one at a time, so that every device watches the same one.
        if self.in_flight and not self.control.witnesses:
            return None
        for track in self.open_tracks():
            if candidate := track.take():
                return track, candidate
        return None

    def record(self, track: StudyState, record: Trial | Race, seconds: float = math.inf) -> None:
        track.record(record)
        if isinstance(record, Trial):
            self._finished[track].append(time.monotonic())
            # A config that was wrong in an earlier run stays so, and is no witness.
            if (standing := track.history.trials[record.config]).measurement:
                self.control.offer(track.candidate(record.config), standing.status)
                self._quickest_trial = min(self._quickest_trial, seconds)

    def _screening_ends(self) -> float:
        if self._quickest_trial == math.inf:
            return self.deadline
        # A check and the control take about as long as the samples.
        sample = self._quickest_trial / (2 * SCREENING_SAMPLES)
        entrants = min(sum(len(track.history.trials) for track in self.tracks), _USUAL_FINALISTS)
        return self.deadline - min(sample * entrants * USUAL_ROUNDS, _RACE_SHARE * self._share)

    def _affordable(self, track: StudyState) -> float | None:
        if self.deadline == math.inf:
            return math.inf
        finished, now = self._finished.get(track, []), time.monotonic()
        if len(finished) < _TRIALS_FOR_PACE:
            return None
        seconds_a_trial = max(now - finished[0], 1e-9) / (len(finished) - 1)
        return max(self._screening_ends() - now, 0) / seconds_a_trial
