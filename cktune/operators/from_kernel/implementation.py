"""The implementation whose configs are the macros of a user's HIP kernel."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from cktune.core.errors import InputError
from cktune.core.params import Config, Problem
from cktune.core.plain_kernel import Extent, Parameter, plain_launch
from cktune.core.plan import Argument, Plan
from cktune.core.target import MAX_THREADS, Target
from cktune.operators.from_function.keywords import ByKeyword, as_tuple
from cktune.operators.from_function.operator import FunctionOperator, Shapes
from cktune.operators.from_function.space import Baseline, ListedSpace, Values
from cktune.spec.tensor import DTYPES

Size = int | str | Sequence[int | str] | Callable[..., Any]
"""A number, the name of one, up to three of those, or a function that returns the numbers."""
Given = str | int | float | Callable[..., Any] | None


@dataclass(frozen=True)
class KernelCall:
    """How a user's kernel is launched, as they gave it."""

    source: Path
    function: str | Callable[..., str]
    threads: Size
    grid: Size
    shared_bytes: Size
    arguments: Sequence[Given] | None
    outputs: Sequence[str] | None


class _Scope:
    """The values that a user's names and functions may use. Parameters are read only when asked for."""

    def __init__(self, problem: Problem, config: Config, parameters: Sequence[str], target: Target) -> None:
        self._config, self._parameters = config, parameters
        self._whole = {"problem": problem, "config": config, "target": target}
        self.values: dict[str, object] = dict(problem)

    @property
    def names(self) -> list[str]:
        return [*self.values, *self._parameters]

    def __getitem__(self, name: str) -> object:
        return self._config[name] if name in self._parameters else self.values[name]

    def call(self, role: str, function: Callable[..., Any]) -> Any:
        bound = ByKeyword(role, function)
        bound.require_among([*self.names, *self._whole])
        return bound({n: self[n] for n in self.names if bound.takes_any or n in bound.names}, self._whole)

    def numbers(self, role: str, given: Size, most: int) -> list[int]:
        """Returns from one to `most` whole numbers."""
        parts = as_tuple(self.call(role, given) if callable(given) else given)
        numbers = [self[part] if isinstance(part, str) and part in self.names else part for part in parts]
        whole = [int(n) for n in numbers if isinstance(n, int | np.integer) and n >= 0]
        if not 1 <= len(whole) == len(numbers) <= most:
            raise InputError(
                f"`{role}` must give {'one to three whole numbers' if most > 1 else 'a whole number'}, "
                f"not {', '.join(map(repr, numbers)) or None}. It may use: {', '.join(self.names)}."
            )
        return whole

    def extent(self, role: str, given: Size) -> Extent:
        x, y, z = (*self.numbers(role, given, 3), 1, 1)[:3]
        return x, y, z


class OwnKernel(ListedSpace):
    """One launch of the kernel, compiled with each parameter as a macro."""

    def __init__(
        self,
        operator: FunctionOperator,
        call: KernelCall,
        space: Values,
        baseline: Baseline | None,
        valid: Callable[..., object] | None,
    ) -> None:
        super().__init__(space, baseline, valid, operator.default_sizes)
        self._operator, self._call = operator, call
        for name in self.values:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise InputError(f"`space` has {name!r}, which cannot be a macro's name.")

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        if reason := super().invalid(problem, config, target):
            return reason
        scope = _Scope(problem, config, list(self.values), target)
        if not 0 < prod(scope.extent("threads", self._call.threads)) <= MAX_THREADS:
            return f"a block must have 1 to {MAX_THREADS} threads"
        if scope.numbers("shared_bytes", self._call.shared_bytes, 1)[0] > target.lds_bytes:
            return "`shared_bytes` is more than a block may have"
        return None

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        reason = self.invalid(problem, self.baseline(problem, target), target)
        return reason and f"no valid baseline: {reason}"

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        call, scope = self._call, _Scope(problem, config, list(self.values), target)
        function = scope.call("function", call.function) if callable(call.function) else call.function
        if not (isinstance(function, str) and re.fullmatch(r"(::)?[A-Za-z_][\w:]*( *<.*>)?", function)):
            raise InputError(f'`function` must name the kernel, as "add" or "add<float>", not {function!r}.')
        block, grid = scope.extent("threads", call.threads), scope.extent("grid", call.grid)
        (shared_bytes,) = scope.numbers("shared_bytes", call.shared_bytes, 1)
        arguments = self._arguments(self._operator.shapes(problem), scope)
        launch = plain_launch(
            call.source, function, self.keywords(config), block, grid, arguments, shared_bytes
        )
        return Plan((launch,))

    def _arguments(self, shapes: Shapes, scope: _Scope) -> list[tuple[Parameter, Argument]]:
        scope.values |= shapes.inputs.constants
        forms = {**shapes.inputs.forms, **shapes.results}
        given = self._call.arguments
        if given is None:
            given = [
                *shapes.inputs.forms,
                *(self._call.outputs or shapes.results),
                *self._operator.dimensions,
            ]
        tensors = {name: name for name in shapes.inputs.forms}
        tensors |= self._outputs(given, [*tensors, *scope.names], list(shapes.results))
        arguments: list[tuple[Parameter, Argument]] = []
        for place, each in enumerate(given, 1):
            if isinstance(each, str) and each in tensors:
                dtype = forms[tensors[each]].dtype
                arguments.append(
                    (Parameter("tensor", each, dtype, 8 * DTYPES[dtype].itemsize), tensors[each])
                )
            elif isinstance(each, str):
                arguments.append(_number(each, scope[each]))
            else:
                label = f"argument {place}"
                arguments.append(_number(label, scope.call(label, each) if callable(each) else each))
        return arguments

    def _outputs(
        self, given: Sequence[Given], known: Sequence[str], results: Sequence[str]
    ) -> Mapping[str, str]:
        """Returns the result of the reference that each of the other names in `given` stands for."""
        others = list(dict.fromkeys(each for each in given if isinstance(each, str) and each not in known))
        outputs = others if self._call.outputs is None else self._call.outputs
        if len(others) != len(results):
            raise InputError(
                f"`arguments` must name each result of the reference, which returns {len(results)}. It has "
                f"{', '.join(map(repr, others)) or 'no names'} besides: {', '.join(known)}."
            )
        if sorted(outputs) != sorted(others):
            raise InputError(f"`outputs` must give the reference's order for: {', '.join(others)}.")
        return dict(zip(outputs, results, strict=True))


def _number(label: str, given: object) -> tuple[Parameter, Argument]:
    value = given.item() if isinstance(given, np.generic) else given
    if value is None:
        return Parameter("null", label), 0
    if isinstance(value, float):
        return Parameter("real", label), value
    if isinstance(value, int) and value.bit_length() < 64:
        size = value.bit_length() if value >= 0 else (~value).bit_length()
        bits = 31 if size <= 31 else 32 if size == 32 and value > 0 else 63
        return Parameter("whole", label, bits=bits), int(value)
    raise InputError(f"A kernel takes tensors, numbers of up to 64 bits and None. {label} is {value!r}.")
