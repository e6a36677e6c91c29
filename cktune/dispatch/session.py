"""Loads kernels on demand in the caller's process, and launches them on the caller's stream."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cktune.build.builder import Builder
from cktune.build.sources import Sources
from cktune.core.errors import DeviceError, InputError
from cktune.core.plan import CodeObject, Kernel, Plan
from cktune.devices.device import Call
from cktune.devices.discovery import open_device
from cktune.devices.gpu import Gpu
from cktune.devices.loaded_kernels import LoadedKernels
from cktune.dispatch.lookup import Lookup
from cktune.dispatch.nearest import Match
from cktune.dispatch.tensors.frameworks import Framework

Launcher = Callable[[Sequence[Call]], None]

# A host build keeps its lanes in static memory, and libraries are shared by the whole process.
_HOST_LOCK = threading.Lock()


class Session:
    """One open device, used through one tensor library, with the kernels loaded so far."""

    def __init__(self, name: str, framework: Framework, sources: Sources) -> None:
        """Opens the device `name`: `cpu:ARCH`, or the GPU that holds the tensors."""
        self._framework = framework
        self._index = None if name.startswith("cpu") else int(name.partition(":")[2])
        self._tensor_device = "cpu" if self._index is None else name
        if self._index is None:
            self.device = open_device(name)
        else:
            with framework.on(self._index):
                self.device = open_device(name)
        description = self.device.description
        self.identity = description.identity
        self.kernels = LoadedKernels(self.device)
        self._builder = Builder(description.target, host=self.identity.emulated, sources=sources)
        self.launch = self._make_launcher()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes this the calling thread's current device inside the `with` block."""
        if self._index is None or not isinstance(self.device, Gpu):
            yield
            return
        with self._framework.on(self._index):
            # A new thread has no context until something asks for one.
            self.device.driver.select(self._index)
            yield

    def capturing(self) -> bool:
        """Returns whether the caller's stream is capturing a graph."""
        if self._index is None:
            return False
        with self._framework.on(self._index):
            return self._framework.capturing()

    def require_allocation(self) -> None:
        """Raises if a graph is being captured, and the tensor library cannot allocate safely meanwhile."""
        if not self._framework.allocates_under_capture and self.capturing():
            raise InputError(
                f"This call allocates, which {self._framework.name} cannot do under graph capture. "
                "Use `prepare`, with widths that need no padding."
            )

    def allocate_workspace(self, size: int) -> tuple[Any, int]:
        """Returns a tensor of `size` bytes and its address. Work that is queued may outlive the tensor."""
        self.require_allocation()
        tensor = self._framework.allocate(size, self._tensor_device)
        return tensor, self._framework.address_and_key(tensor)[0]

    def load(self, plan: Plan, match: Match, lookup: Lookup) -> None:
        """Loads the kernels of `plan`, from the bundle or by building them."""
        for kernel, code in self._code_objects(plan.kernels, match, lookup).items():
            self.kernels.load(kernel, code)

    def _code_objects(
        self, kernels: Sequence[Kernel], match: Match, lookup: Lookup
    ) -> dict[Kernel, CodeObject]:
        if lookup.uses_bundle(match):
            return {kernel: code for kernel in kernels if (code := lookup.bundled(kernel, match))}
        if self.capturing() and not all(map(self._builder.find, kernels)):
            raise DeviceError(
                f"A kernel of {lookup.configs.operator.name} is not compiled yet, and a graph is being "
                "captured. Make this call once before the capture, or load a bundle."
            )
        self._builder.request(kernels)
        return {kernel: self._builder.get(kernel) for kernel in kernels}

    def _make_launcher(self) -> Launcher:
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
