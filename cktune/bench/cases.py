"""The inputs of a problem, and the bounds on its outputs, as patterns in each tensor's own dtype."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cktune.core.errors import InputError
from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.spec.operator import Arrays, Operator, Reference
from cktune.spec.tensor import Array, Bounds, Tensor


@dataclass(frozen=True)
class Case:
    edge: str | None
    """The name of the edge case, or None for ordinary inputs."""
    inputs: Arrays
    """An array that an edge case leaves alone is the very object that the ordinary case has."""
    bounds: Mapping[str, Bounds]


def make_cases(operator: Operator, problem: Problem, target: Target, seed: int) -> list[Case]:
    """The ordinary case, then the edge cases."""
    tensors = operator.tensors(problem, target)
    rng = np.random.default_rng(seed)

    def cast(arrays: Arrays) -> dict[str, Array]:
        return {name: _cast(array, tensors[name]) for name, array in arrays.items()}

    def case(edge: str | None, inputs: Arrays) -> Case:
        bounds = operator.reference(problem, _visible(inputs, tensors), target)
        _require(operator, "reference", bounds, [name for name, t in tensors.items() if t.role != "in"])
        return Case(edge, inputs, _rounded(bounds, tensors))

    # NaN, infinities and overflow are the point of edge cases.
    with np.errstate(all="ignore"):
        made = operator.inputs(problem, rng)
        _require(operator, "inputs", made, [name for name, t in tensors.items() if t.role != "out"])
        ordinary = cast(made)
        edges = operator.edge_inputs(problem, _visible(ordinary, tensors), rng)
        return [case(None, ordinary), *(case(name, ordinary | cast(edge)) for name, edge in edges.items())]


def judged_by(
    reference: Reference, cases: list[Case], operator: Operator, problem: Problem, target: Target
) -> list[Case]:
    """The same inputs, under another reference's bounds."""
    tensors = operator.tensors(problem, target)
    with np.errstate(all="ignore"):
        bounds = (reference(problem, _visible(case.inputs, tensors), target) for case in cases)
        return [Case(c.edge, c.inputs, _rounded(b, tensors)) for c, b in zip(cases, bounds, strict=True)]


def poison(bounds: Bounds) -> Array:
    """For each element a value outside its bounds, so that one that is never written is always wrong."""
    dtype = bounds.low.dtype
    if dtype.kind == "i":
        limits = np.iinfo(dtype)
        may_be_least: Array = bounds.low == limits.min
        return np.where(may_be_least, limits.max, limits.min).astype(dtype)
    with np.errstate(invalid="ignore"):
        must_be_nan: Array = np.isnan(bounds.low)
    return np.where(must_be_nan, np.ones((), dtype), np.full((), np.nan, dtype))


def _visible(arrays: Arrays, tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    return {n: a[: tensors[n].shape[0]] if a.size > tensors[n].size else a for n, a in arrays.items()}


def _rounded(bounds: Mapping[str, Bounds], tensors: Mapping[str, Tensor]) -> dict[str, Bounds]:
    return {n: Bounds(_cast(b.low, tensors[n]), _cast(b.high, tensors[n])) for n, b in bounds.items()}


def _cast(array: Array, tensor: Tensor) -> Array:
    return np.ascontiguousarray(array, tensor.numpy)


def _require(operator: Operator, method: str, given: Mapping[str, object], names: list[str]) -> None:
    if sorted(given) != sorted(names):
        raise InputError(f"{operator.name}.{method}() must return {names}, and returned {list(given)}.")
