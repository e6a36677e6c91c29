"""The methods that the parent calls in a worker."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

from cktune.bench.bandwidth import copy_gbps
from cktune.bench.buffers import ORDINARY_GUARD, ProblemBuffers, places_of
from cktune.bench.cases import make_cases, with_reference
from cktune.bench.checker import Checker, CheckResult
from cktune.bench.python import packages
from cktune.bench.python.calls import PythonCalls, WarmUp
from cktune.bench.python.triton_kernels import TritonJob, compile_job
from cktune.bench.rotation import plan_rotation
from cktune.bench.sampler import Sampler
from cktune.bench.timers import make_timer
from cktune.core.errors import CktuneError
from cktune.core.params import Problem
from cktune.core.plan import CodeObject, Kernel, Plan
from cktune.core.records import Timing
from cktune.devices.device import DeviceInfo
from cktune.devices.discovery import open_device
from cktune.devices.loaded_kernels import LoadedKernels
from cktune.spec.operator import Operator, Reference
from cktune.spec.python import Inspection, PythonImplementation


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

    def __init__(self, on_progress: Callable[[], None] = lambda: None) -> None:
        self._on_progress = on_progress
        self._objects: dict[str, CodeObject] = {}
        self._problem = ExitStack()

    def import_packages(self, implementations: Sequence[PythonImplementation], emulated: bool) -> None:
        """Comes before `open`, so that the device is opened with the runtime that PyTorch brings."""
        packages.import_packages(implementations, emulated=emulated)

    def compile(self, job: TritonJob) -> None:
        """Compiles a Triton kernel. A worker that does so never opens a device."""
        compile_job(job)

    def open(self, device: str, check_busy: bool) -> DeviceInfo:
        self._device = open_device(device, check_busy=check_busy)
        self._kernels = LoadedKernels(self._device)
        self._python = PythonCalls(self._device)
        self._timer = cache(lambda name: make_timer(name, self._device, self._kernels))
        return self._device.description

    def inspect(self, implementation: PythonImplementation, problems: Sequence[Problem]) -> Inspection:
        return packages.inspect(implementation, problems, self._device.description)

    def mark_compiled(self, key: str) -> None:
        self._python.triton.compiled.add(key)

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
        varied = {name for name, array in inputs.items() if array.size > tensors[name].size}
        rotation = plan_rotation(operator.work(problem), target, setup.timing, varied=bool(varied))
        buffers = self._buffers = ProblemBuffers(self._device, self._kernels, self._python, rotation)
        self._inputs = inputs
        self._problem.callback(buffers.close)
        for name, tensor in tensors.items():
            rows_before = max(case.first_rows.get(name, 0) for case in cases)
            buffers.add_tensor(name, tensor, rows_before, varied=name in varied)

        @cache
        def checker(coarser: Reference | None, left_out: frozenset[str]) -> Checker:
            kept = [case for case in cases if case.edge not in left_out]
            bounded = with_reference(coarser, kept, operator, problem, target) if coarser else kept
            return Checker(buffers, bounded, self._on_progress)

        self._checker = checker
        if setup.timing:
            self._sampler = Sampler(buffers, self._timer(setup.timing.timer), inputs)
            self._problem.callback(self._sampler.close)

    def warm_up(self, plan: Plan) -> WarmUp:
        """Makes the plan's Python call once, on the inputs that are timed."""
        assert plan.call
        buffers = self._buffers
        try:
            for name, array in self._inputs.items():
                if (tensor := buffers.tensors[name]).tensor.role == "in":
                    buffers.load_input(name, array, ORDINARY_GUARD)
                else:
                    self._device.launch([buffers.fill(tensor, array, ORDINARY_GUARD)])
            buffers.lay_out(plan.layout)
            tensors = buffers.used_by(plan)
            addresses = {name: tensor.address() for name, tensor in tensors.items()}
            return self._python.warm_up(plan.call, places_of(tensors, addresses))
        except CktuneError:
            buffers.invalidate()
            # PyTorch may have met a fault of the device and raised it as its own. This raises it as ours.
            self._device.synchronize()
            raise

    def check(
        self, plan: Plan, coarser: Reference | None = None, left_out: Collection[str] = ()
    ) -> CheckResult:
        """Checks a plan against the operator's reference or a `coarser` one, less some edge cases."""
        return self._checker(coarser, frozenset(left_out)).check(plan)

    def sample(self, key: Hashable, plan: Plan, count: int) -> list[float]:
        return self._sampler.sample(key, plan, count)
