"""Picks the finalists of a screening, and times them again in turns."""

import random
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

from cktune.core.records import Measurement
from cktune.core.statistics import summarise

Runner = TypeVar("Runner", bound=Hashable)

MAX_FINALISTS = 12
USUAL_ROUNDS = 9
_CLOSE = 1.04
_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 41
_PRECISION = 0.005


def finalists(screened: Mapping[Runner, Measurement]) -> list[Runner]:
    """Those that are not clearly slower than the fastest, fastest first."""
    ordered = sorted(screened, key=lambda runner: screened[runner].time_us)
    if not ordered:
        return []
    # Noise only ever adds time, so a config's quickest sample is its claim.
    limit = _CLOSE * screened[ordered[0]].time_us
    return [runner for runner in ordered if min(screened[runner].samples_us) <= limit][:MAX_FINALISTS]


def race(
    runners: Sequence[Runner], sample: Callable[[Runner], float], out_of_time: Callable[[], bool], seed: int
) -> dict[Runner, Measurement]:
    """Fresh samples only: the screening's would favour whoever was lucky there."""
    samples: dict[Runner, list[float]] = {runner: [] for runner in runners}
    running = list(runners)
    shuffle = random.Random(seed).shuffle
    for rounds in range(1, _MOST_ROUNDS + 1):
        # A new order each round, so that nobody always follows the same neighbour.
        shuffle(running)
        for runner in running:
            samples[runner].append(sample(runner))
        if rounds >= _FEWEST_ROUNDS and out_of_time():
            break
        if rounds >= USUAL_ROUNDS and (rounds - USUAL_ROUNDS) % 4 == 0:
            standing = {runner: summarise(samples[runner]) for runner in running}
            leader = min(standing.values(), key=lambda measurement: measurement.time_us)
            running = [runner for runner in running if standing[runner].ci_us[0] <= leader.ci_us[1]]
            if all(_is_precise(standing[runner]) for runner in running):
                break
    return {runner: summarise(taken) for runner, taken in samples.items()}


def _is_precise(measurement: Measurement) -> bool:
    low, high = measurement.ci_us
    return high - low <= _PRECISION * measurement.time_us
