"""Refuses, before any work is done, a problem that a device cannot hold or cannot emulate in good time."""

from collections.abc import Iterable

from cktune.bench.rotation import plan_rotation
from cktune.core.errors import InputError
from cktune.core.params import Problem
from cktune.core.records import Timing
from cktune.devices.device import DeviceInfo
from cktune.spec.operator import Operator
from cktune.spec.problem import chosen_options, describe, make_problem
from cktune.workloads.selection import Selection

GIB = 1 << 30
# Either limit takes a few seconds a launch on one core.
MAX_EMULATED_BYTES = GIB // 4
MAX_EMULATED_FLOPS = 4 * 10**9
_USABLE = 0.9


def require_capacity_for_run(
    selections: Iterable[Selection], device: DeviceInfo, timing: Timing | None
) -> None:
    for selection in selections:
        for problem in selection.problems():
            require_capacity(
                selection.operator, problem, device, timing, of_model=selection.model is not None
            )


def require_capacity(
    operator: Operator, problem: Problem, device: DeviceInfo, timing: Timing | None, *, of_model: bool = False
) -> None:
    reason = _why_too_large(operator, problem, device, timing)
    if reason is None:
        return
    cure = "Try a smaller size"
    if smaller := _shrink(operator, problem, device, timing):
        sizes = f"--sizes {'x'.join(str(smaller[d]) for d in operator.dimensions)}"
        cure = f"Try `{operator.name} {sizes}` in place of the model" if of_model else f"Try {sizes}"
        if of_model and all(smaller[width] == problem[width] for width in operator.dimensions[1:]):
            cure = "Try fewer --tokens"
    raise InputError(f"{describe(operator, problem)} {reason}. {cure}.")


def _why_too_large(
    operator: Operator, problem: Problem, device: DeviceInfo, timing: Timing | None
) -> str | None:
    work, target = operator.work(problem), device.target
    sizes = [tensor.span_bytes for tensor in operator.tensors(problem, target).values()]
    if device.identity.emulated and (
        max(work.bytes, sum(sizes)) > MAX_EMULATED_BYTES or work.flops > MAX_EMULATED_FLOPS
    ):
        return "is too large to emulate on the CPU in reasonable time"
    implementation = operator.implementations[0]
    plan = implementation.plan(problem, implementation.baseline(problem, target), target)
    sizes += plan.layout.buffers.values() if plan.layout else ()
    rotation = plan_rotation(work, target, timing)
    need = sum(size * rotation.copies_of(size) for size in sizes) + sum(plan.workspaces.values())
    need += rotation.evict_bytes
    if need > _USABLE * device.free_bytes:
        return f"needs {need / GIB:,.1f} GiB, and {device.name} has {device.free_bytes / GIB:.1f} GiB free"
    return None


def _shrink(
    operator: Operator, problem: Problem, device: DeviceInfo, timing: Timing | None
) -> Problem | None:
    """Returns a smaller problem that fits. It lowers the rows or tokens first, and only then the widths."""
    options = chosen_options(operator, problem)
    size = {name: problem[name] for name in operator.dimensions}
    first = operator.dimensions[0]
    while max(size.values()) > 1:
        name = first if size[first] > 1 else max(size, key=size.__getitem__)
        size[name] = 1 << (size[name] - 1).bit_length() - 1
        try:
            smaller = make_problem(operator, size, problem.dtype, options)
        except InputError:
            continue
        if _why_too_large(operator, smaller, device, timing) is None:
            return smaller
    return None
