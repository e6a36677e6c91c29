"""Runs the host build of a kernel, one fiber per lane, with a target's wave size and lane layouts."""

import ctypes
import mmap
import os
import platform
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cktune.core.records import DeviceId
from cktune.core.target import MAX_THREADS
from cktune.devices.device import Call, Device, DeviceInfo, LaunchError
from cktune.devices.targets import find_target

# Few enough compute units that a persistent grid has to loop even over a small problem.
_COMPUTE_UNITS = 2
# Not a multiple of the page, or the tops of all stacks would fall into one cache set.
_STACK_BYTES = 256 * 1024 + 192


class _Launch(ctypes.Structure):
    """The ctypes mirror of `tile::host::Launch`."""

    _fields_ = (
        ("arguments", ctypes.POINTER(ctypes.c_uint64)),
        ("stacks", ctypes.c_void_p),
        ("stack_bytes", ctypes.c_uint64),
        ("grid", ctypes.c_uint32 * 3),
        ("lds_bytes", ctypes.c_uint32),
        ("reverse", ctypes.c_uint32),
    )


class Cpu(Device):
    """A device that emulates a GPU target on the host."""

    wave_orders = (False, True)

    def __init__(self, arch: str) -> None:
        target = replace(find_target(arch), compute_units=_COMPUTE_UNITS, peak_tflops=None)
        self.description = DeviceInfo(
            identity=DeviceId(
                "cpu", target.arch, _COMPUTE_UNITS, "0000:0000", f"CPU emulating {target.arch}"
            ),
            target=target,
            driver=platform.machine(),
            runtime="fibers",
            timers=("host",),
            free_bytes=os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2,
            name=f"cpu:{target.arch}",
        )
        self._maps: dict[int, mmap.mmap] = {}
        self._stacks = self.allocate(MAX_THREADS * _STACK_BYTES)
        # The loader identifies a library by its path, so this counter gives each one a new path.
        self._libraries = 0

    def allocate(self, size: int) -> int:
        try:
            memory = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError) as error:
            raise LaunchError(f"out of memory for {size} bytes") from error
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self._maps[address] = memory
        return address

    def free(self, address: int) -> None:
        self._maps.pop(address).close()

    def upload(self, address: int, data: bytes) -> None:
        ctypes.memmove(address, data, len(data))

    def download(self, address: int, size: int) -> bytes:
        return bytes((ctypes.c_char * size).from_address(address))

    def load(self, image: bytes) -> Any:
        self._libraries += 1
        with tempfile.NamedTemporaryFile(prefix=f"cktune-{self._libraries}-", suffix=".so") as file:
            file.write(image)
            file.flush()
            try:
                return ctypes.CDLL(file.name)
            except OSError as error:
                raise LaunchError(str(error)) from error

    def function(self, module: Any, symbol: str, dynamic_lds: int) -> Any:
        if dynamic_lds > self.description.target.lds_bytes:
            raise LaunchError(f"{dynamic_lds} bytes of LDS are more than a block may have")
        function = module[symbol]
        function.restype = ctypes.c_char_p
        return function

    def pack(self, arguments: bytes) -> Any:
        return (ctypes.c_uint64 * (len(arguments) // 8)).from_buffer_copy(arguments)

    def words(self, packed: Any) -> Any:
        return packed

    def launch(self, calls: Sequence[Call], *, reverse: bool = False) -> None:
        for call in calls:
            launch = _Launch(call.arguments, self._stacks, _STACK_BYTES, call.grid, call.dynamic_lds, reverse)
            if fault := call.function(ctypes.byref(launch)):
                raise LaunchError(fault.decode())

    def synchronize(self) -> None:
        """Does nothing, since `launch` returns only when its kernels have ended."""
