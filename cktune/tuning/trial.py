"""Checks and times one config. A failure counts against it only once the device is shown to be healthy."""

import time
from dataclasses import replace

from cktune.core.errors import DeviceLost, TrialError
from cktune.core.records import Trial
from cktune.core.statistics import summarise
from cktune.spec.candidate import Candidate
from cktune.tuning.health import HealthCheck
from cktune.workers.runner import DeviceRunner

SCREENING_SAMPLES = 3


class LostAfterFailure(DeviceLost):
    """The config failed and the device never came back, so one may have caused the other."""


def run_trial(runner: DeviceRunner, health: HealthCheck, study: int, candidate: Candidate) -> Trial:
    """Raises StillCompiling if the candidate has to wait for Triton."""
    plan, code_provider = candidate.plan, runner.code_provider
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
    except TrialError as error:
        return replace(as_failed(blank, error), at=time.time())

    trial, health_failure = _attempt(runner, health, candidate, blank)
    # Earlier configs' workspaces may be what has used the memory up.
    maybe_out_of_memory = trial.status == "launch_error" and bool(plan.workspaces or plan.layout)
    if health_failure or maybe_out_of_memory:
        # The worker may have been damaged before this config came, so the config is tried on a new one.
        runner.close()
        _require_healthy(runner, health, candidate)
        trial, health_failure = _attempt(runner, health, candidate, blank)
    if health_failure:
        runner.close()
        if trial.measurement:
            reason = f"it leaves the control config failing: {health_failure}"
            trial = as_failed(trial, TrialError("crashed", reason))
    if health_failure or trial.status in ("crashed", "timeout", "launch_error"):
        _require_healthy(runner, health, candidate)
    elif trial.status == "wrong" and not health.known_good:
        # It may have overwritten the bounds on the device, and there is no control yet to show that.
        runner.close()
    # Another user of the GPU can make a config slow, late or short of memory, but not wrong.
    disturbed = trial.status != "wrong" and (runner.used_by_another_run() or runner.description.busy)
    return replace(trial, at=time.time(), disturbed=disturbed)


def as_failed(trial: Trial, error: TrialError) -> Trial:
    """Returns `trial` with the status and reason of `error`, and no time."""
    return replace(
        trial, status=error.status, reason=error.reason, known_fault=False, measurement=None, control_us=None
    )


def _attempt(
    runner: DeviceRunner, health: HealthCheck, candidate: Candidate, trial: Trial
) -> tuple[Trial, TrialError | None]:
    """Returns the trial, and the control's error if that failed after it in the same worker."""
    try:
        result = runner.check(candidate, wait=False)
        known = result.is_known_fault_of(candidate.implementation)
        trial = replace(trial, status=result.status, reason=result.reason, known_fault=known)
        trial = replace(trial, resources=trial.resources or result.resources)
        if result.status != "wrong":
            trial = replace(trial, measurement=summarise(runner.sample(candidate, SCREENING_SAMPLES)))
    except TrialError as error:
        return as_failed(trial, error), None
    try:
        # `wrong` and `edge` are permanent, so first make sure that the device still passes the control.
        if trial.status != "ok" and not trial.known_fault:
            health.check_control(runner)
        if trial.measurement:
            trial = replace(trial, control_us=health.time_control(runner, candidate))
    except TrialError as error:
        return trial, error
    return trial, None


def _require_healthy(runner: DeviceRunner, health: HealthCheck, candidate: Candidate) -> None:
    try:
        health.require_healthy(runner)
    except DeviceLost as error:
        raise LostAfterFailure(
            f"{error} Its last config, which is not logged, was {candidate.config}."
        ) from error
