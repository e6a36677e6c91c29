"""The stand-in's side of each HIP call.

Settings, as HIP_STAND_IN_<NAME>: ARCHS (one for each GPU), DOMAIN (of their bus addresses), SOURCES,
JOURNAL (a file that gets each launch's kernel, first argument and whether it was timed), LAUNCH_DELAY
(seconds that the host loses in each launch), BLOCKING (launches return only when they have ended) and
TIME_SCALE (multiplies every kernel's made-up time). PARTITIONS makes the GPUs functions of one card, SYSFS
is a folder that stands for /sys, and FAULT makes the kernels with that in their names abort as ROCm does.
"""

import ctypes
import os
import resource
import struct
import time
import traceback
import zlib
from functools import cache
from pathlib import Path

from cktune.build.amd_metadata import read_kernels
from cktune.build.cache import CacheDirectory
from cktune.build.clang import HostClang
from cktune.devices import amdgpu
from cktune.devices.cpu import Cpu
from cktune.devices.device import Call, LaunchError

INVALID_VALUE, NO_DEVICE, WRONG_ARCHITECTURE, NOT_FOUND, UNKNOWN = 1, 100, 209, 500, 999
DISABLE_SYSTEM_FENCE = 0x20000000
ELF_MACHINES = {"gfx90a": 0x3F, "gfx942": 0x4C, "gfx950": 0x4F, "gfx1100": 0x41, "gfx1201": 0x4E}


class HipError(Exception):
    pass


def setting(name, default=""):
    return os.environ.get(f"HIP_STAND_IN_{name}", default)


def put(address, value, c_type=ctypes.c_int64):
    c_type.from_address(address).value = value


def require(condition, status=INVALID_VALUE):
    if not condition:
        raise HipError(status)


def low32(argument):
    return argument & 0xFFFFFFFF


def library_file():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return next(line.split(maxsplit=5)[-1] for line in lines if "/libamdhip64.so" in line)


def version_of(file):
    return zlib.crc32(str(file).encode()) % 100_000


def abort_on_fault():
    os.write(2, b"Memory access fault by GPU node-2 on address 0x7f00. Reason: Page not present.\n")
    if resource.getrlimit(resource.RLIMIT_CORE)[0]:
        Path(f"gpucore.{os.getpid()}").touch()
    os.write(2, b"GPU core dump skipped or written\n")
    os.abort()


