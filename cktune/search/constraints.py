"""Applies a rule to every combination of some values, in far fewer calls than there are combinations.

A rule that answers after reading three parameters gives the same answer whatever the others are. So it is
called on a probe, a config that records which parameters are read, and one call decides a whole block.
"""

import itertools
import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from cktune.core.errors import InputError
from cktune.core.params import Config, Value

Values = Mapping[str, Sequence[Value]]
Rule = Callable[[Config], int]

# Up to this many combinations, the rule is simply called on each.
_MAX_WITHOUT_PROBE = 2000


class _NeedsWholeConfig(BaseException):
    """The probe raises this when a rule uses all of a config at once, as `str` or `replace` do.

    It is not an `Exception`, so neither the rule nor the wrapper around a user's code catches it.
    """


def evaluate_constraint(values: Values, rule: Rule) -> NDArray[np.int32]:
    """Returns the result of `rule` for each combination, in an array with an axis for each parameter."""
    shape = [len(listed) for listed in values.values()]
    if math.prod(shape) > _MAX_WITHOUT_PROBE:
        # InputError is a fault in a user's rule. The loop below raises it again, for the first real config
        # that fails, so that the message does not depend on the probe or on its order of visits.
        with suppress(_NeedsWholeConfig, InputError):
            return _by_blocks(values, rule).reshape(shape)
    configs = (Config(dict(zip(values, row, strict=True))) for row in itertools.product(*values.values()))
    return np.fromiter(map(rule, configs), np.int32).reshape(shape)


def _by_blocks(values: Values, rule: Rule) -> NDArray[np.int32]:
    """Returns the results as a flat array, calling `rule` once for each set of values that it reads."""
    sizes = {name: len(listed) for name, listed in values.items()}
    strides = {name: math.prod(list(sizes.values())[axis + 1 :]) for axis, name in enumerate(sizes)}
    # The index of the current value of each parameter read so far, in the order of reading.
    read: dict[str, int] = {}

    class Probe(Config):
        def __getattr__(self, name: str) -> Any:
            if name not in values:
                raise AttributeError(name)
            read[name] = 0
            return current.setdefault(name, values[name][0])

        def __getitem__(self, name: str) -> Any:
            return getattr(self, name) if name in values else current[name]

        # Every method of Config that needs all the values gets them from here, and so does `vars`.
        @property
        def __dict__(self) -> NoReturn:  # type: ignore[override]
            raise _NeedsWholeConfig

    probe = Probe.__new__(Probe)
    current = super(Probe, probe).__dict__
    current.update({name: listed[0] for name, listed in values.items() if len(listed) == 1})
    blocks: dict[tuple[str, ...], array[int]] = defaultdict(lambda: array("i"))
    offset = 0
    while True:
        answer = rule(probe)
        blocks[tuple(read)].extend((offset, answer))
        # Advance the parameter that was read last. After its last value, forget it and carry to the previous.
        while read:
            name, position = read.popitem()
            if position + 1 < sizes[name]:
                read[name], current[name] = position + 1, values[name][position + 1]
                offset += strides[name]
                break
            del current[name]
            offset -= position * strides[name]
        else:
            break

    result = np.empty(math.prod(sizes.values()), np.int32)
    for names, decided in blocks.items():
        within = np.zeros(1, np.intp)
        for name in sizes.keys() - set(names):
            within = np.add.outer(within, np.arange(sizes[name]) * strides[name]).ravel()
        offsets, answers = np.array(decided).reshape(-1, 2).T
        result[np.add.outer(offsets, within)] = answers[:, None]
    return result
