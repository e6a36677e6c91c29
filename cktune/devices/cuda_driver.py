"""The CUDA driver calls, made through cuda-bindings."""

import ctypes
from typing import Any

from cktune.core.errors import DeviceError
from cktune.devices.device import Call, DeviceFault, LaunchError, NoRuntimeError
from cktune.devices.driver import Card, Driver, Handle

# Illegal address, watchdog, assertion, and the exceptions from stack error to launch failure.
_FAULTS = {700, 702, 710, *range(714, 720)}
_MAPPED = 0x2


def _checked(result: tuple[Any, ...]) -> Any:
    """Returns the value in a call's `(status, value)` result, or raises the error for its status."""
    status = result[0]
    if status:
        raise (DeviceFault if int(status) in _FAULTS else LaunchError)(status.name)
    return result[-1]


class CudaDriver(Driver):
    kind = "cuda"
    timers = ("graph", "stream")

    def __init__(self) -> None:
        try:
            ctypes.CDLL("libcuda.so.1")
            from cuda.bindings import driver
        except (ImportError, OSError) as error:
            raise NoRuntimeError("No NVIDIA driver (libcuda.so.1) was found. Install one.") from error
        (status,) = driver.cuInit(0)
        if status:
            raise DeviceError(
                f"The NVIDIA driver finds no GPU ({status.name}). Check `nvidia-smi` and "
                "CUDA_VISIBLE_DEVICES (in Docker, `--gpus`)."
            )
        self._cuda = driver
        self.count = _checked(driver.cuDeviceGetCount())

    def card(self, index: int) -> Card:
        import pynvml

        def attribute(name: str) -> int:
            key = getattr(self._cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_checked(self._cuda.cuDeviceGetAttribute(key, index)))

        bus_id = "{:04x}:{:02x}:{:02x}.0".format(
            *(attribute(f"PCI_{p}_ID") for p in ("DOMAIN", "BUS", "DEVICE"))
        )
        try:
            pynvml.nvmlInit()
            ids = pynvml.nvmlDeviceGetPciInfo(pynvml.nvmlDeviceGetHandleByPciBusId(bus_id)).pciDeviceId
            version = pynvml.nvmlSystemGetDriverVersion()
        except pynvml.NVMLError as error:
            raise DeviceError(
                f"NVML cannot identify the GPU ({error}). Check that `nvidia-smi` works."
            ) from error
        return Card(
            name=_checked(self._cuda.cuDeviceGetName(256, index)).partition(b"\0")[0].decode(),
            arch=f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}",
            compute_units=attribute("MULTIPROCESSOR_COUNT"),
            cache_bytes=attribute("L2_CACHE_SIZE"),
            pci_id=f"{ids & 0xFFFF:04x}:{ids >> 16:04x}",
            bus_id=bus_id,
            driver=f"nvidia {version}",
            runtime=f"CUDA {_checked(self._cuda.cuDriverGetVersion())}",
        )

    def utilisation(self, card: Card) -> int:
        import pynvml

        try:
            return int(
                pynvml.nvmlDeviceGetUtilizationRates(pynvml.nvmlDeviceGetHandleByPciBusId(card.bus_id)).gpu
            )
        except pynvml.NVMLError:
            return 0

    def select(self, index: int) -> None:
        _checked(self._cuda.cuCtxSetCurrent(_checked(self._cuda.cuDevicePrimaryCtxRetain(index))))

    def free_bytes(self) -> int:
        return int(_checked(self._cuda.cuMemGetInfo()[:2]))

    def allocate(self, size: int) -> int:
        return int(_checked(self._cuda.cuMemAlloc(size)))

    def free(self, address: int) -> None:
        _checked(self._cuda.cuMemFree(address))

    def allocate_mapped(self, size: int) -> tuple[int, int]:
        host = int(_checked(self._cuda.cuMemHostAlloc(size, _MAPPED)))
        return host, int(_checked(self._cuda.cuMemHostGetDevicePointer(host, 0)))

    def upload(self, address: int, host: int, size: int) -> None:
        _checked(self._cuda.cuMemcpyHtoD(address, host, size))

    def download(self, host: int, address: int, size: int) -> None:
        _checked(self._cuda.cuMemcpyDtoH(host, address, size))

    def load(self, image: bytes) -> Handle:
        return _checked(self._cuda.cuModuleLoadData(image))

    def function(self, module: Handle, symbol: str, dynamic_lds: int) -> Handle:
        function = _checked(self._cuda.cuModuleGetFunction(module, symbol.encode()))
        if dynamic_lds:
            limit = self._cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            # One kernel can serve plans that ask for different amounts, so the limit only ever rises.
            if dynamic_lds > _checked(self._cuda.cuFuncGetAttribute(limit, function)):
                _checked(self._cuda.cuFuncSetAttribute(function, limit, dynamic_lds))
        return function

    def pack(self, arguments: bytes) -> Any:
        words = (ctypes.c_uint64 * (len(arguments) // 8)).from_buffer_copy(arguments)
        pointers = (ctypes.c_void_p * 1)(ctypes.addressof(words))
        return ctypes.addressof(pointers), pointers, words

    def words(self, packed: Any) -> Any:
        return packed[2]

    def launch(self, call: Call, stream: Handle) -> None:
        shape = (*call.grid, *(call.block or (call.threads, 1, 1)), call.dynamic_lds)
        _checked(self._cuda.cuLaunchKernel(call.function, *shape, stream, call.arguments[0], 0))

    def create_stream(self) -> Handle:
        return _checked(self._cuda.cuStreamCreate(0))

    def synchronize(self, stream: Handle) -> None:
        _checked(self._cuda.cuStreamSynchronize(stream))

    def create_event(self) -> Handle:
        return _checked(self._cuda.cuEventCreate(0))

    def record(self, event: Handle, stream: Handle) -> None:
        _checked(self._cuda.cuEventRecord(event, stream))

    def elapsed_ms(self, start: Handle, stop: Handle) -> float:
        return float(_checked(self._cuda.cuEventElapsedTime(start, stop)))

    def begin_capture(self, stream: Handle) -> None:
        mode = self._cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _checked(self._cuda.cuStreamBeginCapture(stream, mode))

    def end_capture(self, stream: Handle) -> Handle:
        graph = _checked(self._cuda.cuStreamEndCapture(stream))
        executable = _checked(self._cuda.cuGraphInstantiate(graph, 0))
        _checked(self._cuda.cuGraphDestroy(graph))
        # Upload now, or the first launch would do it between the timing events.
        _checked(self._cuda.cuGraphUpload(executable, stream))
        return executable

    def launch_graph(self, graph: Handle, stream: Handle) -> None:
        _checked(self._cuda.cuGraphLaunch(graph, stream))

    def destroy_graph(self, graph: Handle) -> None:
        _checked(self._cuda.cuGraphExecDestroy(graph))
