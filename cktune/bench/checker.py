"""Runs a plan through every pass, and compares each element of each tensor with its bounds on the device."""

import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np

from cktune.bench.buffers import (
    NAN_GUARD,
    ORDINARY_GUARD,
    USUAL,
    DeviceTensor,
    Placement,
    ProblemBuffers,
    named_by,
)
from cktune.bench.cases import Case, poison
from cktune.bench.passes import FILL_BYTES, Pass, Start, plan_passes
from cktune.bench.reasons import Expectation, explain_stray_access, explain_wrong_element
from cktune.core.errors import Status
from cktune.core.plan import Plan
from cktune.core.records import Resources
from cktune.devices.device import Call, Queued, Region, StrayAccess
from cktune.spec.operator import Implementation
from cktune.spec.tensor import Array, Bounds

# The compare kernel's result for a tensor: how many elements are wrong, and the first's index, bit-inverted.
_SLOT = struct.Struct("<QQ")
_SLOTS = 64
_NOT_REPEATED = "it failed a pass and then passed it, as a kernel with a data race does"


@dataclass(frozen=True)
class CheckResult:
    status: Status
    reason: str = ""
    edges: tuple[str, ...] = ()
    """The edge cases that failed."""
    resources: Resources | None = None
    """The resources of the Triton kernels that ran. They are not known before the first call."""

    def is_known_fault_of(self, implementation: Implementation) -> bool:
        return bool(self.edges) and set(self.edges) <= set(implementation.known_faults)


@dataclass(frozen=True)
class _Step:
    """A pass, bound to the memory that a plan uses. Plans that use the same memory share their steps."""

    run: Pass
    inputs: Sequence[tuple[str, Array, int, Placement]]
    """The arguments of `load_input` for each read-only tensor."""
    fills: Sequence[Call]
    addresses: Mapping[str, int]
    regions: Mapping[str, Region]
    expectations: Sequence[Expectation]
    compares: Sequence[Call]


_Bound = tuple[_Step, Sequence[Queued]]
"""A step, and a plan's calls on its addresses."""


