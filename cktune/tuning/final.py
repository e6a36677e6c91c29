"""Decides a problem's winners: times eliminated configs again, races, and repeats a doubtful race."""

import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple

from cktune.core.records import Measurement
from cktune.core.statistics import is_clearly_lower
from cktune.store.history import DRIFT_LIMIT
from cktune.tuning.race import CLOSE, MAX_FINALISTS, Key, look_again, race

_MOST_RACES = 3
# This many of the fastest configs left out are always timed again, as a test of the screening.
_SPOT_CHECKS = 4
# A repeated race takes in further configs that were screened within this factor of its winner's time.
_NEAR = 1.5
# A race must show that no entrant is faster than its winner by more than this factor.
_MOST_REGRET = 1.05


class Noise(NamedTuple):
    """How much a quiet device's times vary."""

    drift: float
    """The factor by which a race may be slower than screening."""
    floor_us: float
    """A difference that is too small for the timer to show."""


GPU_NOISE = Noise(DRIFT_LIMIT, 0.0)
HOST_NOISE = Noise(1.25, 25.0)


@dataclass
class Final(Generic[Key]):
    """All the timing that follows a problem's screening."""

    groups: Sequence[Mapping[Key, Measurement]]
    """The screening times, in groups that each need a winner. Each group must have an entrant."""
    entrants: list[Key]
    """The configs to race. `run` adds to them."""
    suspects: Collection[Key]
    """The configs whose screening may have been disturbed."""
    earlier: Mapping[Key, Measurement]
    """The times of an earlier run's disturbed race."""
    noise: Noise
    sample: Callable[[Key], float]
    out_of_time: Callable[[], bool]
    _looked_at: set[Key] = field(default_factory=set)
    _screening_was_slow: bool = False

    def run(self, seed: int) -> tuple[dict[Key, Measurement], str]:
        """Returns the times of the last race, and why they are in doubt, or "" if they are not."""
        self._look_again()
        for races in range(1, _MOST_RACES + 1):
            times = race(self.entrants, self.sample, self.out_of_time, seed + races - 1, self.groups)
            self._screening_was_slow |= any(
                self._exceeds(min(group[config].samples_us), times[config].time_us, DRIFT_LIMIT)
                for group in self.groups
                for config in group.keys() & times.keys()
            )
            self._look_again()
            doubt = next(filter(None, (self._doubt(group, times) for group in self.groups)), "")
            if not doubt or races == _MOST_RACES or self.out_of_time():
                break
            for group in self.groups:
                limit = _NEAR * min(times[config].time_us for config in group.keys() & times.keys())
                near = [config for config in self._left_out(group) if group[config].time_us < limit]
                self.entrants += near[:MAX_FINALISTS]
        return times, doubt

    def _look_again(self) -> None:
        """Times eliminated configs again, and adds those that come close to the leader to the race."""
        for group in self.groups:
            leader = min(group, key=lambda config: group[config].time_us)
            while (due := self._due(group)) and not self.out_of_time():
                was = {config: min(group[config].samples_us) / group[leader].time_us for config in due}
                now = look_again(leader, was, self.sample, self.out_of_time)
                self._looked_at.update(now)
                faster = sorted((config for config in now if now[config] < was[config]), key=now.__getitem__)
                self.entrants += [config for config in faster if now[config] <= CLOSE][:MAX_FINALISTS]
                # If a config that was no suspect is now faster, all of the screening may have been slow.
                self._screening_was_slow |= any(
                    was[config] > DRIFT_LIMIT * now[config] and config not in self.suspects
                    for config in faster
                )

    def _due(self, group: Mapping[Key, Measurement]) -> list[Key]:
        """Returns the eliminated configs that must still be timed again, fastest first."""
        return [
            config
            for place, config in enumerate(self._left_out(group))
            if config not in self._looked_at
            and (self._screening_was_slow or place < _SPOT_CHECKS or config in self.suspects)
        ]

    def _left_out(self, group: Mapping[Key, Measurement]) -> list[Key]:
        entered = set(self.entrants)
        return sorted((c for c in group if c not in entered), key=lambda config: group[config].time_us)

    def _doubt(self, group: Mapping[Key, Measurement], times: Mapping[Key, Measurement]) -> str:
        """Returns why a race does not settle the winner of `group`, or "" if it does."""
        raced = {config: times[config] for config in group if config in times}
        best, *others = sorted(raced.values(), key=lambda measurement: measurement.time_us)
        if any(config in group and config not in raced for config in self.entrants):
            return "a config that screening had eliminated was as fast as the finalists when timed again"
        if self._screening_was_slow and self._due(group):
            return "screening ran slower than the race, and there was no time to repeat it"
        # Screening is not repeated, so a slow race is accepted if an earlier run's race was as slow.
        if self._is_slower(raced, group) and self._is_slower(raced, self.earlier):
            return "the race ran slower than screening"
        if any(is_clearly_lower(group[config], best) for config in group if config not in raced):
            return "a config that was not raced has a lower time than the winner"
        if any(self._might_beat(other, best) for other in others):
            return "the race was too noisy to tell the finalists apart"
        return ""

    def _is_slower(self, raced: Mapping[Key, Measurement], before: Mapping[Key, Measurement]) -> bool:
        """Returns whether most entrants were slower than `before`, or it has none of them."""
        slower = [
            self._exceeds(raced[config].time_us, before[config].time_us, self.noise.drift)
            for config in raced.keys() & before.keys()
        ]
        return not slower or statistics.mean(slower) >= 0.5

    def _might_beat(self, other: Measurement, best: Measurement) -> bool:
        # An entrant that had dropped out can have the lowest time only if the later rounds were slower.
        if len(other.samples_us) > len(best.samples_us) and self._exceeds(other.time_us, best.time_us, 1):
            return True
        pairs = (best.time_us, other.ci_us[0]), (best.ci_us[1], other.time_us)
        return any(self._exceeds(own, rival, _MOST_REGRET) for own, rival in pairs)

    def _exceeds(self, time_us: float, other_us: float, factor: float) -> bool:
        return time_us > max(factor * other_us, other_us + self.noise.floor_us)
