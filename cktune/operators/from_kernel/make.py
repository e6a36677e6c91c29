"""Defines `cktune.custom.kernel`."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cktune.core.errors import InputError
from cktune.operators.from_function.space import Baseline, Values
from cktune.operators.from_kernel.implementation import Given, KernelCall, OwnKernel, Size
from cktune.operators.from_kernel.operator import KernelOperator
from cktune.spec.operator import Operator


def kernel(
    name: str,
    file: str | Path,
    function: str | Callable[..., str],
    *,
    inputs: Callable[..., Mapping[str, Any]],
    reference: Callable[..., Any],
    space: Values,
    threads: Size,
    grid: Size,
    arguments: Sequence[Given] | None = None,
    outputs: str | Sequence[str] | None = None,
    shared_bytes: Size = 0,
    baseline: Baseline | None = None,
    valid: Callable[..., object] | None = None,
    tolerance: float | Mapping[str, float] | tuple[float, float] | None = None,
    work: Callable[..., object] | None = None,
    in_place: str | Sequence[str] = (),
) -> Operator:
    """Returns an operator whose configs are macros of a `__global__` function. See docs/hip-kernels.md.

    `file` is relative to the Python file that calls this.
    """
    if not isinstance(arguments, list | tuple | None):
        raise InputError(f'`arguments` must be a list, such as ["x", "y", "n"], not {arguments!r}.')
    caller = Path(sys._getframe(1).f_globals.get("__file__", "interactive"))
    source = (caller.parent / Path(file).expanduser()).absolute()
    results = (outputs,) if isinstance(outputs, str) else outputs
    call = KernelCall(source, function, threads, grid, shared_bytes, arguments, results)
    operator = KernelOperator(name, inputs, reference, tolerance, work, in_place)
    operator.implementations = (OwnKernel(operator, call, space, baseline, valid),)
    return operator
