"""A device as the tuner sees it. Its worker is replaced, and given its state again, whenever it dies."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Concatenate, ParamSpec, Self, TypeVar, cast

from cktune.bench import harness
from cktune.bench.checker import CheckResult
from cktune.bench.python.calls import KernelRefused, WarmUp
from cktune.bench.python.triton_kernels import NotCompiled
from cktune.bench.server import BenchServer, Setup
from cktune.core.errors import DeviceError, DeviceLost, TrialError
from cktune.core.params import Problem
from cktune.core.plan import CodeObject, Kernel
from cktune.devices.device import DeviceFault, DeviceInfo, LaunchError
from cktune.spec.candidate import Candidate
from cktune.spec.python import Inspection, PythonImplementation
from cktune.workers.code_provider import CodeProvider
from cktune.workers.host import Host, LocalHost
from cktune.workers.process import Worker, WorkerLost

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

DEFAULT_TIMEOUT = 60.0
RECOVERY_PAUSES = (0.0, 0.0, 1.0, 4.0, 15.0)
"""Seconds to wait before each attempt. A driver takes a while to reset a GPU that has hung."""
_OPEN_SECONDS = 120.0
_SET_UP_SECONDS = 600.0
# The worker is replaced after this many code objects. They are never unloaded, and would fill the device.
_MOST_OBJECTS = 2048
_MOST_TRITON_KERNELS = 1024


class StillCompiling(Exception):
    """A candidate waits for a Triton kernel. Try it again once `compiled` is done."""

    def __init__(self, compiled: Future[None]) -> None:
        self.compiled = compiled


class DeviceRunner:
    """Checks and times candidates on one device. Set `code_provider` and `setup` first.

    A fault of a config is raised as TrialError, and a fault of the device as DeviceError.
    """

    code_provider: CodeProvider
    """Builds the kernels. It depends on the device's target, so it is set once the device is open."""
    setup: Setup
    """The problem that `check` and `sample` run on."""

    def __init__(
        self,
        device: str,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        host: Host | None = None,
        place: str = "",
    ) -> None:
        self._timeout = timeout
        self._host = host or LocalHost()
        self._owns_host = host is None
        self._aborted = threading.Event()
        self._worker: Worker | None = None
        self._loaded: dict[Kernel, str] = {}
        self._sent: set[str] = set()
        self._triton_kernels = 0
        self._worker_setup: Setup | None = None
        self._replacements = 0
        self._retrying = False
        try:
            self.description = self._open(device, check_busy=True)
        except BaseException as error:
            self.close()
            if isinstance(error, TrialError):
                raise DeviceError(_not_working(device + place, error)) from error
            raise
        self.label = self.description.name + place

    def copy_gbps(self, timer: str) -> float:
        """Measures the device's copy bandwidth."""

        def measure() -> float:
            self._ensure_worker(code)
            return self._remote(BenchServer.copy_gbps, _OPEN_SECONDS)(timer)

        code = self._harness_code()
        return self.retry_on_new_worker(measure)

    def import_packages(self, implementations: Sequence[PythonImplementation]) -> None:
        """Replaces the worker by one that has these implementations' packages, as all later ones will."""
        self.close()
        self._host.import_packages(implementations, self.description.identity.emulated)

        def reopen() -> None:
            now = self._open(self.description.name, check_busy=False)
            # PyTorch may have brought a runtime of its own, and the run goes on with that one.
            self.description = replace(self.description, runtime=now.runtime, library=now.library)
            self._require_same_device(now)

        self.retry_on_new_worker(reopen)

    def inspect(self, implementation: PythonImplementation, problems: Sequence[Problem]) -> Inspection:
        """Raises DeviceError if the implementation's packages are missing, or cannot use this device."""
        self.retry_on_new_worker(lambda: self._ensure_worker({}))
        try:
            return self._remote(BenchServer.inspect, _SET_UP_SECONDS)(implementation, problems)
        except TrialError as error:
            raise DeviceError(error.reason) from error

    def check(self, candidate: Candidate, *, wait: bool = True) -> CheckResult:
        """Without `wait`, raises StillCompiling rather than wait for Triton."""
        full = len(self._sent) > _MOST_OBJECTS or self._triton_kernels > _MOST_TRITON_KERNELS
        # A worker that was killed while it was idle must not count against this config.
        if self._worker and (full or not self._worker.alive()):
            self.close()
        self._prepare(candidate)
        plan, implementation = candidate.plan, candidate.implementation
        warm_up, reference = WarmUp(), implementation.coarser_reference
        if isinstance(implementation, PythonImplementation):
            warm_up = self._remote(BenchServer.warm_up, self._timeout, wait=wait)(plan)
            reference = implementation.reference_for(candidate.problem, warm_up.returned)
        left_out = set(self.setup.operator.optional_edges) - set(implementation.optional_edges)
        result = self._remote(BenchServer.check, self._timeout)(plan, reference, left_out)
        return replace(result, resources=warm_up.resources)

    def sample(self, candidate: Candidate, count: int) -> list[float]:
        """Returns up to `count` times in microseconds, each positive and finite."""
        self._prepare(candidate)
        key = (candidate.implementation.provider, candidate.config)
        samples = self._remote(BenchServer.sample, self._timeout)(key, candidate.plan, count)
        if not all(0 < sample < math.inf for sample in samples):
            raise TrialError("launch_error", f"the timer read {samples} microseconds")
        return samples

    def used_by_another_run(self) -> bool:
        """Marks the GPU as in use by this run, and returns whether another run has marked it too."""
        bus_id = self.description.bus_id
        return bool(self._worker and bus_id and self._worker.lock_gpu(bus_id))

    def retry_on_new_worker(self, action: Callable[[], Result]) -> Result:
        """Runs `action`, which any healthy device can do. Raises DeviceLost if it keeps failing."""
        trouble: Exception | str = "the run has ended"
        for pause in RECOVERY_PAUSES:
            if self._aborted.wait(pause):
                break
            outer, self._retrying = self._retrying, True
            try:
                return action()
            except DeviceLost:
                raise
            except (TrialError, DeviceError) as error:
                trouble = error
                self.close()
            finally:
                self._retrying = outer
        raise DeviceLost(_not_working(self.label, trouble))

    def abort(self) -> None:
        """Ends the call in progress, and starts no further worker. Any thread may call it."""
        self._aborted.set()
        if worker := self._worker:
            worker.kill()
        self._host.shut_down()

    def close(self) -> None:
        """Ends the worker. The next call gets a new one."""
        worker, self._worker = self._worker, None
        self._loaded, self._sent, self._worker_setup, self._triton_kernels = {}, set(), None, 0
        if worker:
            worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._owns_host:
            self._host.shut_down()

    def _open(self, device: str, *, check_busy: bool) -> DeviceInfo:
        self._worker = self._host.start_worker()
        if self._aborted.is_set():
            self._worker.kill()
        return self._remote(BenchServer.open, _OPEN_SECONDS)(device, check_busy)

    def _harness_code(self) -> dict[Kernel, CodeObject]:
        kernels = harness.all_kernels()
        self.code_provider.builder.request(kernels)
        try:
            return self.code_provider.code(kernels)
        except TrialError as error:
            raise DeviceError(f"cktune's own kernels cannot be built for {self.label}: {error}") from error

    def _ensure_worker(self, harness_code: Mapping[Kernel, CodeObject]) -> None:
        if self._worker is None:
            self._require_same_device(self._open(self.description.name, check_busy=False))
        if not self._loaded:
            self._load(harness_code)

    def _require_same_device(self, now: DeviceInfo) -> None:
        assert self._worker is not None
        was = self.description
        if self._worker.replacements != self._replacements:
            self._replacements = self._worker.replacements
            self.description = was = replace(was, bus_id=now.bus_id)
        # When a GPU drops off the bus, the next one takes over its number.
        if (now.identity, now.bus_id) != (was.identity, was.bus_id):
            raise DeviceError("its number now belongs to another card")
        if (now.driver, now.runtime) != (was.driver, was.runtime):
            self.close()
            raise DeviceLost(
                f"{self.label} now has {now.driver}, {now.runtime}, and began with {was.driver}, "
                f"{was.runtime}. Run again to use it."
            )

    def _prepare(self, candidate: Candidate) -> None:
        """Makes sure that a worker is running, with the current problem and the candidate's kernels."""
        if self.setup is not self._worker_setup:
            self._set_up({})
        self._load(self.code_provider.code(k for k in candidate.plan.kernels if k not in self._loaded))

    def _set_up(self, code: Mapping[Kernel, CodeObject]) -> None:
        """Gives the worker, or a new one, the current problem and `code`."""

        def set_up() -> None:
            self._ensure_worker(harness_code)
            self._remote(BenchServer.set_up, _SET_UP_SECONDS)(self.setup)
            self._load(code)

        harness_code = self._harness_code()
        self.retry_on_new_worker(set_up)
        self._worker_setup = self.setup

    def _load(self, code: Mapping[Kernel, CodeObject]) -> None:
        if code:
            objects = {item.digest: item for item in code.values() if item.digest not in self._sent}
            object_of = {kernel: item.digest for kernel, item in code.items()}
            self._sent |= objects.keys()
            self._remote(BenchServer.load, _OPEN_SECONDS)(list(objects.values()), object_of)
            self._loaded |= object_of

    def _remote(
        self,
        method: Callable[Concatenate[BenchServer, Arguments], Result],
        timeout: float,
        *,
        wait: bool = True,
    ) -> Callable[Arguments, Result]:
        """Returns a proxy, with the same signature, that calls `method` in the worker.

        A call that stops at a Triton kernel is made again once that is compiled. Without `wait` it raises
        StillCompiling instead.
        """

        def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            while True:
                try:
                    return call_once(*arguments, **keywords)
                except NotCompiled as missing:
                    compiled = self._host.compile(missing.job, self._timeout)
                    if not (wait or compiled.done()):
                        raise StillCompiling(compiled) from None
                    compiled.result()
                    self._remote(BenchServer.mark_compiled, timeout)(missing.job.key)
                    self._triton_kernels += 1

        def call_once(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            assert self._worker is not None
            try:
                return cast(Result, self._worker.call((method.__name__, arguments, keywords), timeout))
            except KernelRefused as error:
                raise TrialError("compile_error", str(error)) from error
            except LaunchError as error:
                raise TrialError("launch_error", str(error)) from error
            except DeviceFault as error:
                self.close()
                raise TrialError("crashed", str(error)) from error
            except TrialError:
                self.close()
                raise
            except WorkerLost:
                # Under `retry_on_new_worker` the whole action starts again, so a race stays on one card.
                if self._retrying or self._worker_setup is None:
                    raise
                code = self.code_provider.code(list(self._loaded))
                self.close()
                self._set_up(code)
                return call_once(*arguments, **keywords)

        return call


def _not_working(label: str, trouble: object) -> str:
    cause = str(trouble).rstrip(".")
    return f"{label} is not working: {cause}. Check that it is free and healthy, then run again."
