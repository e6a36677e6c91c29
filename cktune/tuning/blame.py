"""Finds who is at fault when a config that had passed fails in a race, where all share one worker."""

from collections.abc import Sequence

from cktune.tuning.candidate import Candidate
from cktune.tuning.control import Control, take_samples
from cktune.tuning.race import USUAL_ROUNDS
from cktune.tuning.station import Station
from cktune.tuning.worker import Failure

# Once could be the chance failure of a kernel that is only sometimes wrong.
_REPRODUCTIONS = 2


def check_again(station: Station, control: Control, candidate: Candidate) -> None:
    verdict = station.check(control.workshop, control.setup, candidate)
    if verdict.status != "ok" and not verdict.excused_by(candidate.implementation):
        raise Failure(verdict.status, verdict.reason)


def blame(
    station: Station, control: Control, runners: Sequence[Candidate], suspect: Candidate, failure: Failure
) -> tuple[Candidate, Failure]:
    """The config to strike off, and why. If the device is at fault, it is lost instead."""

    def fails_after(other: Candidate) -> bool:
        station.close()
        try:
            take_samples(station, control.workshop, control.setup, other, USUAL_ROUNDS)
            check_again(station, control, suspect)
        except Failure:
            return True
        return False

    # A kernel that writes far outside its tensors can pass its own check, and spoil another's.
    if failure.status in ("wrong", "edge") and not fails_after(suspect):
        for other in runners:
            if other != suspect and all(fails_after(other) for _ in range(_REPRODUCTIONS)):
                suspect, failure = other, Failure("crashed", f"it spoils other configs' results: {failure}")
                break
    control.dismiss(suspect)
    station.close()
    control.prove(station)
    return suspect, failure
