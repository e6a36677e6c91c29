"""Shows a device's memory to Python as arrays, and fills the memory that Python may be given next."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from cktune.devices.gpu import Gpu
from cktune.spec.arrays import to_torch, torch_dtype
from cktune.spec.tensor import Tensor

_M_PERTURB = -6


class HostMemory:
    """The memory of the cpu device."""

    def array(self, tensor: Tensor, address: int, library: str) -> Any:
        span = np.frombuffer(
            memoryview((ctypes.c_char * tensor.span_bytes).from_address(address)), tensor.numpy
        )
        strides = [stride * span.itemsize for stride in tensor.strides]
        array = np.lib.stride_tricks.as_strided(span, tensor.shape, strides)
        return to_torch(array) if library == "torch" else array

    @contextmanager
    def allocating(self, byte: int) -> Iterator[None]:
        """Within it, memory that is newly allocated holds `byte`."""
        mallopt = ctypes.CDLL(None).mallopt
        # glibc fills with the complement of the low byte, and takes 0 for off.
        mallopt(_M_PERTURB, 0x100 | byte ^ 0xFF)
        try:
            yield
        finally:
            mallopt(_M_PERTURB, 0)

    def release(self) -> None:
        """Gives back the memory that an allocator keeps for later."""


class GpuMemory(HostMemory):
    """A GPU's memory as PyTorch's tensors. It makes the device's stream PyTorch's current one."""

    def __init__(self, gpu: Gpu) -> None:
        import torch

        self._torch = torch
        torch.cuda.set_device(gpu.index)
        torch.cuda.set_stream(torch.cuda.ExternalStream(int(gpu.stream)))

    def array(self, tensor: Tensor, address: int, library: str) -> Any:
        span = self._bytes(address, tensor.span_bytes).view(torch_dtype(tensor.numpy))
        return span.as_strided(tensor.shape, tensor.strides)

    @contextmanager
    def allocating(self, byte: int) -> Iterator[None]:
        # PyTorch's allocator hands out the blocks of earlier calls again, right answers and all.
        for segment in self._torch.cuda.memory_snapshot():
            address = segment["address"]
            # The pools of captured graphs have other numbers, and no plain call gets their blocks.
            for block in () if any(segment["segment_pool_id"]) else segment["blocks"]:
                if block["state"] == "inactive":
                    self._bytes(address, block["size"]).fill_(byte)
                address += block["size"]
        yield

    def release(self) -> None:
        self._torch.cuda.empty_cache()

    def _bytes(self, address: int, size: int) -> Any:
        # PyTorch for ROCm reads this interface too.
        interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
        return self._torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
