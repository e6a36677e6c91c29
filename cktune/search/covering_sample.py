"""Picks a few configs that together use as many different parameter values as possible."""

import random
from collections.abc import Sequence

from cktune.core.params import Config

_POOL = 2000


def covering_sample(configs: Sequence[Config], count: int, seed: int) -> list[Config]:
    """Returns `count` configs: the first, then repeatedly the one with the most values not yet used."""
    if count >= len(configs):
        return list(configs)
    pool = random.Random(seed).sample(configs[1:], min(len(configs) - 1, max(count, _POOL)))
    sample = [configs[0]]
    unused = {item for config in pool for item in config.items()} - set(configs[0].items())
    while unused and len(sample) < count:
        sample.append(max(pool, key=lambda config: len(unused.intersection(config.items()))))
        pool.remove(sample[-1])
        unused.difference_update(sample[-1].items())
    return sample + pool[: count - len(sample)]
