"""Checks and times one config, and blames it for a failure only once the device is shown to be sound."""

import time
from dataclasses import replace

from cktune.core.errors import DeviceLost, TrialError
from cktune.core.records import Trial
from cktune.core.statistics import summarise
from cktune.spec.candidate import Candidate
from cktune.tuning.health import Control, take_samples
from cktune.workers.runner import DeviceRunner

SCREENING_SAMPLES = 3


class LostAfterFailure(DeviceLost):
    """The config failed and the device never came back, so one may have caused the other."""


def run_trial(runner: DeviceRunner, control: Control, study: int, candidate: Candidate) -> Trial:
    plan, code_provider = candidate.plan, control.code_provider
    blank = Trial(
        study=study,
        at=0,
        config=candidate.config,
        status="ok",
        layout=plan.layout.name if plan.layout else None,
        details=plan.details,
    )
    try:
        digests = {code.digest for code in code_provider.code(plan.kernels).values()}
        blank = replace(blank, resources=code_provider.resources(candidate), objects=tuple(sorted(digests)))
    except TrialError as failure:
        return replace(failed(blank, failure), at=time.time())

    trial, doubt = _attempt(runner, control, candidate, blank)
    # Earlier configs' workspaces may be what has used the memory up.
    crowded = trial.status == "launch_error" and bool(plan.workspaces or plan.layout)
    if doubt or crowded:
        # The worker may have been damaged before this config came, so it gets a second go on a new one.
        runner.close()
        _prove(runner, control, candidate)
        trial, doubt = _attempt(runner, control, candidate, blank)
    if doubt:
        runner.close()
        if trial.measurement:
            trial = failed(trial, TrialError("crashed", f"it leaves the control config failing: {doubt}"))
    if doubt or trial.status in ("crashed", "timeout", "launch_error"):
        _prove(runner, control, candidate)
    elif trial.status == "wrong" and not control.witnesses:
        # It may have written over the references, and there is nothing yet to find that out with.
        runner.close()
    # A rival for the GPU can make a config slow, late or short of memory, but not wrong.
    disturbed = trial.status != "wrong" and (runner.shared() or runner.description.busy)
    return replace(trial, at=time.time(), disturbed=disturbed)


def failed(trial: Trial, failure: TrialError) -> Trial:
    return replace(
        trial,
        status=failure.status,
        reason=failure.reason,
        known_fault=False,
        measurement=None,
        control_us=None,
    )


def _attempt(
    runner: DeviceRunner, control: Control, candidate: Candidate, trial: Trial
) -> tuple[Trial, TrialError | None]:
    """The trial, and how the control failed after it in the same worker, if it did."""
    code_provider, setup = control.code_provider, control.setup
    try:
        verdict = runner.check(code_provider, setup, candidate)
        known = verdict.is_known_fault_of(candidate.implementation)
        trial = replace(trial, status=verdict.status, reason=verdict.reason, known_fault=known)
        if verdict.status != "wrong":
            samples = take_samples(runner, code_provider, setup, candidate, SCREENING_SAMPLES)
            trial = replace(trial, measurement=summarise(samples))
    except TrialError as failure:
        return failed(trial, failure), None
    try:
        # A verdict of wrong or edge is for ever, so it must not come from a device that spoils everything.
        if trial.status != "ok" and not trial.known_fault:
            control.check(runner)
        if trial.measurement:
            trial = replace(trial, control_us=control.time(runner, candidate))
    except TrialError as failure:
        return trial, failure
    return trial, None


def _prove(runner: DeviceRunner, control: Control, candidate: Candidate) -> None:
    try:
        control.prove(runner)
    except DeviceLost as error:
        raise LostAfterFailure(
            f"{error} Its last config, which is not logged, was {candidate.config}."
        ) from error
