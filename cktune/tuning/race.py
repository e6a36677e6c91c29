"""Picks the finalists of a screening, and times them again in turns. Also re-times the configs left out."""

import random
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import TypeVar

from cktune.core.records import Measurement
from cktune.core.statistics import summarise

Key = TypeVar("Key", bound=Hashable)

MAX_FINALISTS = 12
USUAL_ROUNDS = 9
CLOSE = 1.04
"""A config whose time is within this factor of the fastest is worth racing."""
_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 41
_PRECISION = 0.005
_MOST_LOOKS = 3
# Two readings agree if they differ by this share of the leader's time, or of the gap to the leader.
_AGREE, _AGREE_OF_GAP = 0.02, 0.25


def finalists(screened: Mapping[Key, Measurement]) -> list[Key]:
    """Returns the configs that are not clearly slower than the fastest, fastest first."""
    ordered = sorted(screened, key=lambda entrant: screened[entrant].time_us)
    if not ordered:
        return []
    # Noise only ever adds time, so a config is judged by its quickest sample.
    limit = CLOSE * screened[ordered[0]].time_us
    return [entrant for entrant in ordered if min(screened[entrant].samples_us) <= limit][:MAX_FINALISTS]


def race(
    entrants: Sequence[Key],
    sample: Callable[[Key], float],
    out_of_time: Callable[[], bool],
    seed: int,
    groups: Sequence[Container[Key]] = (),
) -> dict[Key, Measurement]:
    """Times the entrants in rounds. Screening samples are not used: they favour whoever was lucky.

    Each of `groups` needs a winner, so an entrant drops out only against its own. By default all are one.
    """
    samples: dict[Key, list[float]] = {entrant: [] for entrant in entrants}
    running = list(entrants)
    shuffle = random.Random(seed).shuffle
    for rounds in range(1, _MOST_ROUNDS + 1):
        # The order changes each round, so that no entrant always follows the same one.
        shuffle(running)
        for entrant in running:
            samples[entrant].append(sample(entrant))
        if rounds >= _FEWEST_ROUNDS and out_of_time():
            break
        if rounds >= USUAL_ROUNDS and (rounds - USUAL_ROUNDS) % 4 == 0:
            so_far = {entrant: summarise(samples[entrant]) for entrant in running}
            running = []
            for group in groups or [so_far]:
                own = {entrant: measured for entrant, measured in so_far.items() if entrant in group}
                leader = min(own.values(), key=lambda measurement: measurement.time_us)
                running += [entrant for entrant in own if own[entrant].ci_us[0] <= leader.ci_us[1]]
            if all(_is_precise(so_far[entrant]) for entrant in running):
                break
    return {entrant: summarise(taken) for entrant, taken in samples.items()}


def look_again(
    leader: Key, screened: Mapping[Key, float], sample: Callable[[Key], float], stop: Callable[[], bool]
) -> dict[Key, float]:
    """Times configs that screening eliminated, in case all their samples met a disturbance.

    `screened` has each one's time over the leader's, and so has the result: the lowest ratio of each config
    that was reached before `stop`. A config is timed until a reading agrees with its lowest so far. Each
    sample lies between two of the leader, so a device that is slow just then does not count against it.
    """
    lowest: dict[Key, float] = {}
    unsettled = list(screened)
    for _ in range(_MOST_LOOKS):
        looking, unsettled = unsettled, []
        before = None
        for config in looking:
            if stop():
                return lowest
            before = before or sample(leader)
            own, after = sample(config), sample(leader)
            was, now = lowest.get(config, screened[config]), own / min(before, after)
            before = after
            agree = abs(now - was) <= max(_AGREE, _AGREE_OF_GAP * (min(now, was) - 1))
            lowest[config] = was if agree else min(was, now)
            if not agree and lowest[config] > CLOSE:
                unsettled.append(config)
    return lowest


def _is_precise(measurement: Measurement) -> bool:
    low, high = measurement.ci_us
    return high - low <= _PRECISION * measurement.time_us
