"""A device as the tuner sees it: a worker that is replaced, and brought up to date, whenever it dies."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from cktune.devices.device import Description, DeviceFault, LaunchError
from cktune.model.errors import DeviceError
from cktune.model.plan import CodeObject, Kernel
from cktune.tuning.bench import harness
from cktune.tuning.bench.bench import Setup
from cktune.tuning.bench.checker import Verdict
from cktune.tuning.candidate import Candidate, Workshop
from cktune.tuning.worker import Failure, Worker

DEFAULT_TIMEOUT = 60.0
_SET_UP_SECONDS = 600.0


class Station:
    """What a config does wrong is raised as Failure; what is wrong with the device, as DeviceError."""

    def __init__(
        self, device: str, *, timeout: float = DEFAULT_TIMEOUT, start: Callable[[], Worker] = Worker
    ) -> None:
        self._timeout = timeout
        self._start = start
        self._worker: Worker | None = None
        self._loaded: dict[Kernel, str] = {}
        self._sent: set[str] = set()
        self._current: Setup | None = None
        self._name = device
        try:
            self.description = self._open(check_busy=True)
        except BaseException:
            self.close()
            raise
        self._name = self.description.name

    def copy_gbps(self, workshop: Workshop, timer: str) -> float:
        self._prepare(workshop)
        return float(self._must("copy_gbps", timer))

    def check(self, workshop: Workshop, setup: Setup, candidate: Candidate) -> Verdict:
        self._stage(workshop, setup, candidate)
        verdict: Verdict = self._try("check", candidate.plan, timeout=self._timeout)
        return verdict

    def sample(self, workshop: Workshop, setup: Setup, candidate: Candidate, count: int) -> list[float]:
        self._stage(workshop, setup, candidate)
        key = (candidate.implementation.provider, candidate.config)
        return list(self._try("sample", key, candidate.plan, count, timeout=self._timeout))

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker, self._loaded, self._sent, self._current = None, {}, set(), None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, *, check_busy: bool) -> Description:
        self._worker = self._start()
        description: Description = self._must("open", self._name, check_busy)
        return description

    def _prepare(self, workshop: Workshop) -> None:
        if self._worker is None:
            self._open(check_busy=False)
        if not self._loaded:
            kernels = harness.all_kernels()
            workshop.builder.request(kernels)
            try:
                self._load(workshop.code(kernels))
            except Failure as failure:
                raise DeviceError(f"cktune's own kernels cannot run on {self._name}: {failure}") from failure

    def _stage(self, workshop: Workshop, setup: Setup, candidate: Candidate) -> None:
        self._prepare(workshop)
        if setup is not self._current:
            self._must("set_up", setup)
            self._current = setup
        self._load(workshop.code(kernel for kernel in candidate.plan.kernels if kernel not in self._loaded))

    def _load(self, code: Mapping[Kernel, CodeObject]) -> None:
        if code:
            objects = {item.digest: item for item in code.values() if item.digest not in self._sent}
            homes = {kernel: item.digest for kernel, item in code.items()}
            self._sent |= objects.keys()
            self._try("load", list(objects.values()), homes, timeout=_SET_UP_SECONDS)
            self._loaded |= homes

    def _try(self, method: str, *arguments: object, timeout: float) -> Any:
        assert self._worker is not None
        try:
            return self._worker.call(method, *arguments, timeout=timeout)
        except LaunchError as error:
            raise Failure("launch_error", str(error)) from error
        except DeviceFault as error:
            self.close()
            raise Failure("crashed", str(error)) from error
        except Failure:
            self.close()
            raise

    def _must(self, method: str, *arguments: object) -> Any:
        """A call that runs none of the kernels under test, so that its failure is the device's."""
        try:
            return self._try(method, *arguments, timeout=_SET_UP_SECONDS)
        except Failure as failure:
            raise DeviceError(
                f"{self._name} is not working: {failure}. Check that it is free and healthy, then run again."
            ) from failure
