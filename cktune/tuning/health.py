"""Tells a bad config from a bad device, by running a config that is known to be good: the control."""

import math
from collections.abc import Sequence

from cktune.core.errors import DeviceLost, Status, TrialError
from cktune.spec.candidate import Candidate
from cktune.store.history import DRIFT_LIMIT
from cktune.tuning.race import USUAL_ROUNDS
from cktune.workers.runner import DeviceRunner

_TIMING_ATTEMPTS = 3
_KNOWN_GOOD_KEPT = 2
# A config is blamed for another's failure only if that happens twice. Once could be chance.
_REPRODUCTIONS = 2


class HealthCheck:
    """Keeps and runs the control of one problem. The runners that it is given must be set up for that."""

    def __init__(self) -> None:
        self.known_good: list[tuple[Candidate, Status]] = []
        """The control and its status; then a reserve, in case the control itself fails now and then."""
        self.suspects: set[Candidate] = set()
        """The configs after whose samples the control read slow, if only once."""
        self._quiet_us: dict[DeviceRunner, float] = {}

    def add_known_good(self, candidate: Candidate, status: Status) -> None:
        if len(self.known_good) < _KNOWN_GOOD_KEPT and (candidate, status) not in self.known_good:
            self.known_good = [*self.known_good, (candidate, status)]

    def check_control(self, runner: DeviceRunner) -> None:
        """Raises TrialError unless the control's results are what they were."""
        for candidate, status in self.known_good[:1]:
            result = runner.check(candidate)
            if result.status != status:
                raise TrialError("wrong", result.reason or "its verdict changed")

    def time_control(self, runner: DeviceRunner, after: Candidate) -> float | None:
        """Times the control just after the config `after`. Until there is a control, it times `after`.

        The cpu device gives None: it shares its cores with the compilers, so it would always seem to drift.
        All its configs are timed again before the race instead.
        """
        if runner.description.identity.emulated:
            return None
        candidate = next((candidate for candidate, _ in self.known_good), after)
        best, quiet = math.inf, self._quiet_us.get(runner, math.inf)
        # One slow sample may be noise, so take it again. Real drift shows in every attempt.
        for _ in range(_TIMING_ATTEMPTS):
            best = min(best, *runner.sample(candidate, 1))
            if best < quiet * (1 + DRIFT_LIMIT) / 2:
                break
            self.suspects.add(after)
        self._quiet_us[runner] = min(quiet, best)
        return round(best, 4)

    def require_healthy(self, runner: DeviceRunner) -> None:
        """Returns once the control passes, on a new worker if need be. Raises DeviceLost if it never does."""
        if not self.known_good:
            assert runner.setup.timing
            runner.copy_gbps(runner.setup.timing.timer)
            return
        failures = 0

        def check_once() -> None:
            nonlocal failures
            try:
                self.check_control(runner)
            except TrialError as error:
                failures += 1
                # Change to the reserve only after two failures. Each change of control reads as drift.
                if failures > 1:
                    self.known_good = self.known_good[::-1]
                raise TrialError(error.status, f"a config that had passed now fails ({error})") from error

        order = self.known_good
        try:
            runner.retry_on_new_worker(check_once)
        except DeviceLost:
            self.known_good = order
            raise

    def find_faulty_config(
        self, runner: DeviceRunner, entrants: Sequence[Candidate], suspect: Candidate, error: TrialError
    ) -> tuple[Candidate, TrialError]:
        """Returns which entrant made `suspect` fail in a race, where all share one worker, and how.

        Raises DeviceLost if it was the device.
        """

        def fails_after(other: Candidate) -> bool:
            runner.close()
            try:
                runner.sample(other, USUAL_ROUNDS)
                recheck(runner, suspect)
            except TrialError:
                return True
            return False

        # A kernel that writes far outside its tensors can pass its own check, and spoil another's.
        if error.status in ("wrong", "edge") and not fails_after(suspect):
            for other in entrants:
                if other != suspect and all(fails_after(other) for _ in range(_REPRODUCTIONS)):
                    suspect, error = (
                        other,
                        TrialError("crashed", f"it spoils other configs' results: {error}"),
                    )
                    break
        self.known_good = [pair for pair in self.known_good if pair[0] != suspect]
        runner.close()
        self.require_healthy(runner)
        return suspect, error


def recheck(runner: DeviceRunner, candidate: Candidate) -> None:
    """Checks a config that has passed before, and raises TrialError if it fails now."""
    result = runner.check(candidate)
    if result.status != "ok" and not result.is_known_fault_of(candidate.implementation):
        raise TrialError(result.status, result.reason)
