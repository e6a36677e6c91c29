"""Runs a problem's race: who enters it, and what happens when an entrant or the worker fails."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from cktune.core.errors import TrialError
from cktune.core.records import Entrant, Measurement, Race, Trial
from cktune.spec.candidate import Candidate
from cktune.tuning.health import HealthCheck, recheck
from cktune.tuning.race import finalists, race
from cktune.tuning.study import StudyState
from cktune.tuning.trial import as_failed
from cktune.workers.runner import DeviceRunner

# The control config reads this much slower now and then by noise alone.
_CONTROL_NOISE = 1.02


def run_race(
    runner: DeviceRunner, health: HealthCheck, studies: Sequence[StudyState], out_of_time: Callable[[], bool]
) -> list[tuple[StudyState, Race | Trial]]:
    """Returns a race for each provider, or nothing if a race in the logs already has these entrants.

    If an entrant fails, it returns that entrant's new trial instead, and the race has to be run again.
    """
    study_of = {entrant: study for study in studies for entrant in _entrants(study)}
    if all(_already_raced(study, [e for e in study_of if study_of[e] is study]) for study in studies):
        return []
    entrants = list(study_of)
    runner.code_provider.request(entrants)
    current = entrants[0]
    shared = runner.used_by_another_run()

    def sample(entrant: Candidate) -> float:
        nonlocal current
        current = entrant
        return runner.sample(entrant, 1)[0]

    def attempt() -> dict[Candidate, Measurement] | TrialError:
        nonlocal current
        try:
            times = race(entrants, sample, out_of_time, runner.setup.seed)
            # A kernel with a data race may have passed once by luck, or on another card.
            for current in entrants:
                recheck(runner, current)
        except TrialError as error:
            if error.from_outside:
                raise
            return error
        return times

    # If the worker is killed externally, restart the race and fail no config.
    outcome = runner.retry_on_new_worker(attempt)
    if isinstance(outcome, TrialError):
        faulty, error = health.find_faulty_config(runner, entrants, current, outcome)
        study = study_of[faulty]
        trial = replace(study.history.trials[faulty.config], study=study.record.id, at=time.time())
        kept = trial.measurement if error.status == "edge" else None
        return [(study, replace(as_failed(trial, error), measurement=kept))]
    control_us = runner.retry_on_new_worker(lambda: health.time_control(runner, entrants[0]))
    disturbed = shared or runner.used_by_another_run() or runner.description.busy
    results = {
        s: tuple(Entrant(e.config, m) for e, m in outcome.items() if study_of[e] is s) for s in studies
    }
    return [
        (study, Race(study=study.record.id, at=0, entrants=own, control_us=control_us, disturbed=disturbed))
        for study, own in results.items()
        if own
    ]


def _entrants(study: StudyState) -> list[Candidate]:
    """Returns the baseline, the finalists of this run's sweep, and those of each weight layout."""
    screened, trials = study.screened(), study.history.trials
    # The report ranks all that the logs hold, and the export keeps a winner for each weight layout.
    subsets = [{c: m for c, m in screened.items() if study.selects(c.config)}]
    for layout in dict.fromkeys(trials[candidate.config].layout for candidate in screened):
        subsets.append({c: m for c, m in screened.items() if trials[c.config].layout == layout})
    entrants = []
    for subset in subsets:
        entrants += finalists(subset)
        entrants += finalists(_corrected_for_drift(subset, {c: trials[c.config].control_us for c in subset}))
    return list(dict.fromkeys(entrants + [study.baseline] * (study.baseline in screened)))


def _corrected_for_drift(
    screened: Mapping[Candidate, Measurement], controls: Mapping[Candidate, float | None]
) -> dict[Candidate, Measurement]:
    """Scales each time by its control's. The best config may have met a slow card, or a slow minute."""
    known = sorted(filter(None, controls.values()))
    corrected = dict(screened)
    for candidate, control_us in controls.items():
        if control_us and (slowdown := control_us / known[len(known) // 10]) > _CONTROL_NOISE:
            was = screened[candidate]
            samples = tuple(sample / slowdown for sample in was.samples_us)
            corrected[candidate] = replace(was, time_us=was.time_us / slowdown, samples_us=samples)
    return corrected


def _already_raced(study: StudyState, entrants: Sequence[Candidate]) -> bool:
    last = next(reversed(study.history.current_races()), None)
    entered = {entrant.config for entrant in last.entrants} if last and not last.disturbed else set()
    return all(entrant.config in entered for entrant in entrants)
