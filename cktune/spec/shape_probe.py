"""Finds out which axes and strides of an operator's tensors show which of its dimensions and options.

It varies one value at a time and watches `tensors()`, so that an operator need not say it all twice.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

from cktune.core.params import Params, Problem, Value
from cktune.core.target import Target
from cktune.spec.operator import Operator
from cktune.spec.setting import Setting
from cktune.spec.tensor import Tensor

STRIDE = -1
"""In place of an axis: the stride of the first one."""

# Divisible by whatever an operator might divide a size by.
_PROBE = 2**10 * 3**2 * 5 * 7


@dataclass(frozen=True)
class AxisSource:
    """An axis that is `ratio` times the value called `name`, whatever the others are."""

    name: str
    tensor: str
    axis: int
    ratio: Fraction


def values_of(option: Setting) -> tuple[Value, ...]:
    """All that an option can be, the default first; nothing if it is a free number."""
    values = option.choices or ((False, True) if isinstance(option.default, bool) else ())
    return tuple(sorted(values, key=lambda value: value != option.default))


def sample_tensors(operator: Operator, switches: Params, target: Target) -> Mapping[str, Tensor]:
    """The tensors at some large size, with all that are optional."""
    return operator.tensors(_sample(operator, switches), target)


@cache
def shape_options(operator: Operator, target: Target) -> list[Setting]:
    """The options with few values that change a tensor's shape or dtype."""
    usual = sample_tensors(operator, Params(), target)
    return [
        option
        for option in operator.options
        if any(sample_tensors(operator, Params({option.name: v}), target) != usual for v in values_of(option))
    ]


@cache
def find_axis_sources(operator: Operator, switches: Params, target: Target) -> list[AxisSource]:
    """`switches` has the dtype and the telling switches."""
    problem = _sample(operator, switches)
    before = _extents(operator.tensors(problem, target))
    doubled = {
        name: _extents(operator.tensors(problem.replace(**{name: 2 * problem[name]}), target))
        for name in _numbers(operator)
    }
    sources = []
    for place, extent in before.items():
        causes = [name for name, after in doubled.items() if after.get(place) != extent]
        if len(causes) == 1 and doubled[name := causes[0]].get(place) == 2 * extent:
            sources.append(AxisSource(name, *place, Fraction(extent, problem[name])))
    return sorted(sources, key=lambda source: (source.axis == STRIDE, source.ratio != 1))


def _numbers(operator: Operator) -> list[str]:
    return [*operator.dimensions, *(option.name for option in operator.options if not values_of(option))]


def _sample(operator: Operator, switches: Params) -> Problem:
    defaults = {option.name: values[0] for option in operator.options if (values := values_of(option))}
    numbers = dict.fromkeys(_numbers(operator), _PROBE)
    return Problem({**numbers, "dtype": operator.dtypes[0], **defaults, **switches})


def _extents(tensors: Mapping[str, Tensor]) -> dict[tuple[str, int], int]:
    extents: dict[tuple[str, int], int] = {}
    for name, tensor in tensors.items():
        axes = enumerate(tensor.shape)
        extents |= {(name, axis): extent for axis, extent in axes if axis or not tensor.any_length}
        extents |= {(name, STRIDE): tensor.stride} if tensor.stride else {}
    return extents
