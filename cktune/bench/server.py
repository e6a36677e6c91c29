"""The methods that the parent calls in a worker."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

from cktune.bench.bandwidth import copy_gbps
from cktune.bench.buffers import ProblemBuffers
from cktune.bench.cases import make_cases, with_reference
from cktune.bench.checker import Checker, CheckResult
from cktune.bench.rotation import plan_rotation
from cktune.bench.sampler import Sampler
from cktune.bench.timers import make_timer
from cktune.core.params import Problem
from cktune.core.plan import CodeObject, Kernel, Plan
from cktune.core.records import Timing
from cktune.devices.device import DeviceInfo
from cktune.devices.discovery import open_device
from cktune.devices.loaded_kernels import LoadedKernels
from cktune.spec.operator import Operator, Reference


@dataclass(frozen=True)
class Setup:
    """All that a worker needs to prepare for a problem."""

    operator: Operator
    problem: Problem
    seed: int
    timing: Timing | None
    """None where configs are only checked."""


class BenchServer:
    """Call `open`, then `load`, then `set_up`; then `check` and `sample` as often as needed."""

    def __init__(self) -> None:
        self._objects: dict[str, CodeObject] = {}
        self._problem = ExitStack()

    def open(self, device: str, check_busy: bool) -> DeviceInfo:
        self._device = open_device(device, check_busy=check_busy)
        self._kernels = LoadedKernels(self._device)
        self._timer = cache(lambda name: make_timer(name, self._device, self._kernels))
        return self._device.description

    def load(self, objects: Sequence[CodeObject], object_of: Mapping[Kernel, str]) -> None:
        """Loads kernels. `object_of` gives the digest of each one's object, sent now or earlier."""
        self._objects |= {code.digest: code for code in objects}
        for kernel, digest in object_of.items():
            self._kernels.load(kernel, self._objects[digest])

    def copy_gbps(self, timer: str) -> float:
        return copy_gbps(self._device, self._kernels, self._timer(timer))

    def set_up(self, setup: Setup) -> None:
        self._problem.close()
        operator, problem, target = setup.operator, setup.problem, self._device.description.target
        tensors = operator.tensors(problem, target)
        cases = make_cases(operator, problem, target, setup.seed)
        inputs = cases[0].inputs
        varied = any(array.size > tensors[name].size for name, array in inputs.items())
        rotation = plan_rotation(operator.work(problem), target, setup.timing, varied=varied)
        buffers = ProblemBuffers(self._device, self._kernels, rotation)
        self._problem.callback(buffers.close)
        for name, tensor in tensors.items():
            buffers.add_tensor(name, tensor, max(case.first_rows.get(name, 0) for case in cases))
        self._checker = Checker(buffers, cases)
        self._coarser = cache(
            lambda own: Checker(buffers, with_reference(own, cases, operator, problem, target))
        )
        if setup.timing:
            self._sampler = Sampler(buffers, self._timer(setup.timing.timer), inputs)
            self._problem.callback(self._sampler.close)

    def check(self, plan: Plan, coarser: Reference | None = None) -> CheckResult:
        return (self._coarser(coarser) if coarser else self._checker).check(plan)

    def sample(self, key: Hashable, plan: Plan, count: int) -> list[float]:
        return self._sampler.sample(key, plan, count)
