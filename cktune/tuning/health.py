"""A config that is known to be good, run again and again to tell a bad config from a bad device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from cktune.bench.server import Setup
from cktune.core.errors import Status, TrialError
from cktune.spec.candidate import Candidate
from cktune.store.history import DRIFT_LIMIT
from cktune.tuning.race import USUAL_ROUNDS
from cktune.workers.code_provider import CodeProvider
from cktune.workers.runner import DeviceRunner

_TIMING_ATTEMPTS = 3
_WITNESSES = 2

# Once could be the chance failure of a kernel that is only sometimes wrong.
_REPRODUCTIONS = 2


def take_samples(
    runner: DeviceRunner, code_provider: CodeProvider, setup: Setup, candidate: Candidate, count: int
) -> list[float]:
    samples = runner.sample(code_provider, setup, candidate, count)
    if not all(0 < sample < math.inf for sample in samples):
        raise TrialError("launch_error", f"the timer read {samples} microseconds")
    return samples


@dataclass
class Control:
    code_provider: CodeProvider
    setup: Setup
    witnesses: list[tuple[Candidate, Status]] = field(default_factory=list)
    """The control and its verdict; then a reserve, in case the control itself fails now and then."""
    _quiet_us: dict[DeviceRunner, float] = field(default_factory=dict)

    def offer(self, candidate: Candidate, status: Status) -> None:
        if len(self.witnesses) < _WITNESSES and (candidate, status) not in self.witnesses:
            self.witnesses = [*self.witnesses, (candidate, status)]

    def dismiss(self, candidate: Candidate) -> None:
        self.witnesses = [witness for witness in self.witnesses if witness[0] != candidate]

    def check(self, runner: DeviceRunner) -> None:
        """Raises Failure unless the control's results are what they were."""
        for candidate, status in self.witnesses[:1]:
            verdict = runner.check(self.code_provider, self.setup, candidate)
            if verdict.status != status:
                raise TrialError("wrong", verdict.reason or "its verdict changed")

    def time(self, runner: DeviceRunner, stand_in: Candidate) -> float | None:
        """`stand_in` serves until there is a control. A CPU, which the compilers share, is not watched."""
        if runner.description.identity.emulated:
            return None
        candidate = next((candidate for candidate, _ in self.witnesses), stand_in)
        best, quiet = math.inf, self._quiet_us.get(runner, math.inf)
        # One slow sample is noise; drift lasts.
        for _ in range(_TIMING_ATTEMPTS):
            best = min(best, *take_samples(runner, self.code_provider, self.setup, candidate, 1))
            if best < quiet * (1 + DRIFT_LIMIT) / 2:
                break
        self._quiet_us[runner] = min(quiet, best)
        return round(best, 4)

    def prove(self, runner: DeviceRunner) -> None:
        """Returns once the device is shown to be healthy, on a new worker if need be. Else it is lost."""
        if not self.witnesses:
            assert self.setup.timing
            runner.copy_gbps(self.code_provider, self.setup.timing.timer)
            return
        failures = 0

        def testify() -> None:
            nonlocal failures
            try:
                self.check(runner)
            except TrialError as failure:
                failures += 1
                # Not at the first failure: controls that take turns would read as drift.
                if failures > 1:
                    self.witnesses = self.witnesses[::-1]
                raise TrialError(
                    failure.status, f"a config that had passed now fails ({failure})"
                ) from failure

        order = self.witnesses
        try:
            runner.retry_on_new_worker(testify)
        except Exception:
            self.witnesses = order
            raise


def check_again(runner: DeviceRunner, control: Control, candidate: Candidate) -> None:
    verdict = runner.check(control.code_provider, control.setup, candidate)
    if verdict.status != "ok" and not verdict.is_known_fault_of(candidate.implementation):
        raise TrialError(verdict.status, verdict.reason)


def blame(
    runner: DeviceRunner,
    control: Control,
    entrants: Sequence[Candidate],
    suspect: Candidate,
    failure: TrialError,
) -> tuple[Candidate, TrialError]:
    """The config to strike off, and why. If the device is at fault, it is lost instead."""

    def fails_after(other: Candidate) -> bool:
        runner.close()
        try:
            take_samples(runner, control.code_provider, control.setup, other, USUAL_ROUNDS)
            check_again(runner, control, suspect)
        except TrialError:
            return True
        return False

    # A kernel that writes far outside its tensors can pass its own check, and spoil another's.
    if failure.status in ("wrong", "edge") and not fails_after(suspect):
        for other in entrants:
            if other != suspect and all(fails_after(other) for _ in range(_REPRODUCTIONS)):
                suspect, failure = (
                    other,
                    TrialError("crashed", f"it spoils other configs' results: {failure}"),
                )
                break
    control.dismiss(suspect)
    runner.close()
    control.prove(runner)
    return suspect, failure
