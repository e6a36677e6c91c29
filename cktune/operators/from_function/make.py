"""`cktune.custom.function` and `cktune.custom.implement`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cktune.operators.from_function.implementation import OwnFunction, ProviderFunction
from cktune.operators.from_function.operator import FunctionOperator
from cktune.operators.from_function.space import Baseline, Values
from cktune.operators.registry import find_operator, implementation_of
from cktune.spec.operator import Implementation, Operator


def function(
    name: str,
    run: Callable[..., Any],
    *,
    inputs: Callable[..., Mapping[str, Any]],
    reference: Callable[..., Any],
    space: Values,
    baseline: Baseline | None = None,
    valid: Callable[..., object] | None = None,
    tolerance: float | Mapping[str, float] | tuple[float, float] | None = None,
    work: Callable[..., object] | None = None,
    in_place: str | Sequence[str] = (),
) -> Operator:
    """Returns an operator whose configs are keywords of `run`. See docs/own-kernels.md."""
    operator = FunctionOperator(name, inputs, reference, tolerance, work, in_place)
    operator.implementations = (OwnFunction(operator, run, space, baseline, valid),)
    return operator


def implement(
    operator: str,
    run: Callable[..., Any],
    *,
    space: Values | None = None,
    baseline: Baseline | None = None,
    valid: Callable[..., object] | None = None,
    rounds_like: str = "native",
) -> Implementation:
    """Returns an implementation of a built-in operator, held to the bounds of the provider `rounds_like`."""
    found = find_operator(operator)
    implementation = ProviderFunction(found, run, space or {}, baseline, valid)
    implementation.coarser_reference = implementation_of(found, rounds_like).coarser_reference
    return implementation
