"""Binds a plan's Python call to a device's memory, as `LoadedKernels` binds a launch."""

import traceback
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

from cktune.bench.python.memory import GpuMemory, HostMemory
from cktune.bench.python.triton_kernels import NotCompiled, StopCall, TritonKernels, compile_reason
from cktune.build.resources import worst_resources
from cktune.core.errors import CktuneError, one_line_of
from cktune.core.plan import PythonCall
from cktune.core.records import Resources
from cktune.devices.device import Device, LaunchError
from cktune.devices.gpu import Gpu
from cktune.spec.arrays import as_bytes, dtype_name, dtype_of, is_torch, pack, packed_name, to_numpy, to_torch
from cktune.spec.tensor import HELD_AS_BYTES, Tensor, is_float

Places = Mapping[str, tuple[Tensor, int]]
"""Each tensor and its address, by name."""


class KernelRefused(LaunchError):
    """Triton would not compile or load a kernel. The device is still usable."""


@dataclass(frozen=True)
class WarmUp:
    """What the first call of a plan revealed."""

    resources: Resources | None = None
    """The resources of the Triton kernels that it launched."""
    returned: Mapping[str, str] = field(default_factory=dict)
    """The dtype of each output that it returned."""


class PythonCalls:
    """Makes Python calls on one device. They raise LaunchError, or NotCompiled for Triton."""

    def __init__(self, device: Device) -> None:
        self.triton = TritonKernels()
        self._device = device
        self._array = cache(lambda tensor, address, library: self._memory.array(tensor, address, library))
        self._latest_results: deque[object] = deque()

    def warm_up(self, call: PythonCall, places: Places) -> WarmUp:
        with self.triton.recording() as launched:
            results = self._run(call, self._arrays(call, places))
        self._device.synchronize()
        returned = {name: dtype_name(result) or "" for name, result in results.items()}
        return WarmUp(worst_resources(launched, self._device.description.target), returned)

    def for_check(self, call: PythonCall, places: Places) -> Callable[[], None]:
        """Returns a function that makes the call, and copies what that returns into the outputs."""
        arrays = self._arrays(call, places)

        def run() -> None:
            for name, result in self._run(call, arrays).items():
                _store(name, result, self._array(*places[name], call.on_cpu))

        return run

    def for_timing(self, call: PythonCall, places: Places, copies: int) -> Callable[[], None]:
        """Returns a function that makes the call and nothing else."""
        return partial(self._run_and_keep, call, self._arrays(call, places), copies)

    def allocating(self, byte: int) -> AbstractContextManager[None]:
        """Within it, memory that a call allocates for itself starts out holding `byte`."""
        return self._memory.allocating(byte)

    def forget_problem(self) -> None:
        if self._array.cache_info().currsize:
            self._array.cache_clear()
            self._latest_results.clear()
            self._memory.release()

    @cached_property
    def _memory(self) -> HostMemory:
        return GpuMemory(self._device) if isinstance(self._device, Gpu) else HostMemory()

    def _arrays(self, call: PythonCall, places: Places) -> dict[str, Any]:
        return {name: self._array(*places[name], call.on_cpu) for name in call.tensors or places}

    def _run_and_keep(self, call: PythonCall, arrays: Mapping[str, Any], copies: int) -> None:
        # Outputs that a call allocates must rotate as the others do, or they would stay in the cache.
        self._latest_results.append(self._run(call, arrays))
        while len(self._latest_results) >= copies:
            self._latest_results.popleft()

    def _run(self, call: PythonCall, arrays: Mapping[str, Any]) -> Mapping[str, Any]:
        try:
            return call.function(arrays, **call.keywords)
        except StopCall as stop:
            raise NotCompiled(*stop.args) from None
        except CktuneError:
            raise
        except Exception as error:
            if self.triton.is_compile_error(error):
                raise KernelRefused(compile_reason(error)) from None
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise LaunchError(f"{one_line_of(error)} (at {place.filename}:{place.lineno})") from None


def _store(name: str, result: Any, output: Any) -> None:
    if packed_name(result) and result.shape[-1] % 2 == 0:
        result = pack(result)
    # Either side may hold packed values or e8m0 scales as plain bytes.
    if {dtype_name(result), dtype_name(output)} <= {*HELD_AS_BYTES, "uint8"}:
        result, output = as_bytes(result), as_bytes(output)
    if tuple(result.shape) != tuple(output.shape):
        raise LaunchError(
            f"it returned {name} with the shape {tuple(result.shape)}, not {tuple(output.shape)}"
        )
    if is_float(dtype_of(result)) and not is_float(dtype_of(output)):
        raise LaunchError(f"it returned {name} as {dtype_of(result)}, not {dtype_of(output)}")
    if dtype_name(result) == "fp4x2":
        raise LaunchError(f"it returned {name} as packed fp4, not {dtype_of(output)}")
    if is_torch(output):
        output.copy_(result.detach() if is_torch(result) else to_torch(result.copy()))
    else:
        output[...] = to_numpy(result)
