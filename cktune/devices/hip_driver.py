"""The HIP runtime calls, made through hip-python."""

import ctypes
import os
from functools import cache
from pathlib import Path
from typing import Any

from cktune.core.errors import DeviceError
from cktune.devices import amdgpu
from cktune.devices.device import Call, DeviceFault, LaunchError
from cktune.devices.driver import Card, Driver, Handle
from cktune.devices.hip_runtime import load_runtime

# Illegal address, watchdog, failed assertion, launch failure.
_FAULTS = {700, 702, 710, 719}
_MAPPED_AND_COHERENT = 0x2 | 0x40000000
# A plain event writes back and invalidates the caches, and that would be timed too.
_EVENT_DISABLE_SYSTEM_FENCE = 0x20000000
_BUS_ID_BYTES = 32


def _checked(result: tuple[Any, ...]) -> Any:
    """Returns the value in a call's `(status, value)` result, or raises the error for its status."""
    status = result[0]
    if status:
        raise (DeviceFault if int(status) in _FAULTS else LaunchError)(status.name)
    return result[-1]


@cache
def _struct_of(words: int) -> type[ctypes.Structure]:
    # hip-python misaligns mixed arguments and widens ints silently, but passes a Structure as it is.
    return type("Arguments", (ctypes.Structure,), {"_fields_": [("words", ctypes.c_uint64 * words)]})


def _bind(library: Path) -> Any:
    """Returns hip-python's `hip` module, bound to the runtime in `library`."""
    try:
        from hip import hip
        from rocm.bindings.util import paths
    except ImportError as error:
        raise DeviceError(f"hip-python cannot be imported: {error}. Install cktune again.") from error
    # It looks for a runtime at its first call, misses some installations, and has no setting for a file.
    search, paths.get_library_path = paths.get_library_path, lambda _: os.fsencode(library)
    try:
        hip.hipGetDeviceCount()
    finally:
        paths.get_library_path = search
    return hip


class HipDriver(Driver):
    kind = "hip"
    # `stream` is the default, since repeated graph timing has aborted processes on ROCm 7.1.
    timers = ("stream", "graph")

    def __init__(self) -> None:
        self._library = load_runtime()
        self._hip = _bind(self._library)
        status, self.count = self._hip.hipGetDeviceCount()
        if status or not self.count:
            raise DeviceError(
                f"The HIP runtime finds no GPU ({status.name}). Give this process /dev/kfd and /dev/dri (the "
                "`render` group; in Docker, `--device`) and check HIP_VISIBLE_DEVICES."
            )

    def card(self, index: int) -> Card:
        found = _checked(self._hip.hipGetDeviceProperties(index))
        arch = str(found.gcnArchName)
        place = (found.pciDomainID, found.pciBusID, found.pciDeviceID)
        bus_id = amdgpu.card_address(str(_checked(self._hip.hipDeviceGetPCIBusId(_BUS_ID_BYTES, index))))
        modes = amdgpu.partition_modes(bus_id)
        # On RDNA the runtime counts work-group processors, which are two compute units each.
        compute_units = found.multiProcessorCount * (1 if arch.startswith("gfx9") else 2)
        return Card(
            name=str(found.name),
            arch=arch,
            compute_units=compute_units,
            cache_bytes=found.l2CacheSize,
            pci_id=amdgpu.pci_id(*place),
            bus_id=bus_id,
            # The partition modes change a kernel's time as a driver does, so they go in its version.
            driver=", ".join([amdgpu.driver_version(), *modes]),
            runtime=f"HIP {_checked(self._hip.hipRuntimeGetVersion())}",
            library=str(self._library),
            is_partition=amdgpu.is_partitioned(modes),
        )

    def utilisation(self, card: Card) -> int:
        return amdgpu.utilisation(card.bus_id, is_rdna=not card.arch.startswith("gfx9"))

    def select(self, index: int) -> None:
        _checked(self._hip.hipSetDevice(index))

    def free_bytes(self) -> int:
        return int(_checked(self._hip.hipMemGetInfo()[:2]))

    def allocate(self, size: int) -> int:
        return int(_checked(self._hip.hipMalloc(size)))

    def free(self, address: int) -> None:
        _checked(self._hip.hipFree(address))

    def allocate_mapped(self, size: int) -> tuple[int, int]:
        host = int(_checked(self._hip.hipHostMalloc(size, _MAPPED_AND_COHERENT)))
        return host, int(_checked(self._hip.hipHostGetDevicePointer(host, 0)))

    def upload(self, address: int, host: int, size: int) -> None:
        _checked(self._hip.hipMemcpyHtoD(address, host, size))

    def download(self, host: int, address: int, size: int) -> None:
        _checked(self._hip.hipMemcpyDtoH(host, address, size))

    def load(self, image: bytes) -> Handle:
        return _checked(self._hip.hipModuleLoadData(image))

    def function(self, module: Handle, symbol: str, dynamic_lds: int) -> Handle:
        return _checked(self._hip.hipModuleGetFunction(module, symbol.encode()))

    def pack(self, arguments: bytes) -> Any:
        return (_struct_of(len(arguments) // 8).from_buffer_copy(arguments),)

    def words(self, packed: Any) -> Any:
        return packed[0].words

    def launch(self, call: Call, stream: Handle) -> None:
        block = call.block or (call.threads, 1, 1)
        if call.grid[0] * block[0] >= 1 << 32:
            raise LaunchError("a grid of 2^32 threads or more along one axis")
        shape = (*call.grid, *block, call.dynamic_lds)
        _checked(self._hip.hipModuleLaunchKernel(call.function, *shape, stream, None, call.arguments))

    def create_stream(self) -> Handle:
        return _checked(self._hip.hipStreamCreate())

    def synchronize(self, stream: Handle) -> None:
        _checked(self._hip.hipStreamSynchronize(stream))

    def create_event(self) -> Handle:
        return _checked(self._hip.hipEventCreateWithFlags(_EVENT_DISABLE_SYSTEM_FENCE))

    def record(self, event: Handle, stream: Handle) -> None:
        _checked(self._hip.hipEventRecord(event, stream))

    def elapsed_ms(self, start: Handle, stop: Handle) -> float:
        return float(_checked(self._hip.hipEventElapsedTime(start, stop)))

    def begin_capture(self, stream: Handle) -> None:
        mode = self._hip.hipStreamCaptureMode.hipStreamCaptureModeThreadLocal
        _checked(self._hip.hipStreamBeginCapture(stream, mode))

    def end_capture(self, stream: Handle) -> Handle:
        graph = _checked(self._hip.hipStreamEndCapture(stream))
        executable = _checked(self._hip.hipGraphInstantiateWithFlags(graph, 0))
        _checked(self._hip.hipGraphDestroy(graph))
        return executable

    def launch_graph(self, graph: Handle, stream: Handle) -> None:
        _checked(self._hip.hipGraphLaunch(graph, stream))

    def destroy_graph(self, graph: Handle) -> None:
        _checked(self._hip.hipGraphExecDestroy(graph))
