"""Runs a problem's race: who enters it, and what happens when an entrant or the worker fails."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from cktune.core.errors import TrialError
from cktune.core.records import Entrant, Measurement, Race, Trial
from cktune.spec.candidate import Candidate
from cktune.store.history import DRIFT_LIMIT, mark_drift
from cktune.tuning.final import GPU_NOISE, HOST_NOISE, Final
from cktune.tuning.health import HealthCheck, recheck
from cktune.tuning.race import finalists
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
    entrants_of = {study: _entrants(study) for study in studies}
    if all(_already_raced(study, own) for study, own in entrants_of.items()):
        return []
    study_of = {candidate: study for study in studies for candidate in study.screened()}
    earlier = {c: m for study in studies for c, m in _doubted_times(study).items() if c in study_of}
    entrants = list(dict.fromkeys([*(entrant for own in entrants_of.values() for entrant in own), *earlier]))
    runner.code_provider.request(entrants)
    emulated = runner.description.identity.emulated
    groups = [group for study in studies for group in _groups(study)]
    suspects = health.suspects.union(*(_suspects(study, emulated) for study in studies))
    noise = HOST_NOISE if emulated else GPU_NOISE
    sampled = dict.fromkeys(entrants)
    current = entrants[0]
    shared = runner.used_by_another_run()

    def sample(entrant: Candidate) -> float:
        nonlocal current
        current = entrant
        if entrant not in sampled:
            sampled[entrant] = None
            runner.code_provider.request([entrant])
        return runner.sample(entrant, 1)[0]

    def attempt() -> tuple[dict[Candidate, Measurement], str] | TrialError:
        nonlocal current
        try:
            final = Final(groups, list(entrants), suspects, earlier, noise, sample, out_of_time)
            times, doubt = final.run(runner.setup.seed)
            # A kernel with a data race may have passed once by luck, or on another card.
            for current in times:
                recheck(runner, current)
        except TrialError as error:
            if error.from_outside:
                raise
            return error
        return times, doubt

    # If the worker is killed externally, restart the race and fail no config.
    outcome = runner.retry_on_new_worker(attempt)
    if isinstance(outcome, TrialError):
        faulty, error = health.find_faulty_config(runner, list(sampled), current, outcome)
        study = study_of[faulty]
        trial = replace(study.history.trials[faulty.config], study=study.record.id, at=time.time())
        kept = trial.measurement if error.status == "edge" else None
        return [(study, replace(as_failed(trial, error), measurement=kept))]
    control_us = runner.retry_on_new_worker(lambda: health.time_control(runner, entrants[0]))
    times, doubt = outcome
    disturbed = bool(doubt) or shared or runner.used_by_another_run() or runner.description.busy
    blank = Race(study=0, at=0, entrants=(), control_us=control_us, disturbed=disturbed, doubt=doubt)
    results = {s: tuple(Entrant(e.config, m) for e, m in times.items() if study_of[e] is s) for s in studies}
    return [(s, replace(blank, study=s.record.id, entrants=own)) for s, own in results.items() if own]


def _groups(study: StudyState) -> list[dict[Candidate, Measurement]]:
    """Splits the screening times by weight layout and status. Reports and exports need a winner of each."""
    groups: dict[tuple[str | None, str], dict[Candidate, Measurement]] = defaultdict(dict)
    for candidate, measurement in study.screened().items():
        trial = study.history.trials[candidate.config]
        groups[trial.layout, trial.status][candidate] = measurement
    return list(groups.values())


def _suspects(study: StudyState, emulated: bool) -> set[Candidate]:
    """Returns the configs screened since the last good race whose samples may have been disturbed.

    On the cpu device that is all of them, since the compilers share its cores.
    """
    since = max((race.at for race in study.history.races if not race.disturbed), default=0.0)
    return {
        study.candidate(trial.config)
        for trial in mark_drift([trial for trial in study.history.trials.values() if trial.at > since])
        if trial.measurement and (emulated or trial.disturbed or _is_uneven(trial.measurement))
    }


def _is_uneven(measurement: Measurement) -> bool:
    return max(measurement.samples_us) > DRIFT_LIMIT * min(measurement.samples_us)


def _doubted_times(study: StudyState) -> dict[Candidate, Measurement]:
    """Returns the times of the newest race, if they were in doubt."""
    entrants = race.entrants if (race := study.doubted_race()) else ()
    return {study.candidate(entrant.config): entrant.measurement for entrant in entrants}


def _entrants(study: StudyState) -> list[Candidate]:
    """Returns the baseline, the finalists of this run's sweep, and those of each group."""
    screened, trials = study.screened(), study.history.trials
    # The report ranks all that the logs hold, not only this run's sweep.
    subsets = [{c: m for c, m in screened.items() if study.selects(c.config)}, *_groups(study)]
    entrants = []
    for subset in subsets:
        entrants += finalists(subset)
        entrants += finalists(_corrected_for_drift(subset, {c: trials[c.config].control_us for c in subset}))
    return list(dict.fromkeys(entrants + [study.baseline] * (study.baseline in screened)))


def _corrected_for_drift(
    screened: Mapping[Candidate, Measurement], controls: Mapping[Candidate, float | None]
) -> dict[Candidate, Measurement]:
    """Scales each time by its control's. The best config may have been timed during drift."""
    known = sorted(filter(None, controls.values()))
    corrected = dict(screened)
    for candidate, control_us in controls.items():
        if control_us and (slowdown := control_us / known[len(known) // 10]) > _CONTROL_NOISE:
            was = screened[candidate]
            samples = tuple(sample / slowdown for sample in was.samples_us)
            corrected[candidate] = replace(was, time_us=was.time_us / slowdown, samples_us=samples)
    return corrected


def _already_raced(study: StudyState, entrants: Sequence[Candidate]) -> bool:
    """Returns whether an undisturbed race had all of `entrants`, and came after every config's screening."""
    last = next(reversed(study.history.current_races()), None)
    if last is None or last.disturbed:
        return not entrants
    entered = {entrant.config for entrant in last.entrants}
    return all(entrant.config in entered for entrant in entrants) and all(
        study.history.trials[candidate.config].at <= last.at for candidate in study.screened()
    )