class Checker:
    """Checks plans on one problem."""

    def __init__(
        self, buffers: ProblemBuffers, cases: Sequence[Case], on_progress: Callable[[], None]
    ) -> None:
        """`on_progress` is called between the passes that it waits for."""
        self._on_progress = on_progress
        self._buffers = buffers
        self._device = buffers.device
        self._first = cases[0]
        self._passes = plan_passes(cases, both_orders=buffers.device.description.identity.emulated)
        self._poison = cache(lambda case, name: poison(case.bounds[name], buffers.tensors[name].tensor))
        self._steps: dict[tuple[object, ...], list[_Step]] = {}
        self._passed_layouts: set[str] = set()
        self._results = buffers.allocate(_SLOTS * _SLOT.size)
        self._may_hold_results = True

    def check(self, plan: Plan) -> CheckResult:
        try:
            # A check that was cut short may have left what its earlier passes found.
            if self._may_hold_results:
                self._device.upload(self._results, bytes(_SLOTS * _SLOT.size))
                self._may_hold_results = False
            result = self._check(plan, self._bound_steps(plan))
        except BaseException:
            self._buffers.invalidate()
            self._may_hold_results = True
            raise
        if plan.layout and result.status != "wrong":
            self._passed_layouts.add(plan.layout.name)
        return result

    def _check(self, plan: Plan, steps: Sequence[_Bound]) -> CheckResult:
        if self._device.description.identity.emulated:
            return self._one_by_one(plan, steps)
        # Nearly every config that passes once passes always, so a GPU is given the rest in two batches.
        result = self._one_by_one(plan, steps[:1])
        for is_edge in (False, True):
            if result.status == "ok":
                result = self._at_once(plan, steps, is_edge)
        return result

    def _at_once(self, plan: Plan, steps: Sequence[_Bound], is_edge: bool) -> CheckResult:
        """Runs the edge passes, or the ordinary ones after the first, and waits only for the last."""
        batch = [bound for bound in steps[1:] if bool(bound[0].run.case.edge) == is_edge]
        for step, calls in batch:
            self._launch(step, plan, calls)
        if not (batch and any(self._take_results(_SLOTS))):
            return CheckResult("ok")
        self._buffers.invalidate()
        # The second pass starts from what the first leaves.
        result = self._one_by_one(plan, batch if is_edge else [steps[0], *batch])
        return CheckResult("wrong", _NOT_REPEATED) if result.status == "ok" else result

    def _one_by_one(self, plan: Plan, steps: Sequence[_Bound]) -> CheckResult:
        failed: dict[str, str] = {}
        for number, (step, calls) in enumerate(steps):
            if number:
                self._on_progress()
            edge = step.run.case.edge
            if edge not in failed and (fault := self._run(step, plan, calls)):
                self._buffers.invalidate()
                if edge is None:
                    shifted = "at the least alignment, " if step.run.shifted and not plan.call else ""
                    return CheckResult("wrong", step.run.start.value + shifted + fault)
                failed[edge] = f"with {edge}, {fault}"
        return CheckResult("edge", "; ".join(failed.values()), tuple(failed)) if failed else CheckResult("ok")

    def _run(self, step: _Step, plan: Plan, calls: Sequence[Queued]) -> str | None:
        """Runs one pass, and returns what was wrong."""
        try:
            self._launch(step, plan, calls)
        except StrayAccess as stray:
            return explain_stray_access(stray, step.regions, self._buffers.used_by(plan))
        results = _SLOT.iter_unpack(self._take_results(len(step.compares)))
        for expected, (wrong, first) in zip(step.expectations, results, strict=True):
            if wrong:
                return explain_wrong_element(self._device, expected, wrong, first ^ (2**64 - 1))
        return None

    def _launch(self, step: _Step, plan: Plan, calls: Sequence[Queued]) -> None:
        """Queues one pass. Its comparisons add what they find to the results."""
        device = self._device
        for arguments in step.inputs:
            self._buffers.load_input(*arguments)
        device.launch(step.fills)
        if layout := plan.layout:
            writable = [r._replace(writable=name in layout.buffers) for name, r in step.regions.items()]
            self._buffers.lay_out(layout, writable)
        byte = FILL_BYTES.get(step.run.start) if plan.call else None
        with nullcontext() if byte is None else self._buffers.python.allocating(byte):
            device.launch(calls, reverse=step.run.reverse, regions=list(step.regions.values()))
        device.launch(step.compares)

    def _take_results(self, slots: int) -> bytes:
        results = self._device.download(self._results, slots * _SLOT.size)
        if any(results):
            self._device.upload(self._results, bytes(len(results)))
        return results

    def _bound_steps(self, plan: Plan) -> list[_Bound]:
        tensors, steps = self._buffers.used_by(plan), self._steps_for(plan)
        address_sets = {tuple(step.addresses.values()): step.addresses for step in steps}
        calls = {
            key: [self._buffers.bind(each, tensors, addresses) for each in plan.steps]
            for key, addresses in address_sets.items()
        }
        return [(step, calls[tuple(step.addresses.values())]) for step in steps]

    def _steps_for(self, plan: Plan) -> list[_Step]:
        # Weights that only a layout reads can be gigabytes, so they are shifted only until it has passed.
        layout, unmoved = plan.layout, frozenset[str]()
        if plan.call:
            # Python gets tensors as PyTorch aligns them. Triton would compile again for another alignment.
            unmoved = frozenset(self._buffers.tensors)
        elif layout and layout.name in self._passed_layouts:
            unmoved = frozenset(named_by(layout.launches).keys() - named_by(plan.launches).keys())
        workspaces, laid_out = self._buffers.workspaces(plan), self._buffers.layout_buffers(layout)
        key = (unmoved, *workspaces.values(), *laid_out.values())
        if key not in self._steps:
            self._steps[key] = [
                self._bind(run, following, unmoved, workspaces, laid_out)
                for run, following in zip_longest(self._passes, self._passes[1:])
            ]
        return self._steps[key]

    def _bind(
        self,
        run: Pass,
        following: Pass | None,
        unmoved: Collection[str],
        workspaces: Mapping[str, DeviceTensor],
        laid_out: Mapping[str, DeviceTensor],
    ) -> _Step:
        def placement_in(one: Pass, name: str) -> Placement:
            shifted = self._buffers.tensors[name].tensor.role in one.shifted and name not in unmoved
            return Placement(shifted, one.case.first_rows.get(name, 0))

        buffers, case = self._buffers, run.case
        guard_byte = NAN_GUARD if case.edge else ORDINARY_GUARD
        placements = {name: placement_in(run, name) for name in buffers.tensors}
        inputs, fills, written, read = [], [], [], []
        for name, tensor in {**buffers.tensors, **workspaces}.items():
            placement = placements.get(name, USUAL)
            if tensor.tensor.role != "in":
                if (start := self._start_of(run, name, tensor)) is not None:
                    fills.append(buffers.fill(tensor, start, guard_byte, placement))
                written.append(Expectation(name, tensor, placement, case.bounds.get(name), guard_byte))
                continue
            array = case.inputs[name]
            own_guard = ORDINARY_GUARD if array is self._first.inputs[name] else guard_byte
            inputs.append((name, array, own_guard, placement))
            # An input that the next pass uses as it is can be compared then, which saves reading it.
            stays = (
                following
                and following.case.inputs[name] is array
                and placement_in(following, name) == placement
                and bool(following.case.edge) == bool(case.edge)
            )
            if not stays or run is self._passes[0]:
                read.append(Expectation(name, tensor, placement, Bounds.exact(array), own_guard))
        everything = {**buffers.tensors, **workspaces, **laid_out}
        outputs = {expected.name for expected in written}
        return _Step(
            run,
            inputs,
            fills,
            {name: tensor.address(placements.get(name, USUAL)) for name, tensor in everything.items()},
            {
                name: t.region(placements.get(name, USUAL), writable=name in outputs)
                for name, t in everything.items()
            },
            written + read,
            [self._compare(expected, slot) for slot, expected in enumerate(written + read)],
        )

    def _start_of(self, run: Pass, name: str, tensor: DeviceTensor) -> Array | None:
        """Returns what a tensor that is written holds before the pass; None for what the last one left."""
        if name in run.case.inputs:
            return run.case.inputs[name]
        if run.start is Start.LEFTOVER:
            return None
        if run.start is Start.POISON and name in run.case.bounds:
            return self._poison(run.case, name)
        return _repeated_byte(FILL_BYTES[run.start], tensor.tensor.numpy)

    def _compare(self, expected: Expectation, slot: int) -> Call:
        buffers, tensor = self._buffers, expected.tensor
        bounds = expected.bounds or Bounds.exact(_repeated_byte(0, tensor.tensor.numpy))
        key = ("compare", id(bounds.low), expected.guard_byte, expected.placement.shifted, slot)
        if key not in tensor.calls:
            low, high = (tensor.pattern(end, expected.guard_byte) for end in (bounds.low, bounds.high))
            launch = tensor.guarded(expected.placement).compare(
                low.size,
                expected.guard_byte,
                buffers.compute_units,
                guards_only=expected.bounds is None,
            )
            addresses = {
                "allocation": tensor.allocation,
                "low": buffers.pattern(low),
                "high": buffers.pattern(high),
                "verdict": self._results + slot * _SLOT.size,
            }
            tensor.calls[key] = buffers.kernels.bind(launch, addresses)
        return tensor.calls[key]


@cache
def _repeated_byte(byte: int, dtype: np.dtype[Any]) -> Array:
    return np.full(16, byte, np.uint8).view(dtype)
