"""Finds which tensor axes and strides give an operator's dimensions and options.

It doubles one value at a time and compares the results of `tensors()`, so that an operator need not declare
the mapping as well.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

from cktune.core.params import Params, Problem, Value
from cktune.core.reads import Watched, names_read
from cktune.core.target import Target
from cktune.spec.operator import Operator
from cktune.spec.setting import Setting
from cktune.spec.tensor import Tensor

# Divisible by whatever an operator might divide a size by.
_PROBE = 2**10 * 3**2 * 5 * 7


@dataclass(frozen=True)
class AxisSource:
    """A tensor axis whose extent, or stride, is always `ratio` times the dimension or option `name`."""

    name: str
    tensor: str
    axis: int
    is_stride: bool
    ratio: Fraction


def values_of(option: Setting) -> tuple[Value, ...]:
    """Returns every value that an option can take, the default first, or () if it is any number."""
    values = option.choices or ((False, True) if isinstance(option.default, bool) else ())
    return tuple(sorted(values, key=lambda value: value != option.default))


def sample_tensors(operator: Operator, switches: Mapping[str, Value], target: Target) -> Mapping[str, Tensor]:
    """Returns the operator's tensors at a large sample size, including the optional ones."""
    return _probe(operator, _sample_problem(operator, switches), target)[0]


@cache
def find_variants(operator: Operator, target: Target) -> Mapping[Params, Mapping[str, Tensor]]:
    """Returns the sample tensors for each dtype and each combination of the options that change them.

    A variant leaves out an option that changes nothing in it, as `group_size` does for unquantised weights.
    """

    choices = {option.name: values_of(option) for option in operator.options}

    def expand(switches: dict[str, Value]) -> Iterator[tuple[Params, Mapping[str, Tensor]]]:
        tensors, read = _probe(operator, _sample_problem(operator, switches), target)
        # An option that was not read cannot matter. Trying those too would take most of the time.
        for name in (name for name in choices if name in read and name not in switches):
            branches = [{**switches, name: value} for value in choices[name]]
            if any(sample_tensors(operator, each, target) != tensors for each in branches[1:]):
                for each in branches:
                    yield from expand(each)
                return
        yield Params(switches), tensors

    return dict(variant for dtype in operator.dtypes for variant in expand({"dtype": dtype}))


@cache
def shape_options(operator: Operator, target: Target) -> list[Setting]:
    """Returns the boolean and enumerated options that change a tensor's shape or dtype in some variant."""
    variants = find_variants(operator, target)
    return [option for option in operator.options if any(option.name in switches for switches in variants)]


@cache
def find_axis_sources(operator: Operator, switches: Params, target: Target) -> list[AxisSource]:
    """Returns the axes and strides that each depend on a single dimension or option.

    `switches` is a variant of `find_variants`.
    """
    problem = _sample_problem(operator, switches)
    tensors = operator.tensors(problem, target)
    before = _extents(tensors)
    doubled = {
        name: _extents(operator.tensors(problem.replace(**{name: 2 * problem[name]}), target))
        for name in _numeric_names(operator)
    }
    sources = []
    for axis_key, extent in before.items():
        changed_by = [name for name, after in doubled.items() if after.get(axis_key) != extent]
        if len(changed_by) == 1 and doubled[name := changed_by[0]].get(axis_key) == 2 * extent:
            sources.append(AxisSource(name, *axis_key, Fraction(extent, problem[name])))
    # A size is read from its first source. Weights go before scales, so a mismatch is blamed on the scales.
    return sorted(sources, key=lambda s: (s.is_stride, bool(tensors[s.tensor].part_of), s.ratio != 1))


def _numeric_names(operator: Operator) -> list[str]:
    return [*operator.dimensions, *(option.name for option in operator.options if option.is_whole_number)]


@cache
def _probe(
    operator: Operator, problem: Problem, target: Target
) -> tuple[Mapping[str, Tensor], tuple[str, ...]]:
    """Returns the problem's tensors, and the names of the values that the operator read to make them."""
    watched = Watched(vars(problem))
    return operator.tensors(watched, target), names_read(watched)


def _sample_problem(operator: Operator, switches: Mapping[str, Value]) -> Problem:
    return _default_sample(operator).replace(**switches)


@cache
def _default_sample(operator: Operator) -> Problem:
    defaults = {
        option.name: option.default_for(Params())
        for option in operator.options
        if not callable(option.default)
    }
    numbers = dict.fromkeys(_numeric_names(operator), _PROBE)
    return Problem({**defaults, **numbers, "dtype": operator.dtypes[0]})


def _extents(tensors: Mapping[str, Tensor]) -> dict[tuple[str, int, bool], int]:
    """Returns each extent and declared stride, by its tensor, its axis, and whether it is a stride."""
    extents: dict[tuple[str, int, bool], int] = {}
    for name, tensor in tensors.items():
        axes, strides = enumerate(tensor.shape), enumerate((tensor.stride, tensor.inner_stride))
        extents |= {(name, axis, False): extent for axis, extent in axes if axis or not tensor.any_length}
        extents |= {(name, axis, True): stride for axis, stride in strides if stride}
    return extents
