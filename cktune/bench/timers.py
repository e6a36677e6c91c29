"""Times a run of launches with no host delay inside it."""

import ctypes
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from cktune.bench import harness
from cktune.core.errors import CktuneError, DeviceError, TrialError, one_line_of
from cktune.core.plan import ceil_div
from cktune.devices.device import Call, Device, LaunchError, Queued
from cktune.devices.gpu import Gpu
from cktune.devices.loaded_kernels import LoadedKernels

_GATE_ATTEMPTS = 3
_NOT_QUEUED = "it cannot be queued ahead, and so not timed. Look for a wait for the GPU, such as .item()"


@dataclass(frozen=True)
class Batch:
    """The calls of one sample."""

    calls: Sequence[Queued]
    launches: int
    """How many times they run the operator."""
    graph: Any = None

    @property
    def calls_python(self) -> bool:
        return not isinstance(self.calls[-1], Call)

    def first(self, launches: int) -> "Batch":
        return Batch(self.calls[: len(self.calls) // self.launches * launches], launches)


class Timer:
    """Times by the host's clock, for a device whose launches end before they return."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def prepare(self, calls: Sequence[Queued], launches: int) -> Batch:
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

    def prepare(self, calls: Sequence[Queued], launches: int) -> Batch:
        batch = Batch(calls, launches)
        if batch.calls_python:
            # This lets PyTorch's allocator grow before the gate.
            self._gpu.launch(calls)
            self.sample(batch.first(1))
            # Python that launches many kernels can fill the stream's queue. Use fewer calls until they fit.
            while batch.launches > 1 and self._gated(batch, ()) is None:
                batch = batch.first(ceil_div(batch.launches, 8))
        return batch

    def sample(self, batch: Batch, before: Sequence[Call] = ()) -> float:
        for _ in range(_GATE_ATTEMPTS):
            if (time_us := self._gated(batch, before)) is not None:
                return time_us
        if batch.calls_python:
            raise LaunchError(_NOT_QUEUED)
        raise DeviceError(
            "Launches cannot be queued ahead, so times would include the host's delays. Unset "
            "HIP_LAUNCH_BLOCKING, AMD_SERIALIZE_KERNEL and CUDA_LAUNCH_BLOCKING, and run without a profiler."
        )

    def _gated(self, batch: Batch, before: Sequence[Call]) -> float | None:
        """Returns microseconds a launch, or None if the gate gave up before all was queued."""
        gpu = self._gpu
        self._open.value = self._gave_up.value = 0
        try:
            gpu.launch([self._gate, *before])
            gpu.driver.record(self._start, gpu.stream)
            self._issue(batch)
            gpu.driver.record(self._stop, gpu.stream)
        finally:
            self._open.value = 1
            gpu.synchronize()
        if self._gave_up.value:
            return None
        return gpu.driver.elapsed_ms(self._start, self._stop) * 1e3 / batch.launches

    def _issue(self, batch: Batch) -> None:
        self._gpu.launch(batch.calls)


class GraphTimer(StreamTimer):
    """Times a captured graph in the same way, which leaves the least time between launches."""

    def __init__(self, gpu: Gpu, kernels: LoadedKernels) -> None:
        super().__init__(gpu, kernels)
        self._torch_graphs: list[Any] = []

    def prepare(self, calls: Sequence[Queued], launches: int) -> Batch:
        batch = Batch(calls, launches)
        return replace(batch, graph=(self._capture_python if batch.calls_python else self._capture)(calls))

    def release(self, batch: Batch) -> None:
        if batch.calls_python:
            self._torch_graphs.remove(batch.graph)
            batch.graph.reset()
        else:
            self._gpu.driver.destroy_graph(batch.graph)

    def _issue(self, batch: Batch) -> None:
        if batch.calls_python:
            batch.graph.replay()
        else:
            self._gpu.driver.launch_graph(batch.graph, self._gpu.stream)

    def _capture(self, calls: Sequence[Queued]) -> Any:
        gpu = self._gpu
        gpu.driver.begin_capture(gpu.stream)
        try:
            gpu.launch(calls)
        finally:
            graph = gpu.driver.end_capture(gpu.stream)
        return graph

    def _capture_python(self, calls: Sequence[Queued]) -> Any:
        """Captures through PyTorch, whose allocator must know of it."""
        import torch

        graph = torch.cuda.CUDAGraph()
        # With a pool of memory for each graph, a few dozen would fill the device.
        pool = self._torch_graphs[0].pool() if self._torch_graphs else None
        try:
            graph.capture_begin(pool, capture_error_mode="thread_local")
            self._gpu.launch(calls)
            graph.capture_end()
        except (CktuneError, RuntimeError) as error:
            # A failed capture leaves PyTorch unusable, and a TrialError has the worker replaced.
            raise TrialError("launch_error", f"{_NOT_QUEUED} ({one_line_of(error)})") from error
        self._torch_graphs.append(graph)
        # The first launch uploads the graph.
        graph.replay()
        return graph


def make_timer(name: str, device: Device, kernels: LoadedKernels) -> Timer:
    if not isinstance(device, Gpu):
        return Timer(device)
    return (GraphTimer if name == "graph" else StreamTimer)(device, kernels)
