"""Runs a problem's race: who enters it, and what happens when an entrant or the worker fails."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cktune.core.errors import TrialError
from cktune.core.records import Entrant, Measurement, Race, Trial
from cktune.spec.candidate import Candidate
from cktune.tuning.health import Control, blame, check_again, take_samples
from cktune.tuning.race import finalists, race
from cktune.tuning.study import StudyState
from cktune.tuning.trial import failed
from cktune.workers.runner import DeviceRunner

# The control config reads this much slower now and then by noise alone.
_CONTROL_NOISE = 1.02


def run_final(
    runner: DeviceRunner, control: Control, tracks: Sequence[StudyState], deadline: float
) -> list[tuple[StudyState, Race | Trial]]:
    """A race for each provider; or the trial of an entrant that failed, after which it has to be run anew.

    Gives nothing if a race in the logs already settles the matter.
    """
    owners = {entrant: track for track in tracks for entrant in _entrants(track)}
    if all(_settled(track, [r for r in owners if owners[r] is track]) for track in tracks):
        return []
    code_provider, setup, entrants = control.code_provider, control.setup, list(owners)
    code_provider.request(entrants)
    current = entrants[0]
    shared = runner.shared()

    def sample(entrant: Candidate) -> float:
        nonlocal current
        current = entrant
        return take_samples(runner, code_provider, setup, entrant, 1)[0]

    def hold() -> dict[Candidate, Measurement] | TrialError:
        nonlocal current
        try:
            times = race(entrants, sample, lambda: time.monotonic() > deadline, setup.seed)
            # A kernel with a race of its own may have passed once by luck, or on another card.
            for current in entrants:
                check_again(runner, control, current)
        except TrialError as failure:
            if failure.from_outside:
                raise
            return failure
        return times

    # A worker that is killed from outside costs the race a new start, and no entrant its place.
    outcome = runner.retry_on_new_worker(hold)
    if isinstance(outcome, TrialError):
        culprit, failure = blame(runner, control, entrants, current, outcome)
        track = owners[culprit]
        trial = replace(track.history.trials[culprit.config], study=track.study.id, at=time.time())
        kept = trial.measurement if failure.status == "edge" else None
        return [(track, replace(failed(trial, failure), measurement=kept))]
    control_us = runner.retry_on_new_worker(lambda: control.time(runner, entrants[0]))
    disturbed = shared or runner.shared() or runner.description.busy
    entered = {t: tuple(Entrant(r.config, m) for r, m in outcome.items() if owners[r] is t) for t in tracks}
    return [
        (track, Race(study=track.study.id, at=0, entrants=own, control_us=control_us, disturbed=disturbed))
        for track, own in entered.items()
        if own
    ]


def _entrants(track: StudyState) -> list[Candidate]:
    screened, trials = track.screened(), track.history.trials
    # The report ranks all that the logs hold, and the export keeps a winner for each weight layout.
    fields = [{c: m for c, m in screened.items() if track.selects(c.config)}]
    for layout in dict.fromkeys(trials[candidate.config].layout for candidate in screened):
        fields.append({c: m for c, m in screened.items() if trials[c.config].layout == layout})
    entrants = []
    for field in fields:
        entrants += finalists(field)
        entrants += finalists(_at_full_speed(field, {c: trials[c.config].control_us for c in field}))
    return list(dict.fromkeys(entrants + [track.baseline] * (track.baseline in screened)))


def _at_full_speed(
    screened: Mapping[Candidate, Measurement], controls: Mapping[Candidate, float | None]
) -> dict[Candidate, Measurement]:
    """The best config may have been screened on the slowest of several cards, or in a slow minute."""
    known = sorted(filter(None, controls.values()))
    corrected = dict(screened)
    for candidate, control_us in controls.items():
        if control_us and (slowdown := control_us / known[len(known) // 10]) > _CONTROL_NOISE:
            was = screened[candidate]
            samples = tuple(sample / slowdown for sample in was.samples_us)
            corrected[candidate] = replace(was, time_us=was.time_us / slowdown, samples_us=samples)
    return corrected


def _settled(track: StudyState, entrants: Sequence[Candidate]) -> bool:
    last = next(reversed(track.history.current_races()), None)
    entered = {entrant.config for entrant in last.entrants} if last and not last.disturbed else set()
    return all(entrant.config in entered for entrant in entrants)
