"""Pads tensors with zeros to the widths that an operator's tiles can take."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from cktune.core.errors import InputError
from cktune.core.params import Params, Problem
from cktune.core.target import Target
from cktune.devices.frameworks import framework_of
from cktune.spec.operator import Operator
from cktune.spec.tensor import Tensor

Index = tuple[slice, ...]


@dataclass(frozen=True)
class Padding:
    """How one tensor grows. Its first axis never does."""

    name: str
    shape: tuple[int, ...]
    padded_shape: tuple[int, ...]
    sections: int
    """The matrices that are stacked along the second axis, each of which is padded at its own end."""

    def padded(self, tensor: Any) -> Any:
        """Returns a padded copy of `tensor`, which may leave out a last axis of 1."""
        framework, shape = framework_of(tensor), tuple(tensor.shape)
        assert framework
        if self.shape[1:] not in (shape[1:], (*shape[1:], 1)) or len(shape) < 2:
            raise InputError(f"{self.name} must have rows of the shape {self.shape[1:]}, not {shape[1:]}.")
        padded = framework.zeros((shape[0], *self.padded_shape[1 : len(shape)]), tensor)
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
        rows, padded_rows = self.shape[1] // self.sections, self.padded_shape[1] // self.sections
        rest = tuple(map(slice, shape[2:]))
        for section in range(self.sections):
            inside, outside = (slice(section * step, section * step + rows) for step in (rows, padded_rows))
            yield (slice(None), inside, *rest), (slice(None), outside, *rest)


def paddings(operator: Operator, problem: Problem, target: Target) -> dict[str, Padding]:
    """Returns the padding of each tensor of `problem` that needs some."""
    if (padded := operator.padded(problem)) == problem:
        return {}
    given, wanted = _unpadded_tensors(operator, problem, target), operator.tensors(padded, target)
    return {
        name: Padding(name, tensor.shape, wanted[name].shape, _sections(problem, name, tensor))
        for name, tensor in given.items()
        if tensor.shape != wanted[name].shape
    }


def padded_values(operator: Operator, values: Mapping[str, Any]) -> Problem:
    """Returns some dimensions and options of a problem as they are once it is padded."""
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
    vars(lenient).update(
        unsupported=lambda problem: operator.unsupported(operator.padded(problem)),
        tensors=lambda problem, target: _unpadded_tensors(operator, problem, target),
    )
    return lenient


def _unpadded_tensors(operator: Operator, problem: Problem, target: Target) -> dict[str, Tensor]:
    """Returns the tensors at any width. Each section has blocks of scales of its own, as in a checkpoint."""
    tensors = dict(operator.tensors(problem, target))
    for name, tensor in tensors.items():
        if (sections := _sections(problem, name, tensor)) > 1:
            rows = sections * operator.tensors(problem.replace(gating="gate_only"), target)[name].shape[1]
            tensors[name] = replace(tensor, shape=(tensor.shape[0], rows, *tensor.shape[2:]))
    return tensors


def _sections(problem: Problem, name: str, tensor: Tensor) -> int:
    """Returns 2 for a tensor that has the gate's rows and then the up half's, and otherwise 1."""
    stacked = problem.get("gating") == "gate_up" and (tensor.part_of or name) == "w1"
    return 2 if stacked and len(tensor.shape) > 1 else 1
