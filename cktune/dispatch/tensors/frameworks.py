"""Adapters for PyTorch, CuPy and NumPy tensors. PyTorch and CuPy are used only if already imported."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

ALIGNMENT = 256
"""What GPU allocators align to, in bytes."""

# No kernel asks for more than 16 bytes of alignment.
LOW_BITS = 15


@dataclass(frozen=True)
class View:
    """The shape, strides, dtype and device of a tensor: everything but its address."""

    shape: tuple[int, ...]
    strides: tuple[float, ...]
    """The strides in elements, not bytes."""
    dtype: str
    """The dtype's name in NumPy and ml_dtypes."""
    device: str
    """`cpu`, `hip:N` or `cuda:N`."""
    writable: bool = True


class Framework(ABC):
    """An adapter for one array library. The default methods suit tensors in host memory."""

    name: str
    allocates_under_capture = False
    """Whether memory that is allocated while a graph is captured stays reserved for that graph."""

    @staticmethod
    @abstractmethod
    def address_and_key(tensor: Any) -> tuple[int, Hashable]:
        """Returns the tensor's address and a cache key. Equal keys mean equal views, equally aligned.

        This runs on every call of a tuned kernel.
        """

    @abstractmethod
    def view(self, tensor: Any) -> View: ...

    @abstractmethod
    def allocate(self, size: int, device: str) -> Any:
        """Allocates an aligned tensor of `size` bytes, for use on the current stream."""

    def zeros(self, shape: tuple[int, ...], like: Any) -> Any:
        """Returns a tensor of zero bytes, with the dtype and device of `like`."""
        tensor = self.allocate(math.prod(shape) * like.itemsize, self.view(like).device)
        tensor[...] = 0
        return tensor.view(like.dtype).reshape(shape)

    def copy(self, source: Any, destination: Any) -> None:
        destination[...] = source

    def hold(self, tensor: Any) -> Any:
        """Returns the same memory as a constant: with no gradient, and at an address that never changes."""
        return tensor

    def unusable(self, tensor: Any) -> str | None:
        """Returns what kind of tensor this is, if it is not strided memory that a kernel can be given."""
        return None

    def on(self, index: int) -> AbstractContextManager[Any]:
        """Returns a context manager within which GPU `index` is the current one."""
        return nullcontext()

    def capturing(self) -> bool:
        """Returns whether the current GPU's current stream is being captured into a graph."""
        return False

    def accessors(self) -> tuple[Callable[[], int], Callable[[int], int]]:
        """Returns two fast functions: one gets the current GPU's index, the other its current stream."""
        raise NotImplementedError


class NumPy(Framework):
    name = "NumPy"

    @staticmethod
    def address_and_key(tensor: Any) -> tuple[int, Hashable]:
        address = tensor.ctypes.data
        return address, (
            tensor.shape,
            tensor.strides,
            tensor.dtype,
            tensor.flags.writeable,
            address & LOW_BITS,
        )

    def view(self, tensor: Any) -> View:
        return View(tensor.shape, _in_elements(tensor), str(tensor.dtype), "cpu", tensor.flags.writeable)

    def allocate(self, size: int, device: str) -> Any:
        memory = np.empty(size + ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % ALIGNMENT :][:size]


class PyTorch(Framework):
    name = "PyTorch"
    allocates_under_capture = True

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]

    @staticmethod
    def address_and_key(tensor: Any) -> tuple[int, Hashable]:
        try:
            address = tensor.data_ptr()
            low_bits = address & LOW_BITS if address else None
            return address, (tensor.shape, tensor.stride(), tensor.dtype, tensor.device, low_bits)
        except (RuntimeError, ValueError):
            # No call has been bound with this key, so the tensor goes on to `unusable`.
            return 0, None

    def unusable(self, tensor: Any) -> str | None:
        if tensor.is_nested:
            return "a nested tensor"
        if tensor.layout != self._torch.strided:
            return f"a {str(tensor.layout).removeprefix('torch.').lstrip('_')} tensor"
        address, key = self.address_and_key(tensor)
        if key is None or (all(tensor.shape) and not address):
            return "a meta tensor" if str(tensor.device) == "meta" else "a tensor with no memory of its own"
        return None

    def view(self, tensor: Any) -> View:
        # PyTorch for ROCm calls its GPUs cuda too.
        device = str(tensor.device).replace("cuda", "hip" if self._torch.version.hip else "cuda")
        return View(tuple(tensor.shape), tensor.stride(), str(tensor.dtype).removeprefix("torch."), device)

    def allocate(self, size: int, device: str) -> Any:
        return self._torch.empty(size, dtype=self._torch.uint8, device=device.replace("hip", "cuda"))

    def copy(self, source: Any, destination: Any) -> None:
        # PyTorch cannot copy some of its one-byte floats.
        dtype = self._torch.uint8 if source.itemsize == 1 else source.dtype
        destination.detach().view(dtype).copy_(source.detach().view(dtype))

    def hold(self, tensor: Any) -> Any:
        held = tensor.detach()
        # What `torch._dynamo.mark_static_address` does, without its import of the whole compiler. A compiled
        # function's CUDA graph would otherwise keep a second copy, and refill it before every replay.
        held._dynamo_static_input_type = "unguarded"
        return held

    def on(self, index: int) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = self._torch.cuda.device(index)
        return context

    def capturing(self) -> bool:
        return bool(self._torch.cuda.is_current_stream_capturing())

    def accessors(self) -> tuple[Callable[[], int], Callable[[int], int]]:
        # Triton and torch.compile use these too. The public `current_stream` costs as much as a launch.
        return self._torch._C._cuda_getDevice, self._torch._C._cuda_getCurrentRawStream


class CuPy(Framework):
    name = "CuPy"

    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]

    @staticmethod
    def address_and_key(tensor: Any) -> tuple[int, Hashable]:
        data = tensor.data
        return data.ptr, (tensor.shape, tensor.strides, tensor.dtype, data.device_id, data.ptr & LOW_BITS)

    def view(self, tensor: Any) -> View:
        device = f"{'hip' if self._cupy.cuda.runtime.is_hip else 'cuda'}:{tensor.data.device_id}"
        return View(tensor.shape, _in_elements(tensor), str(tensor.dtype), device)

    def allocate(self, size: int, device: str) -> Any:
        with self.on(int(device.partition(":")[2])):
            return self._cupy.empty(size, np.uint8)

    def on(self, index: int) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = self._cupy.cuda.Device(index)
        return context

    def capturing(self) -> bool:
        stream = self._cupy.cuda.get_current_stream()
        # The null stream cannot be captured, and HIP returns an error if asked about it.
        return bool(stream.ptr and stream.is_capturing())

    def accessors(self) -> tuple[Callable[[], int], Callable[[int], int]]:
        current_stream = self._cupy.cuda.get_current_stream
        return self._cupy.cuda.runtime.getDevice, lambda _: current_stream().ptr


_TENSOR_TYPES: tuple[tuple[str, str, type[Framework]], ...] = (
    ("torch", "Tensor", PyTorch),
    ("cupy", "ndarray", CuPy),
    ("numpy", "ndarray", NumPy),
)


def framework_of(value: object) -> Framework | None:
    """Returns the adapter for the library that `value` is a tensor of, or None if it is not a tensor."""
    for module, name, framework in _TENSOR_TYPES:
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return framework()
    return None


def _in_elements(array: Any) -> tuple[float, ...]:
    return tuple(stride / array.itemsize for stride in array.strides)
