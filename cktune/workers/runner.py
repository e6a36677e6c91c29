"""A device as the tuner sees it: a worker that is replaced, and brought up to date, whenever it dies."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

from cktune.bench import harness
from cktune.bench.checker import CheckResult
from cktune.bench.server import Setup
from cktune.core.errors import DeviceError, DeviceLost, TrialError
from cktune.core.plan import CodeObject, Kernel
from cktune.devices.device import DeviceFault, DeviceInfo, LaunchError
from cktune.spec.candidate import Candidate
from cktune.workers.code_provider import CodeProvider
from cktune.workers.process import Worker, take_worker

Result = TypeVar("Result")

DEFAULT_TIMEOUT = 60.0
RECOVERY_PAUSES = (0.0, 0.0, 1.0, 4.0, 15.0)
"""Seconds before each attempt. A driver takes a while to reset a GPU that has hung."""
_OPEN_SECONDS = 120.0
_SET_UP_SECONDS = 600.0
# Code is never unloaded, so a night's search would fill the device with it.
_MOST_OBJECTS = 2048


class DeviceRunner:
    """What a config does wrong is raised as Failure; what is wrong with the device, as DeviceError."""

    def __init__(
        self,
        device: str,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        start: Callable[[], Worker] = take_worker,
        place: str = "",
    ) -> None:
        self._timeout = timeout
        self._start = start
        self._aborted = threading.Event()
        self._worker: Worker | None = None
        self._loaded: dict[Kernel, str] = {}
        self._sent: set[str] = set()
        self._current: Setup | None = None
        try:
            self.description = self._open(device, check_busy=True)
        except BaseException as error:
            self.close()
            if isinstance(error, TrialError):
                raise DeviceError(_not_working(device + place, error)) from error
            raise
        self.label = self.description.name + place

    def copy_gbps(self, code_provider: CodeProvider, timer: str) -> float:
        def measure() -> float:
            self._prepare(code)
            return float(self._call("copy_gbps", timer, timeout=_OPEN_SECONDS))

        code = self._harness(code_provider)
        return self.retry_on_new_worker(measure)

    def check(self, code_provider: CodeProvider, setup: Setup, candidate: Candidate) -> CheckResult:
        # A worker that was killed while it stood idle is no fault of this config.
        if self._worker and (len(self._sent) > _MOST_OBJECTS or not self._worker.alive()):
            self.close()
        self._stage(code_provider, setup, candidate)
        coarser = candidate.implementation.coarser_reference
        verdict: CheckResult = self._call("check", candidate.plan, coarser, timeout=self._timeout)
        return verdict

    def sample(
        self, code_provider: CodeProvider, setup: Setup, candidate: Candidate, count: int
    ) -> list[float]:
        self._stage(code_provider, setup, candidate)
        key = (candidate.implementation.provider, candidate.config)
        return list(self._call("sample", key, candidate.plan, count, timeout=self._timeout))

    def shared(self) -> bool:
        """Whether another run is using this GPU."""
        return bool(self._worker and self.description.bus_id and self._worker.claim(self.description.bus_id))

    def retry_on_new_worker(self, action: Callable[[], Result]) -> Result:
        """Does what any healthy device can do, on one new worker after another, or gives the device up."""
        trouble: Exception | str = "the run has ended"
        for pause in RECOVERY_PAUSES:
            if self._aborted.wait(pause):
                break
            try:
                return action()
            except DeviceLost:
                raise
            except (TrialError, DeviceError) as error:
                trouble = error
                self.close()
        raise DeviceLost(_not_working(self.label, trouble))

    def abort(self) -> None:
        """From any thread: ends the call in progress, and starts no other worker."""
        self._aborted.set()
        if worker := self._worker:
            worker.kill()

    def close(self) -> None:
        """Ends the worker. The next call gets a new one."""
        worker, self._worker, self._loaded, self._sent, self._current = self._worker, None, {}, set(), None
        if worker:
            worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, device: str, *, check_busy: bool) -> DeviceInfo:
        self._worker = self._start()
        if self._aborted.is_set():
            self._worker.kill()
        description: DeviceInfo = self._call("open", device, check_busy, timeout=_OPEN_SECONDS)
        return description

    def _harness(self, code_provider: CodeProvider) -> dict[Kernel, CodeObject]:
        kernels = harness.all_kernels()
        code_provider.builder.request(kernels)
        try:
            return code_provider.code(kernels)
        except TrialError as failure:
            raise DeviceError(
                f"cktune's own kernels cannot be built for {self.label}: {failure}"
            ) from failure

    def _prepare(self, harness_code: Mapping[Kernel, CodeObject]) -> None:
        if self._worker is None:
            was, now = self.description, self._open(self.description.name, check_busy=False)
            # When a GPU drops off the bus, the next one takes over its number.
            if (now.identity, now.bus_id) != (was.identity, was.bus_id):
                raise DeviceError("its number now belongs to another card")
        if not self._loaded:
            self._load(harness_code)

    def _stage(self, code_provider: CodeProvider, setup: Setup, candidate: Candidate) -> None:
        def set_up() -> None:
            self._prepare(code)
            self._call("set_up", setup, timeout=_SET_UP_SECONDS)

        if setup is not self._current:
            code = self._harness(code_provider)
            self.retry_on_new_worker(set_up)
            self._current = setup
        self._load(
            code_provider.code(kernel for kernel in candidate.plan.kernels if kernel not in self._loaded)
        )

    def _load(self, code: Mapping[Kernel, CodeObject]) -> None:
        if code:
            objects = {item.digest: item for item in code.values() if item.digest not in self._sent}
            object_of = {kernel: item.digest for kernel, item in code.items()}
            self._sent |= objects.keys()
            self._call("load", list(objects.values()), object_of, timeout=_OPEN_SECONDS)
            self._loaded |= object_of

    def _call(self, method: str, *arguments: object, timeout: float) -> Any:
        assert self._worker is not None
        try:
            return self._worker.call(method, *arguments, timeout=timeout)
        except LaunchError as error:
            raise TrialError("launch_error", str(error)) from error
        except DeviceFault as error:
            self.close()
            raise TrialError("crashed", str(error)) from error
        except TrialError:
            self.close()
            raise


def _not_working(label: str, trouble: object) -> str:
    cause = str(trouble).rstrip(".")
    return f"{label} is not working: {cause}. Check that it is free and healthy, then run again."
