"""Applies a rule to every combination of some values, in far fewer calls than there are combinations.

A rule that has read three parameters and answered would answer the same whatever the others are. So it is
shown a config that takes on each value only when it is read, and one call settles a whole block.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from cktune.core.params import Config, Value

Values = Mapping[str, Sequence[Value]]
Rule = Callable[[Config], int]

_FEW = 2000


def evaluate_constraint(values: Values, rule: Rule) -> NDArray[np.int32]:
    """`rule` of each combination, in an array with an axis for each parameter."""
    shape = [len(listed) for listed in values.values()]
    if math.prod(shape) > _FEW:
        # A rule that takes the config as a whole gets whole configs; so does one that fails, to say why.
        with suppress(Exception):
            return _by_blocks(values, rule).reshape(shape)
    configs = (Config(dict(zip(values, row, strict=True))) for row in itertools.product(*values.values()))
    return np.fromiter(map(rule, configs), np.int32).reshape(shape)


def _by_blocks(values: Values, rule: Rule) -> NDArray[np.int32]:
    sizes = {name: len(listed) for name, listed in values.items()}
    strides = {name: math.prod(list(sizes.values())[axis + 1 :]) for axis, name in enumerate(sizes)}
    # The position of each value that has been read, in the order of reading: an odometer.
    read: dict[str, int] = {}

    class Probe(Config):
        def __getattr__(self, name: str) -> Any:
            if name not in values:
                raise AttributeError(name)
            read[name] = 0
            return held.setdefault(name, values[name][0])

        def __getitem__(self, name: str) -> Any:
            return getattr(self, name) if name in values else held[name]

        def _whole(self, *_: object, **__: object) -> NoReturn:
            raise NotImplementedError

        __iter__ = __len__ = __eq__ = __hash__ = __str__ = __repr__ = __reduce__ = replace = _whole

    probe = Probe({name: listed[0] for name, listed in values.items() if len(listed) == 1})
    held = vars(probe)
    blocks: dict[tuple[str, ...], list[int]] = defaultdict(list)
    offset = 0
    while True:
        verdict = rule(probe)
        blocks[tuple(read)] += offset, verdict
        while read:
            name, position = read.popitem()
            if position + 1 < sizes[name]:
                read[name], held[name] = position + 1, values[name][position + 1]
                offset += strides[name]
                break
            del held[name]
            offset -= position * strides[name]
        else:
            break

    result = np.empty(math.prod(sizes.values()), np.int32)
    for names, settled in blocks.items():
        within = np.zeros(1, np.intp)
        for name in sizes.keys() - set(names):
            within = np.add.outer(within, np.arange(sizes[name]) * strides[name]).ravel()
        offsets, answers = np.array(settled).reshape(-1, 2).T
        result[np.add.outer(offsets, within)] = answers[:, None]
    return result