class Runtime:
    def __init__(self):
        archs = [arch for arch in setting("ARCHS").split(",") if arch]
        visible = os.environ.get("HIP_VISIBLE_DEVICES")
        self.slots = range(len(archs)) if visible is None else [int(i) for i in visible.split(",") if i]
        self.archs = [archs[slot] for slot in self.slots]
        self.handles = [None]
        self.clock = 0.0
        self.queue = []
        self.gate = None
        self.capture = None

    @property
    def timing(self):
        return bool(self.gate) or self.capture is not None

    def handle(self, address, thing):
        self.handles.append(thing)
        put(address, len(self.handles) - 1)

    def hipGetDeviceCount(self, count, *_):
        put(count, len(self.archs), ctypes.c_int)
        require(self.archs, NO_DEVICE)

    def hipGetDevicePropertiesR0600(self, address, index, *_):
        from hip import hip

        properties, arch = hip.hipDeviceProp_t.fromObj(address), self.archs[low32(index)]
        ctypes.memset(address, 0, properties.c_sizeof())
        properties.multiProcessorCount, properties.l2CacheSize = 4, 4 << 20
        properties.pciBusID = self.bus_and_function(index)[0]
        properties.pciDomainID = int(setting("DOMAIN", "0"))
        # The offsets of `name` and `gcnArchName`, which the bindings cannot set.
        for offset, text in ((0, b"Stand-in [bold]GPU"), (1160, f"{arch}:sramecc+:xnack-".encode())):
            ctypes.memmove(address + offset, text, len(text))

    def bus_and_function(self, index):
        slot = self.slots[low32(index)]
        return (0, slot) if setting("PARTITIONS") else (slot, 0)

    def hipDeviceGetPCIBusId(self, address, _length, index, *_):
        text = "{:04x}:{:02x}:00.{}\0".format(int(setting("DOMAIN", "0")), *self.bus_and_function(index))
        ctypes.memmove(address, text.encode(), len(text))

    def hipRuntimeGetVersion(self, version, *_):
        """Each copy of the library has a version of its own."""
        put(version, version_of(library_file()), ctypes.c_int)

    def hipSetDevice(self, index, *_):
        self.arch = self.archs[low32(index)]
        self.cpu = Cpu(self.arch)

    def hipMemGetInfo(self, free, total, *_):
        put(free, 8 << 30)
        put(total, 8 << 30)

    def hipMalloc(self, pointer, size, *_):
        put(pointer, self.cpu.allocate(size))

    hipHostMalloc = hipMalloc

    def hipHostGetDevicePointer(self, pointer, host, *_):
        put(pointer, host)

    def hipFree(self, address, *_):
        self.cpu.free(address)

    def hipMemcpyHtoD(self, destination, source, size, *_):
        ctypes.memmove(destination, source, size)

    hipMemcpyDtoH = hipMemcpyHtoD

    def hipModuleLoadData(self, module, image, *_):
        sections, flags, entry_size, entries = struct.unpack_from("<QI6xHH", ctypes.string_at(image, 64), 40)
        require(flags & 0xFF == ELF_MACHINES[self.arch], WRONG_ARCHITECTURE)
        self.handle(module, read_kernels(ctypes.string_at(image, sections + entry_size * entries)))

    def hipModuleGetFunction(self, function, module, name, *_):
        kernel = self.handles[module].get(ctypes.string_at(name).decode())
        require(kernel, NOT_FOUND)
        self.handle(function, kernel)

    def hipModuleLaunchKernel(self, function, *rest):
        kernel, (x, y, z, threads, block_y, block_z, lds) = self.handles[function], map(low32, rest[:7])
        _, buffer, _, size = (ctypes.c_int64 * 4).from_address(rest[9])
        arguments = ctypes.string_at(buffer, ctypes.c_int64.from_address(size).value)
        explicit = [a for a in kernel[".args"] if not a[".value_kind"].startswith("hidden")]
        require(not rest[8] and [len(arguments)] == [argument[".size"] for argument in explicit])
        require((threads, block_y, block_z) == (kernel[".max_flat_workgroup_size"], 1, 1))
        require(min(x, y, z) > 0 and x * threads < 1 << 32)
        require(lds + kernel[".group_segment_fixed_size"] <= self.cpu.description.target.lds_bytes)
        name = kernel[".name"]
        if journal := setting("JOURNAL"):
            with Path(journal).open("a") as file:
                print(name, struct.unpack_from("<Q", arguments)[0], "timed" * self.timing, file=file)
        if setting("FAULT") and setting("FAULT") in name:
            abort_on_fault()
        if delay := setting("LAUNCH_DELAY"):
            time.sleep(float(delay))
        if name.startswith("gate_"):
            self.gate = (ctypes.c_uint32 * 2).from_address(struct.unpack_from("<Q", arguments)[0])
            self.gate[1] = bool(setting("BLOCKING"))
            return
        if not self.timing:
            # Nobody looks at what timed launches compute, so only the others are run.
            self.cpu.launch(
                [Call(self.host_function(name), (x, y, z), threads, lds, self.cpu.pack(arguments))]
            )
        self.enqueue((2 + zlib.crc32(name.encode()) % 1000 / 100) * float(setting("TIME_SCALE", "1")))

    def enqueue(self, operation):
        """A kernel's microseconds, or an event."""
        if self.capture is not None:
            self.capture.append(operation)
        elif self.gate:
            self.queue.append(operation)
        else:
            self.drain([operation])

    def drain(self, operations):
        """The device can start on an operation no earlier than the host hands it over."""
        self.clock = max(self.clock, time.perf_counter() * 1e6)
        for operation in operations:
            if isinstance(operation, list):
                operation[:] = [self.clock]
            else:
                self.clock += operation

    def hipStreamSynchronize(self, *_):
        require(not self.gate or self.gate[0], UNKNOWN)
        self.drain(self.queue)
        self.queue, self.gate = [], None

    def hipStreamCreate(self, address, *_):
        self.handle(address, [])

    def hipEventCreateWithFlags(self, address, flags, *_):
        require(low32(flags) == DISABLE_SYSTEM_FENCE)
        self.handle(address, [])

    def hipEventRecord(self, event, *_):
        self.enqueue(self.handles[event])

    def hipEventElapsedTime(self, milliseconds, start, stop, *_):
        put(milliseconds, (self.handles[stop][0] - self.handles[start][0]) / 1e3, ctypes.c_float)

    def hipStreamBeginCapture(self, *_):
        self.capture = []

    def hipStreamEndCapture(self, _stream, graph, *_):
        self.handle(graph, self.capture)
        self.capture = None

    def hipGraphInstantiateWithFlags(self, executable, graph, *_):
        self.handle(executable, self.handles[graph])

    def hipGraphLaunch(self, graph, *_):
        for operation in self.handles[graph]:
            self.enqueue(operation)

    def hipGraphDestroy(self, graph, *_):
        require(self.handles[graph] is not None)
        self.handles[graph] = None

    hipGraphExecDestroy = hipGraphDestroy

    @cache  # noqa: B019
    def host_function(self, name):
        code = next(filter(None, (directory.find(name) for directory in self.directories())), None)
        require(code, UNKNOWN)
        return self.cpu.function(self.host_module(code.image), name, 0)

    @cache  # noqa: B019
    def host_module(self, image):
        return self.cpu.load(image)

    @cache  # noqa: B019
    def directories(self):
        toolchain = HostClang(self.cpu.description.target)
        directories = [
            CacheDirectory(toolchain, Path(source)) for source in setting("SOURCES").split(os.pathsep)
        ]
        for directory in directories:
            directory.refresh()
        return directories


CALLS = sorted(name for name in vars(Runtime) if name.startswith("hip"))

runtime = Runtime()


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_int64))
def dispatch(call, arguments):
    try:
        getattr(runtime, CALLS[call])(*arguments[:11])
    except HipError as error:
        return error.args[0]
    except LaunchError:
        return INVALID_VALUE
    except Exception:
        traceback.print_exc()
        return UNKNOWN
    return 0


def attach():
    library = ctypes.CDLL(library_file())
    amdgpu.SYSFS = Path(setting("SYSFS", amdgpu.SYSFS))
    slot = ctypes.c_void_p.in_dll(library, "stand_in_dispatch")
    slot.value = ctypes.cast(dispatch, ctypes.c_void_p).value
