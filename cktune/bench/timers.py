"""Times a run of launches with no host delay inside it."""

import ctypes
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cktune.bench import harness
from cktune.core.errors import DeviceError
from cktune.devices.device import Call, Device
from cktune.devices.gpu import Gpu
from cktune.devices.loaded_kernels import LoadedKernels

_GATE_ATTEMPTS = 3


@dataclass(frozen=True)
class Batch:
    """The calls of one sample."""

    calls: Sequence[Call]
    launches: int
    """How many times they run the operator."""
    graph: Any = None


class Timer:
    """Times by the host's clock, for a device whose launches end before they return."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def prepare(self, calls: Sequence[Call], launches: int) -> Batch:
        return Batch(calls, launches)

    def release(self, batch: Batch) -> None:
        """Frees what `prepare` made."""

    def sample(self, batch: Batch, before: Sequence[Call] = ()) -> float:
        """Returns microseconds a launch. `before` runs first, untimed."""
        self._device.launch(before)
        start = time.perf_counter()
        self._device.launch(batch.calls)
        return (time.perf_counter() - start) * 1e6 / batch.launches


class StreamTimer(Timer):
    """Times between two events, in a stream that a gate kernel holds until the whole sample is queued."""

    def __init__(self, gpu: Gpu, kernels: LoadedKernels) -> None:
        self._gpu = gpu
        self._start, self._stop = gpu.driver.create_event(), gpu.driver.create_event()
        host, mapped = gpu.driver.allocate_mapped(8)
        self._open, self._gave_up = ctypes.c_uint32.from_address(host), ctypes.c_uint32.from_address(host + 4)
        self._gate = kernels.bind(harness.gate(), {"flags": mapped})

    def sample(self, batch: Batch, before: Sequence[Call] = ()) -> float:
        gpu = self._gpu
        for _ in range(_GATE_ATTEMPTS):
            self._open.value = self._gave_up.value = 0
            try:
                gpu.launch([self._gate, *before])
                gpu.driver.record(self._start, gpu.stream)
                self._issue(batch)
                gpu.driver.record(self._stop, gpu.stream)
            finally:
                self._open.value = 1
                gpu.synchronize()
            if not self._gave_up.value:
                return gpu.driver.elapsed_ms(self._start, self._stop) * 1e3 / batch.launches
        raise DeviceError(
            "Launches cannot be queued ahead, so times would include the host's delays. Unset "
            "HIP_LAUNCH_BLOCKING, AMD_SERIALIZE_KERNEL and CUDA_LAUNCH_BLOCKING, and run without a profiler."
        )

    def _issue(self, batch: Batch) -> None:
        self._gpu.launch(batch.calls)


class GraphTimer(StreamTimer):
    """Times a captured graph in the same way, which leaves the least time between launches."""

    def prepare(self, calls: Sequence[Call], launches: int) -> Batch:
        gpu = self._gpu
        gpu.driver.begin_capture(gpu.stream)
        try:
            gpu.launch(calls)
        finally:
            graph = gpu.driver.end_capture(gpu.stream)
        return Batch(calls, launches, graph)

    def release(self, batch: Batch) -> None:
        self._gpu.driver.destroy_graph(batch.graph)

    def _issue(self, batch: Batch) -> None:
        self._gpu.driver.launch_graph(batch.graph, self._gpu.stream)


def make_timer(name: str, device: Device, kernels: LoadedKernels) -> Timer:
    if not isinstance(device, Gpu):
        return Timer(device)
    return (GraphTimer if name == "graph" else StreamTimer)(device, kernels)
