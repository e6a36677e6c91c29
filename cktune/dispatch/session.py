"""A device as a caller's process uses it: on their stream, with the kernels that have been needed so far."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cktune.build.builder import Builder
from cktune.core.errors import DeviceError
from cktune.core.plan import CodeObject, Kernel, Plan
from cktune.devices.device import Call
from cktune.devices.discovery import open_device
from cktune.devices.frameworks import Framework
from cktune.devices.gpu import Gpu
from cktune.devices.loaded_kernels import LoadedKernels
from cktune.devices.loaded_runtime import sharing_loaded_runtime
from cktune.dispatch.lookup import Lookup
from cktune.dispatch.nearest import Match

Issue = Callable[[Sequence[Call]], None]

# A host build keeps its lanes in static memory, and libraries are shared by the whole process.
_HOST_LOCK = threading.Lock()


class Session:
    def __init__(self, name: str, framework: Framework) -> None:
        """`name` is `cpu:ARCH`, or that of the tensors' GPU."""
        self._framework = framework
        self._index = None if name.startswith("cpu") else int(name.partition(":")[2])
        if self._index is None:
            self.device = open_device(name)
        else:
            with framework.on(self._index), sharing_loaded_runtime():
                self.device = open_device(name)
        description = self.device.description
        self.identity = description.identity
        self.kernels = LoadedKernels(self.device)
        self._builder = Builder(description.target, host=self.identity.emulated)
        self.issue = self._issuer()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes this the calling thread's device for a while."""
        if self._index is None or not isinstance(self.device, Gpu):
            yield
            return
        with self._framework.on(self._index):
            # A new thread has no context until something asks for one.
            self.device.driver.select(self._index)
            yield

    def capturing(self) -> bool:
        if self._index is None:
            return False
        with self._framework.on(self._index):
            return self._framework.capturing()

    def load(self, plan: Plan, match: Match, lookup: Lookup) -> None:
        for kernel, code in self._code(plan.kernels, match, lookup).items():
            self.kernels.load(kernel, code)

    def _code(self, kernels: Sequence[Kernel], match: Match, lookup: Lookup) -> dict[Kernel, CodeObject]:
        if lookup.uses_bundle(match):
            return {kernel: code for kernel in kernels if (code := lookup.bundled(kernel, match))}
        if self.capturing() and not all(map(self._builder.find, kernels)):
            raise DeviceError(
                f"A kernel of {lookup.configs.operator.name} is not compiled yet, and a graph is being "
                "captured. Make this call once before the capture, or load a bundle."
            )
        self._builder.request(kernels)
        return {kernel: self._builder.get(kernel) for kernel in kernels}

    def _issuer(self) -> Issue:
        device, index = self.device, self._index
        if index is None or not isinstance(device, Gpu):

            def on_host(calls: Sequence[Call]) -> None:
                with _HOST_LOCK:
                    device.launch(calls)

            return on_host

        launch, (current_index, current_stream) = device.driver.launch, self._framework.accessors()

        def on_gpu(calls: Sequence[Call]) -> None:
            if current_index() != index:
                with self.current():
                    return on_gpu(calls)
            stream = current_stream(index)
            for call in calls:
                launch(call, stream)
            return None

        return on_gpu
