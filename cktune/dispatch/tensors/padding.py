"""Pads tensors with zeros to the widths that an operator's tiles can take."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from cktune.core.errors import InputError
from cktune.core.params import Params, Problem
from cktune.core.target import Target
from cktune.dispatch.tensors.frameworks import framework_of
from cktune.dispatch.tensors.mismatches import trimmed
from cktune.spec.operator import Operator

Index = tuple[slice, ...]


@dataclass(frozen=True)
class Padding:
    """How one tensor grows. A first axis that does not grow may have any length."""

    name: str
    shape: tuple[int, ...]
    padded_shape: tuple[int, ...]
    sections: int

    def padded(self, tensor: Any) -> Any:
        """Returns a padded copy of `tensor`, which may have or lack last axes of 1."""
        framework, shape = framework_of(tensor), tuple(tensor.shape)
        assert framework
        free = int(self.shape[0] == self.padded_shape[0])
        if trimmed(shape[free:]) != trimmed(self.shape[free:]) or not shape:
            expected = (*shape[:free], *self.shape[free:])
            raise InputError(f"{self.name} must have the shape {expected}, not {shape}.")
        rest = shape[len(self.shape) :]
        padded = framework.zeros((*shape[:free], *self.padded_shape[free : len(shape)], *rest), tensor)
        for inside, outside in self._parts(shape):
            framework.copy(tensor[inside], padded[outside])
        return padded

    def copy_back(self, padded: Any, tensor: Any) -> None:
        """Copies all but the padding into `tensor`."""
        framework = framework_of(tensor)
        assert framework
        for inside, outside in self._parts(tuple(tensor.shape)):
            framework.copy(padded[outside], tensor[inside])

    def _parts(self, shape: tuple[int, ...]) -> Iterator[tuple[Index, Index]]:
        """Yields where each section lies in the tensor, and in its padded copy."""
        whole = tuple(map(slice, shape))
        if self.sections == 1:
            yield whole, whole
            return
        rows, padded_rows = self.shape[1] // self.sections, self.padded_shape[1] // self.sections
        for section in range(self.sections):
            inside, outside = (slice(section * step, section * step + rows) for step in (rows, padded_rows))
            yield (whole[0], inside, *whole[2:]), (whole[0], outside, *whole[2:])


def paddings(operator: Operator, problem: Problem, target: Target) -> dict[str, Padding]:
    """Returns the padding of each tensor of `problem` that needs some."""
    if (padded := operator.padded(problem)) == problem:
        return {}
    given, wanted = operator.tensors(problem, target), operator.tensors(padded, target)
    return {
        name: Padding(name, tensor.shape, wanted[name].shape, tensor.sections)
        for name, tensor in given.items()
        if tensor.shape != wanted[name].shape
    }


def padded_values(operator: Operator, values: Mapping[str, Any]) -> Problem:
    """Returns the padded problem for some of its values. A missing dimension counts as 1."""
    known = Params(dict.fromkeys(operator.dimensions, 1) | {"dtype": operator.dtypes[0], **values})
    known = known.replace(**{name: int(known[name]) for name in operator.dimensions})
    for option in operator.options:
        value = option.read(values[option.name]) if option.name in values else option.default_for(known)
        known = known.replace(**{option.name: value})
    return operator.padded(Problem(known))


@cache
def with_any_width(operator: Operator) -> Operator:
    """Returns the operator as a caller of `prepare` sees it: it takes any problem that it can pad."""
    if type(operator).padded is Operator.padded:
        return operator
    lenient = copy.copy(operator)
    vars(lenient)["unsupported"] = lambda problem: operator.unsupported(operator.padded(problem))
    return lenient
