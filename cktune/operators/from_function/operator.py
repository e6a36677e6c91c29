"""The operator that a user's `inputs` and `reference` functions define."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator

from cktune.core.errors import InputError, unknown
from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.from_function.bounds import bounds_of, discrete_bounds, read_tolerance
from cktune.operators.from_function.inputs import Form, Inputs, Signature
from cktune.operators.from_function.keywords import ByKeyword, as_tuple
from cktune.spec.arrays import dtype_name, is_torch, pack, packed_name, to_numpy, to_torch, unpack
from cktune.spec.operator import Arrays, Operator, Work
from cktune.spec.tensor import DTYPES, PACKED, Array, Bounds, Tensor, is_float

# If a whole-number or fp8 result changes when the inputs move by this share, both values pass. The fine share
# is far above fp32's errors. The coarse one is for a reference that often differs in float64, as in bf16.
_FINE_NUDGE, _COARSE_NUDGE = 2**-13, 2**-5
_SELDOM = 1e-3


@dataclass(frozen=True)
class Shapes:
    """The inputs and results of one problem, apart from their values."""

    inputs: Signature
    results: Mapping[str, Form]
    """What the reference returns, in order."""


class FunctionOperator(Operator):
    """An operator that is made from functions."""

    def __init__(
        self,
        name: str,
        inputs: Callable[..., Mapping[str, Any]],
        reference: Callable[..., Any],
        tolerance: object,
        work: Callable[..., object] | None,
        in_place: str | Sequence[str],
    ) -> None:
        self.name = name
        self._inputs = Inputs(inputs)
        self.dimensions, self.dtypes, self.options = (
            self._inputs.dimensions,
            self._inputs.dtypes,
            self._inputs.options,
        )
        self.default_sizes = self._inputs.default_sizes
        self.in_place = (in_place,) if isinstance(in_place, str) else tuple(in_place)
        self._reference = ByKeyword("reference", reference)
        self._tolerance = read_tolerance(tolerance)
        self._work = None if work is None else ByKeyword("work", work)
        self.shapes = cache(self._find_shapes)
        """Returns a problem's `Shapes`. The first call runs both functions, as only that shows them."""

    def tensors(self, problem: Problem, target: Target) -> Mapping[str, Tensor]:
        return self._tensors(self.shapes(problem))

    def work(self, problem: Problem) -> Work:
        if self._work is None:
            tensors = self._tensors(self.shapes(problem)).values()
            return Work(sum(tensor.span_bytes * (2 if tensor.role == "inout" else 1) for tensor in tensors))
        given = self._work(problem, {"problem": problem})
        with suppress(TypeError, ValueError):
            work = (
                given
                if isinstance(given, Work)
                else Work(**given)
                if isinstance(given, Mapping)
                else Work(*as_tuple(given))
            )
            return replace(work, bytes=int(work.bytes), flops=int(work.flops))
        raise InputError(f"`work` must return Work(bytes, flops), that pair, or the bytes, not {given!r}.")

    def inputs(self, problem: Problem, rng: Generator) -> Arrays:
        signature, arrays = self._inputs.draw(problem, rng)
        if signature != self.shapes(problem).inputs:
            raise InputError(
                "`inputs` must give the same shapes, dtypes and plain numbers each time. Only the values in "
                "arrays may be random."
            )
        return {name: signature.forms[name].stored(array) for name, array in arrays.items()}

    def reference(self, problem: Problem, inputs: Arrays, target: Target) -> Mapping[str, Bounds]:
        return self.bounds(problem, inputs, {})

    def bounds(self, problem: Problem, inputs: Arrays, returned: Mapping[str, str]) -> dict[str, Bounds]:
        """Returns the bounds for a kernel that gives the results named in `returned` in those dtypes."""
        shapes = self.shapes(problem)
        own = self._evaluate(problem, shapes.inputs, inputs)

        def in_float64(move: Callable[[Array], Array] = lambda values: values) -> dict[str, Array]:
            wide = {n: move(a.astype(np.float64)) if _is_inexact(a) else a for n, a in inputs.items()}
            # A reference that names a dtype, or reads bits, may not run in float64. Then use its own result.
            with suppress(RuntimeError, TypeError, ValueError):
                found = self._evaluate(problem, shapes.inputs, wide)
                if all(found[name].shape == values.shape for name, values in own.items()):
                    return found
            return own

        precise = in_float64()
        discrete = [name for name, v in own.items() if v.itemsize == 1 or not is_float(v.dtype)]
        evaluations = [own, precise]
        if discrete and self._tolerance is None:
            coarse = any(np.mean(own[name] != precise[name]) > _SELDOM for name in discrete)
            evaluations += map(in_float64, _nudges(_COARSE_NUDGE if coarse else _FINE_NUDGE))
        bounds = {}
        for name, values in own.items():
            if name in self.in_place and _stored_bytes(values) == inputs[name].tobytes():
                # The reference did not change it, so accept any value. A packed dtype needs two bounds.
                bounds[name] = Bounds(np.ones(2), np.zeros(2))
            elif name in discrete:
                bounds[name] = discrete_bounds(
                    [e[name].astype(values.dtype) for e in evaluations], self._tolerance
                )
            else:
                dtype = DTYPES[returned[name]] if name in returned else values.dtype
                bounds[name] = bounds_of(name, values, precise[name], dtype, self._tolerance)
        return bounds

    def _tensors(self, shapes: Shapes) -> dict[str, Tensor]:
        inputs = shapes.inputs.forms.items()
        return {
            **{
                n: Tensor(f.stored_shape, f.dtype, "inout" if n in self.in_place else "in") for n, f in inputs
            },
            **{name: Tensor(form.stored_shape, form.dtype, "out") for name, form in shapes.results.items()},
        }

    def _find_shapes(self, problem: Problem) -> Shapes:
        signature, arrays = self._inputs.draw(problem, np.random.default_rng(0))
        for name in self.in_place:
            if name not in arrays:
                raise unknown("`in_place` tensor", name, arrays)
        self._reference.require_among([*arrays, *signature.constants, *problem])
        stored = {name: signature.forms[name].stored(array) for name, array in arrays.items()}
        with np.errstate(all="ignore"):
            made = self._evaluate(problem, signature, stored)
        results = {name: _result_form(name, values) for name, values in made.items() if name not in arrays}
        if not results and all(_stored_bytes(made[name]) == stored[name].tobytes() for name in made):
            raise InputError(
                "`reference` returned nothing, and changed no `in_place` tensor. Return its result."
            )
        return Shapes(signature, results)

    def _evaluate(self, problem: Problem, signature: Signature, stored: Arrays) -> dict[str, Array]:
        """Runs the reference on copies. Returns its results, and the `in_place` tensors as it left them.

        Packed ones come unpacked, so that each value gets bounds of its own.
        """
        copies = {name: array.copy() for name, array in stored.items()}
        arrays = {
            name: signature.forms[name].restored(to_torch(copy) if signature.library == "torch" else copy)
            for name, copy in copies.items()
        }
        results = as_tuple(self._reference({**arrays, **signature.constants}, problem))
        for result in results:
            if not (is_torch(result) or isinstance(result, np.ndarray | np.generic | int | float)):
                raise InputError(
                    f"`reference` must return an array or a tuple of them, not {type(result).__name__}."
                )
        names = ["the result"] if len(results) == 1 else [f"result {n}" for n in range(len(results))]
        return {
            **{name: _values_of(result) for name, result in zip(names, results, strict=True)},
            **{name: _unpacked(copies[name], signature.forms[name].dtype) for name in self.in_place},
        }


