"""Runs a plan on every case, and holds each element of each tensor to its bounds on the device."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cktune.bench.buffers import NAN_GUARD, ORDINARY_GUARD, DeviceTensor, ProblemBuffers
from cktune.bench.cases import Case, poison
from cktune.core.errors import Status
from cktune.core.plan import Plan
from cktune.devices.device import Call
from cktune.spec.operator import Implementation
from cktune.spec.tensor import Bounds

_SLOT = struct.Struct("<QQ")
_SLOTS = 64
_GARBAGE = np.full(16, -1, np.int8)


@dataclass(frozen=True)
class CheckResult:
    status: Status
    reason: str = ""
    edges: tuple[str, ...] = ()
    """The edge cases that failed."""

    def is_known_fault_of(self, implementation: Implementation) -> bool:
        return bool(self.edges) and set(self.edges) <= set(implementation.known_faults)


@dataclass(frozen=True)
class _Expectation:
    name: str
    region: DeviceTensor
    bounds: Bounds | None
    """None for a workspace, of which only the guard bands are looked at."""
    guard_byte: int


class Checker:
    def __init__(self, buffers: ProblemBuffers, cases: Sequence[Case]) -> None:
        self._buffers = buffers
        self._device = buffers.device
        self._cases = cases
        self._poison = [{name: poison(bounds) for name, bounds in case.bounds.items()} for case in cases]
        self._verdicts = buffers.allocate(_SLOTS * _SLOT.size)
        self._device.upload(self._verdicts, bytes(_SLOTS * _SLOT.size))

    def check(self, plan: Plan) -> CheckResult:
        failed: dict[str, str] = {}
        try:
            (calls,) = self._buffers.calls(plan)
            for number, case in enumerate(self._cases):
                faults = (self._run(plan, calls, number, reverse) for reverse in self._device.wave_orders)
                if fault := next(filter(None, faults), None):
                    self._buffers.invalidate()
                    if case.edge is None:
                        return CheckResult("wrong", fault)
                    failed[case.edge] = f"with {case.edge}, {fault}"
        except Exception:
            self._buffers.invalidate()
            raise
        return CheckResult("edge", "; ".join(failed.values()), tuple(failed)) if failed else CheckResult("ok")

    def _run(self, plan: Plan, calls: Sequence[Call], number: int, reverse: bool) -> str | None:
        expectations = self._prepare(plan, number)
        self._buffers.lay_out(plan.layout)
        self._device.launch(calls, reverse=reverse)
        self._device.launch([self._compare(expected, slot) for slot, expected in enumerate(expectations)])
        verdicts = self._device.download(self._verdicts, len(expectations) * _SLOT.size)
        if not any(verdicts):
            return None
        self._device.upload(self._verdicts, bytes(len(verdicts)))
        return next(
            self._explain(expected, wrong, first ^ (2**64 - 1))
            for expected, (wrong, first) in zip(expectations, _SLOT.iter_unpack(verdicts), strict=True)
            if wrong
        )

    def _prepare(self, plan: Plan, number: int) -> list[_Expectation]:
        """Fresh inputs, poisoned outputs and garbage in the workspaces."""
        buffers, case, ordinary = self._buffers, self._cases[number], self._cases[0]
        guard_byte = NAN_GUARD if case.edge else ORDINARY_GUARD
        written, read, fills = [], [], []
        for name, region in buffers.tensors.items():
            if name in case.bounds:
                start = case.inputs[name] if name in case.inputs else self._poison[number][name]
                fills.append(buffers.fill(region, start, guard_byte))
                written.append(_Expectation(name, region, case.bounds[name], guard_byte))
            else:
                array = case.inputs[name]
                own_guard = ORDINARY_GUARD if array is ordinary.inputs[name] else guard_byte
                buffers.load_input(name, array, own_guard)
                read.append(_Expectation(name, region, Bounds.exact(array), own_guard))
        for name, region in buffers.workspaces(plan).items():
            fills.append(buffers.fill(region, _GARBAGE, guard_byte))
            written.append(_Expectation(name, region, None, guard_byte))
        self._device.launch(fills)
        return written + read

    def _compare(self, expected: _Expectation, slot: int) -> Call:
        buffers, region = self._buffers, expected.region
        bounds = expected.bounds or Bounds.exact(_GARBAGE)
        key = ("compare", id(bounds.low), expected.guard_byte, slot)
        if key not in region.calls:
            launch = region.guarded.compare(
                bounds.low.size,
                expected.guard_byte,
                buffers.compute_units,
                guards_only=expected.bounds is None,
            )
            addresses = {
                "allocation": region.allocation,
                "low": buffers.pattern(bounds.low),
                "high": buffers.pattern(bounds.high),
                "verdict": self._verdicts + slot * _SLOT.size,
            }
            region.calls[key] = buffers.kernels.bind(launch, addresses)
        return region.calls[key]

    def _explain(self, expected: _Expectation, wrong: int, position: int) -> str:
        name, guarded = expected.name, expected.region.guarded
        tensor, element = guarded.tensor, guarded.tensor.numpy.itemsize
        offset = position * element - guarded.guard_bytes
        if offset < 0:
            return f"it wrote before the start of {name}"
        if offset >= tensor.span_bytes or expected.bounds is None:
            return f"it wrote past the end of {name}"
        _, cols, stride = tensor.matrix
        row, col = divmod(offset // element, stride)
        if col >= cols:
            return f"it wrote into the gap after row {row} of {name}"
        if tensor.role == "in":
            return f"it changed its input {name}"
        flat = row * cols + col
        index = ", ".join(map(str, np.unravel_index(flat, tensor.shape)))
        found = np.frombuffer(
            self._device.download(expected.region.address() + offset, element), tensor.numpy
        )[0]
        low, high = (
            f"{float(b.flat[flat % b.size]):.8g}" for b in (expected.bounds.low, expected.bounds.high)
        )
        wanted = low if low == high else f"{low} to {high}"
        return f"{name}[{index}] is {float(found):.8g}, not {wanted} ({wrong:,} of {tensor.size:,} wrong)"
