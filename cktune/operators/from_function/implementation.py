"""Implementations whose configs are the keywords of a user's Python function."""

import sys
from collections.abc import Callable, Mapping, Sequence
from math import inf
from types import ModuleType
from typing import Any

import numpy as np

from cktune.core.errors import InputError, TrialError
from cktune.core.params import Config, Problem
from cktune.core.plan import Plan, PythonCall
from cktune.core.target import Target
from cktune.devices.device import LaunchError
from cktune.operators.from_function.keywords import ByKeyword, as_tuple
from cktune.operators.from_function.operator import FunctionOperator, ReferenceFor
from cktune.operators.from_function.space import Baseline, ListedSpace, Values
from cktune.operators.user_file import modules_used
from cktune.spec.arrays import is_torch, to_torch
from cktune.spec.operator import Operator, Reference
from cktune.spec.python import PythonImplementation
from cktune.spec.tensor import DTYPES, is_float

Tensors = Mapping[str, Any]


class _FromFunction(ListedSpace, PythonImplementation):
    def __init__(
        self,
        run: Callable[..., Any],
        space: Values,
        baseline: Baseline | None,
        valid: Callable[..., object] | None,
        sizes: Sequence[str],
    ) -> None:
        super().__init__(space, baseline, valid, sizes)
        self._run = ByKeyword("run", run)
        for name in () if self._run.takes_any else self.values.keys() - set(self._run.names):
            raise InputError(f"`space` has {name!r}, which `run` does not take. Add it as a keyword.")

    def modules(self) -> Sequence[ModuleType]:
        """Returns the modules that the user's file imports, or imports from, less Python's and ours."""
        roots = {module: module.__name__.partition(".")[0] for module in modules_used(self.file_globals)}
        return [
            m
            for m, root in roots.items()
            if root not in sys.stdlib_module_names and not root.startswith("cktune")
        ]


class OwnFunction(_FromFunction):
    """The implementation of an operator that is made from functions too."""

    provider = "python"

    def __init__(
        self,
        operator: FunctionOperator,
        run: Callable[..., Any],
        space: Values,
        baseline: Baseline | None,
        valid: Callable[..., object] | None,
    ) -> None:
        super().__init__(run, space, baseline, valid, operator.default_sizes)
        self._operator = operator

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        # Name no tensors: finding their names would run `inputs`, which is too slow for a lookup.
        return Plan((), call=PythonCall(self.call, {"problem": problem, "config": config}, None, "numpy"))

    def details(self, problem: Problem, target: Target) -> None:
        inputs = self._operator.shapes(problem).inputs
        self._run.require_among([*inputs.forms, *inputs.constants, *self.values, *problem])

    def reference_for(self, problem: Problem, returned: Mapping[str, str]) -> Reference | None:
        shapes = self._operator.shapes(problem)
        narrower = {
            n: d for n, d in returned.items() if _float_bytes(d) < _float_bytes(shapes.results[n].dtype) < inf
        }
        # A result may be narrower than the reference's, which may upcast, but not narrower than the inputs.
        floats = [size for form in shapes.inputs.forms.values() if (size := _float_bytes(form.dtype)) < inf]
        least = max(2, min(floats, default=2))
        for name, dtype in narrower.items():
            if _float_bytes(dtype) < least:
                wanted = shapes.results[name].dtype
                raise TrialError(
                    "launch_error", f"it returned {name} as {dtype}, and the reference as {wanted}"
                )
        return ReferenceFor(self._operator, tuple(narrower.items())) if narrower else None

    def call(self, tensors: Tensors, problem: Problem, config: Config) -> Tensors:
        shapes = self._operator.shapes(problem)
        signature = shapes.inputs
        as_made = (
            to_torch if signature.library == "torch" and not is_torch(tensors[next(iter(tensors))]) else None
        )
        arrays = {
            name: form.restored(as_made(tensors[name]) if as_made else tensors[name])
            for name, form in signature.forms.items()
        }
        results = as_tuple(self._run({**arrays, **signature.constants, **self.keywords(config)}, problem))
        # A tensor that was changed in place need not be returned as well.
        changed = (
            arrays[n] for n in self._operator.in_place if not any(arrays[n] is each for each in results)
        )
        expected = list(shapes.results)
        return _by_name(
            expected, [*results, *changed][: max(len(expected), len(results))] if expected else []
        )


class ProviderFunction(_FromFunction):
    """A user's implementation of a built-in operator."""

    def __init__(
        self,
        operator: Operator,
        run: Callable[..., Any],
        space: Values,
        baseline: Baseline | None,
        valid: Callable[..., object] | None,
    ) -> None:
        super().__init__(run, space, baseline, valid, ())
        self.operator = operator.name
        self._operator = operator

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        tensors = self._operator.tensors(problem, target)
        self._run.require_among([*tensors, *self.values, *problem])
        returned = [n for n, tensor in tensors.items() if tensor.role == "out" and n not in self._run.names]
        keywords = {"problem": problem, "config": config, "returned": returned}
        uses_torch = any(module.__name__.startswith(("torch", "triton")) for module in self.modules())
        taken = tuple(name for name in tensors if name not in returned)
        return Plan((), call=PythonCall(self.call, keywords, taken, "torch" if uses_torch else "numpy"))

    def call(self, tensors: Tensors, problem: Problem, config: Config, returned: Sequence[str]) -> Tensors:
        results = as_tuple(self._run({**tensors, **self.keywords(config)}, problem))
        return _by_name(returned, results if returned else ())


def _float_bytes(dtype: str) -> float:
    """Returns the bytes of a floating-point type, and infinity for any other."""
    return DTYPES[dtype].itemsize if dtype and is_float(DTYPES[dtype]) else inf


def _by_name(names: Sequence[str], results: Sequence[Any]) -> Tensors:
    if len(results) != len(names):
        raise LaunchError(f"it returned {len(results)} results, not {len(names)}: {', '.join(names)}")
    for result in results:
        if not (is_torch(result) or isinstance(result, np.ndarray | np.generic)):
            raise LaunchError(f"it returned {type(result).__name__}, not an array")
    return {
        name: result if result.ndim else result.reshape(1)
        for name, result in zip(names, results, strict=True)
    }
