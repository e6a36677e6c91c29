"""Runs the host build of a kernel, one fiber per lane, with a target's wave size and lane layouts."""

import ctypes
import mmap
import os
import platform
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cktune.core.records import DeviceId
from cktune.core.target import MAX_THREADS
from cktune.devices.device import Call, Device, DeviceInfo, LaunchError, Queued, Region, StrayAccess
from cktune.devices.targets import find_target

# Few enough compute units that a persistent grid has to loop even over a small problem.
_COMPUTE_UNITS = 2
# Not a multiple of the page, or the tops of all stacks would fall into one cache set.
_STACK_BYTES = 256 * 1024 + 192

# Allocations lie this far apart, so that not even a wrapped 32-bit index takes a kernel from one to another.
_FIRST_ADDRESS, _SPACING, _SPACED_ALLOCATIONS = 1 << 44, (1 << 36) + (1_000_003 << 12), 800
_STRAY_ACCESS = b"an access outside the tensors"

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_long
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


class _AccessRules(ctypes.Structure):
    """The ctypes mirror of `tile::host::AccessRules`."""

    _fields_ = (
        ("regions", ctypes.POINTER(ctypes.c_uint64)),
        ("count", ctypes.c_uint64),
        ("stray_address", ctypes.c_uint64),
        ("stray_is_write", ctypes.c_uint64),
    )


class _Launch(ctypes.Structure):
    """The ctypes mirror of `tile::host::Launch`."""

    _fields_ = (
        ("arguments", ctypes.POINTER(ctypes.c_uint64)),
        ("stacks", ctypes.c_void_p),
        ("stack_bytes", ctypes.c_uint64),
        ("grid", ctypes.c_uint32 * 3),
        ("lds_bytes", ctypes.c_uint32),
        ("reverse", ctypes.c_uint32),
        ("access_rules", ctypes.POINTER(_AccessRules)),
    )


class Cpu(Device):
    """A device that emulates a GPU target on the host."""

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
        self._sizes: dict[int, int] = {}
        self._stack_memory = mmap.mmap(-1, MAX_THREADS * _STACK_BYTES, flags=mmap.MAP_PRIVATE)
        self._stacks = ctypes.addressof(ctypes.c_char.from_buffer(self._stack_memory))
        # The loader identifies a library by its path, so this counter gives each one a new path.
        self._libraries = 0

    def allocate(self, size: int) -> int:
        places = range(_FIRST_ADDRESS, _FIRST_ADDRESS + _SPACED_ALLOCATIONS * _SPACING, _SPACING)
        # Python's own mmap takes no address. The system picks another where this one is taken.
        hint = next((place for place in places if place not in self._sizes), None)
        size, flags = max(size, 1), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        address: int = _libc.mmap(
            hint, min(size, sys.maxsize), mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0
        )
        if address == -1:
            raise LaunchError(f"out of memory for {size} bytes")
        self._sizes[address] = size
        return address

    def free(self, address: int) -> None:
        _libc.munmap(address, self._sizes.pop(address))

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

    def launch(
        self, calls: Sequence[Queued], *, reverse: bool = False, regions: Sequence[Region] = ()
    ) -> None:
        words = [word for region in regions for word in region]
        rules = _AccessRules((ctypes.c_uint64 * len(words))(*words), len(regions))
        for call in calls:
            if not isinstance(call, Call):
                call()
                continue
            launch = _Launch(call.arguments, self._stacks, _STACK_BYTES, call.grid, call.dynamic_lds, reverse)
            launch.access_rules = ctypes.pointer(rules) if regions else None
            if (fault := call.function(ctypes.byref(launch))) == _STRAY_ACCESS:
                raise StrayAccess(rules.stray_address, bool(rules.stray_is_write))
            if fault:
                raise LaunchError(fault.decode())

    def synchronize(self) -> None:
        """Does nothing, since `launch` returns only when its kernels have ended."""
