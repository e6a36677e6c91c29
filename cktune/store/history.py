"""Merges the records of one study from all the logs in a folder."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from cktune.core.params import Config, Problem
from cktune.core.records import Build, DeviceId, Measurement, Race, Study, Timing, Trial

DRIFT_LIMIT = 1.10
"""A record is disturbed if its control time is this many times the 10th percentile of the study's."""

CRASHES = ("crashed", "timeout")
"""The failures that count under every timing until the config is retried."""

Timed = TypeVar("Timed", bound=Trial | Race)


class StudyKey(NamedTuple):
    """Identifies a study across runs. A trial can be reused only where the whole key is equal."""

    operator: str
    provider: str
    device: DeviceId
    problem: Problem
    timing: Timing
    build: Build

    @classmethod
    def of(cls, study: Study, device: DeviceId) -> "StudyKey":
        return cls(study.operator, study.provider, device, study.problem, study.timing, study.build)


@dataclass
class History:
    """The trials and races of one study, merged over all runs."""

    device: DeviceId
    study: Study
    """The newest record of the study."""
    trials: dict[Config, Trial] = field(default_factory=dict)
    """The trial that counts for each config: a `wrong` one, else an `edge` one, else the newest."""
    races: list[Race] = field(default_factory=list)
    edges_elsewhere: dict[Config, Trial] = field(default_factory=dict)
    """`edge` trials from studies with another timing. Their status applies here, but not their times."""

    def add(self, record: Trial | Race) -> None:
        """Merges in a record. An impossible time turns a trial into a failure, and drops a race."""
        if isinstance(record, Race):
            if all(is_plausible(entrant.measurement) for entrant in record.entrants):
                self.races.append(record)
            return
        if record.status in ("ok", "edge") and not is_plausible(record.measurement):
            reason = "the timer gave no positive, finite time"
            record = replace(record, status="launch_error", reason=reason, measurement=None)
        if (
            record.status == "ok"
            and self.edges_elsewhere
            and (edge := self.edges_elsewhere.get(record.config))
        ):
            record = _as_edge(record, edge)
        held = self.trials.get(record.config)
        self.trials[record.config] = _merged(held, record) if held else record

    def share_faults_of(self, siblings: Iterable["History"]) -> None:
        """Copies the failed checks, crashes and timeouts of `siblings` into this history.

        Siblings differ only in their timing, so a kernel that failed there is faulty here too. A crash or
        timeout is not copied if it was disturbed, or if the config has since passed a retry under any timing.
        """
        others = [trial for other in siblings if other is not self for trial in other.trials.values()]
        retries = (t for t in (*self.trials.values(), *others) if t.retried) if others else ()
        retried_at = {trial.config: trial.at for trial in sorted(retries, key=lambda trial: trial.at)}
        for trial in others:
            if trial.status == "wrong":
                self.add(trial)
            elif trial.status == "edge":
                self.edges_elsewhere[trial.config] = trial
                if own := self.trials.get(trial.config):
                    self.add(own)
            elif trial.status in CRASHES and not trial.disturbed:
                own = self.trials.get(trial.config)
                could_win = not own or own.status == "ok" or own.known_fault
                if could_win and trial.at > retried_at.get(trial.config, -math.inf):
                    self.trials[trial.config] = trial

    def current_races(self) -> list[Race]:
        """Returns the races with no entrant tried again since: the disturbed ones first, then by time."""
        current = [
            race
            for race in self.races
            if all(e.config in self.trials and self.trials[e.config].at <= race.at for e in race.entrants)
        ]
        return sorted(current, key=lambda race: (not race.disturbed, race.at))


def is_plausible(measurement: Measurement | None) -> bool:
    """Returns whether the time is positive and lies within a finite interval."""
    if measurement is None:
        return False
    low, high = measurement.ci_us
    return measurement.time_us > 0 and -math.inf < low <= measurement.time_us <= high < math.inf


def mark_drift(records: Sequence[Timed]) -> list[Timed]:
    """Returns the records of one study in one run, marked as disturbed where the control config was slow."""
    controls = sorted(r.control_us for r in records if r.control_us and 0 < r.control_us < math.inf)
    if not controls:
        return list(records)
    limit = DRIFT_LIMIT * controls[len(controls) // 10]
    return [replace(r, disturbed=True) if (r.control_us or 0) > limit else r for r in records]


def _merged(held: Trial, added: Trial) -> Trial:
    """Returns the trial that counts, of two trials of one config."""
    if held.other_source != added.other_source:
        return max(held, added, key=lambda trial: trial.at)
    kept, other = (added, held) if _precedence(added) > _precedence(held) else (held, added)
    if kept.status != "edge" or other.at <= kept.at:
        return kept
    # A config with only a known fault can be raced and exported, so its crash must not be hidden.
    if kept.known_fault and other.status in CRASHES:
        return other
    # The `edge` verdict stays, but the newer trial decides whether the config must be measured again.
    return _as_edge(other, kept) if other.status == "ok" else replace(kept, disturbed=other.disturbed)


def _as_edge(trial: Trial, edge: Trial) -> Trial:
    return replace(trial, status="edge", reason=edge.reason, known_fault=edge.known_fault)


def _precedence(trial: Trial) -> tuple[bool, bool, float]:
    """Returns the key by which one trial of a config replaces another. The greater key wins."""
    # A kernel that was wrong once has a data race or worse, so a later pass does not clear it.
    return trial.status == "wrong", trial.status == "edge", trial.at
