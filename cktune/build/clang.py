"""Compiles for AMD GPUs and for the host, with the clang and lld in the ziglang package."""

import importlib.metadata
import importlib.util
import platform
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from cktune.build.amd_metadata import read_usage
from cktune.build.toolchain import UNIT, Toolchain, target_macros
from cktune.core.errors import DeviceError
from cktune.core.plan import Usage

_PINNED_VERSION = "0.17.1"
_COMMON = ["-std=c++20", "-fno-strict-aliasing", "-fno-color-diagnostics"]
# Calls the hooks of tile/platform/host/access_check.hpp before each access, except to plain variables.
_ACCESS_HOOKS = [
    *("-fsanitize=kernel-hwaddress", "-mllvm=-hwasan-instrument-with-calls"),
    *(
        "-mllvm=-hwasan-kernel-mem-intrinsic-prefix",
        "-mllvm=-hwasan-instrument-stack=0",
        "-mllvm=-hwasan-globals=0",
    ),
]
# A host kernel runs only a few dozen times, so compiling it costs as much as running it. What pays is to
# inline and unroll, which puts tiles in registers, where they need no hooks. These passes do not pay.
_SKIPPED_PASSES = (
    *("adce", "bdce", "ipsccp", "libcalls-shrinkwrap", "licm", "loop-idiom", "loop-instsimplify"),
    *("loop-load-elim", "loop-simplifycfg", "loop-vectorize", "memcpyopt", "reassociate", "sccp"),
    "vector-combine",
)
_HOST_OPTIMISATION = [
    *("-O1", "-funroll-loops", "-mllvm=-inline-threshold=2000", "-mllvm=-disable-lsr"),
    f"-mllvm=-opt-disable={','.join(_SKIPPED_PASSES)}",
]


@cache
def zig() -> Path:
    """Returns the path of the `zig` program, which contains clang and lld."""
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise DeviceError(f"This kernel has to be compiled. Run `pip install ziglang=={_PINNED_VERSION}`.")
    return Path(spec.origin).with_name("zig")


@cache
def zig_version() -> str:
    try:
        return f"ziglang {importlib.metadata.version('ziglang')}"
    except importlib.metadata.PackageNotFoundError:
        # Report the pinned version, so that the precompiled objects match with no compiler installed.
        return f"ziglang {_PINNED_VERSION}"


@cache
def _fma_flags() -> list[str]:
    """Returns the flags that make `fma` one instruction where x86-64 has it. No result changes."""
    with suppress(OSError):
        if platform.machine() == "x86_64" and "fma" in Path("/proc/cpuinfo").read_text().split():
            return ["-mfma", "-ffp-contract=off"]
    return []


class _Clang(Toolchain):
    @property
    def compiler(self) -> str:
        return zig_version()

    def _link(self, folder: Path, *linker_flags: str) -> bytes:
        self._run([zig(), "clang", *self.flags, "-c", UNIT, "-o", "unit.o"], folder)
        self._run([zig(), "ld.lld", "-shared", *linker_flags, "unit.o", "-o", "unit.so"], folder)
        return (folder / "unit.so").read_bytes()


class AmdClang(_Clang):
    """Compiles kernels for an AMD GPU, without ROCm."""

    suffix = ".hsaco"

    @property
    def flags(self) -> list[str]:
        return [
            *("-x", "hip", "-O3", *_COMMON, f"--offload-arch={self.target.arch}", "--offload-device-only"),
            *("--no-gpu-bundle-output", "-nogpulib", "-nogpuinc", "-fhip-emit-relocatable"),
            # Version 6 would need ROCm 6.3, and a compilation unit id would depend on the path.
            *("-mcode-object-version=5", "-fuse-cuid=none"),
            *target_macros(self.target),
        ]

    def _build(self, folder: Path) -> tuple[bytes, Mapping[str, Usage]]:
        image = self._link(folder, "--no-undefined")
        return image, read_usage(image)


class HostClang(_Clang):
    """Compiles kernels for the cpu device.

    It links no library: the few C functions that a kernel calls are already in the Python process.
    """

    suffix = ".so"

    @property
    def flags(self) -> list[str]:
        return [
            *("-x", "c++", *_COMMON, f"--target={platform.machine()}-linux-gnu", "-fPIC", "-nostdinc"),
            *("-fvisibility=hidden", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics"),
            *("-fno-math-errno", "-fno-stack-protector", "-DTILE_HOST"),
            *_HOST_OPTIMISATION,
            *_fma_flags(),
            *_ACCESS_HOOKS,
            *target_macros(self.target),
        ]

    def _build(self, folder: Path) -> tuple[bytes, Mapping[str, Usage]]:
        return self._link(folder), {}