def _values_of(result: Any) -> Array:
    return _unpacked(np.atleast_1d(to_numpy(result)), dtype_name(result) if is_torch(result) else None)


def _unpacked(array: Array, dtype: str | None) -> Array:
    return unpack(array, dtype) if dtype in PACKED else array


def _stored_bytes(values: Array) -> bytes:
    return (pack(values) if packed_name(values) else values).tobytes()


def _result_form(name: str, values: Array) -> Form:
    if packed := packed_name(values):
        return replace(Form.of(name, np.ascontiguousarray(pack(values))), dtype=packed)
    return Form.of(name, np.ascontiguousarray(values))


def _is_inexact(array: Array) -> bool:
    """Returns whether an input is a float to widen and nudge. An e8m0 scale is exact, and read as bits."""
    return is_float(array.dtype) and array.dtype != DTYPES["e8m0"]


def _nudges(share: float) -> Iterator[Callable[[Array], Array]]:
    """Yields functions that move each value by up to `share` of itself, at random, in opposite pairs."""

    def nudge(seed: int, sign: int) -> Callable[[Array], Array]:
        rng = np.random.default_rng(seed)
        return lambda values: values * (1 + sign * rng.uniform(-share, share, values.shape))

    return (nudge(seed, sign) for seed in range(3) for sign in (1, -1))


@dataclass(frozen=True)
class ReferenceFor:
    """The `Reference` for a function that returns some results in narrower types than its reference does."""

    operator: FunctionOperator
    returned: tuple[tuple[str, str], ...]

    def __call__(self, problem: Problem, inputs: Arrays, target: Target) -> Mapping[str, Bounds]:
        return self.operator.bounds(problem, inputs, dict(self.returned))
