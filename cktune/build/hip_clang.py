"""Compiles kernels that include HIP's or CK's headers, with ROCm's clang or else the bundled one."""

import platform
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from cktune.build.amd_metadata import read_usage
from cktune.build.clang import zig, zig_version
from cktune.build.rocm import clang_version, has_hip_headers, rocm_clang, rocm_root
from cktune.build.sources import Sources, digest
from cktune.build.toolchain import UNIT, CompileError, Toolchain, target_macros
from cktune.build.unit import translation_unit
from cktune.core.errors import InputError
from cktune.core.plan import CodeObject, Kernel, Usage
from cktune.core.target import Target
from cktune.store.files import KERNELS

STAND_IN = KERNELS / "ck" / "stand_in"

# ziglang's libc++ has no file of settings: its own driver passes them as macros.
_LIBCXX_SETTINGS = (
    *("ABI_VERSION=1", "ABI_NAMESPACE=__1", "HAS_MUSL_LIBC=1", "HAS_THREADS=1", "HAS_MONOTONIC_CLOCK=1"),
    *("HAS_LOCALIZATION=1", "HAS_UNICODE=1", "HAS_WIDE_CHARACTERS=1", "HAS_FILESYSTEM=1", "HAS_TERMINAL=1"),
    *("HAS_RANDOM_DEVICE=1", "HAS_TIME_ZONE_DATABASE=0", "HAS_VENDOR_AVAILABILITY_ANNOTATIONS=0"),
    *("PSTL_BACKEND_SERIAL", "DISABLE_VISIBILITY_ANNOTATIONS", "HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE"),
    "ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE",
)
_TRACED_HEADER = re.compile(r"^\.+ (.+)$", re.MULTILINE)


class HipClang(Toolchain):
    suffix = ".hsaco"
    # Parsing CK takes about as long as one instance, and a batch gives no result until it ends.
    batch_size = 4
    timeout = 900.0
    # It hashes every header that it reads, wherever that is found.
    hidden_variables: Sequence[str] = ()

    def __init__(
        self, target: Target, ck_headers: Path | None = None, sources: Sources | None = None
    ) -> None:
        super().__init__(target, sources)
        self._ck_headers = ck_headers
        self._rocm = rocm_root()
        self._rocm_clang = rocm_clang(self._rocm)
        self._real_hip = bool(self._rocm_clang) and has_hip_headers(self._rocm)
        self._header_hashes: dict[Path, str] = {}

    @cached_property
    def compiler(self) -> str:
        return clang_version(self._rocm_clang) if self._rocm_clang else zig_version()

    @property
    def flags(self) -> list[str]:
        return [
            *("-x", "hip", "-O3", "-std=c++20", "-w", "-fno-color-diagnostics", "-mcode-object-version=5"),
            *(f"--offload-arch={self.target.arch}", "--offload-device-only", "--no-gpu-bundle-output"),
            *("-fuse-cuid=none", "-DNDEBUG"),
            *(() if self._real_hip else ("-nogpulib", "-nogpuinc")),
            *(() if self._rocm_clang else ("-nostdinc", *(f"-D_LIBCPP_{s}" for s in _LIBCXX_SETTINGS))),
            *target_macros(self.target),
        ]

    def command(self, includes: list[str]) -> list[str | Path]:
        """Returns the compiler with its flags and include folders. The caller adds the input and output."""
        program: list[str | Path] = [self._rocm_clang] if self._rocm_clang else [zig(), "clang"]
        # The stand-ins come first: CK's folder may be ROCm's, with HIP headers that need ROCm's compiler.
        hip = [] if self._real_hip else [f"-I{STAND_IN}"]
        ck = [f"-I{self._ck_headers}"] if self._ck_headers else []
        if self._real_hip:
            system = [f"--rocm-path={self._rocm}", f"-idirafter{self._rocm / 'include'}"]
        else:
            system = [] if self._rocm_clang else [f"-isystem{folder}" for folder in _bundled_libraries()]
        return [*program, *self.flags, *includes, *hip, *ck, *system]

    def sources(self, source: Path) -> dict[str, str]:
        """Returns the source hashes, plus one of every header read, so that any edit to CK is a new build."""
        if source not in self._header_hashes:
            contents = sorted(digest([path.name, text]) for path, text in self._included(source).items())
            self._header_hashes[source] = digest(contents)
        return super().sources(source) | {"<headers>": self._header_hashes[source]}

    def compile(self, kernels: Sequence[Kernel]) -> CodeObject:
        """Compiles against CK's and ROCm's headers where they are, and fails if one of those has changed."""
        try:
            return super().compile(kernels)
        finally:
            self._sources.require_unchanged()

    def _included(self, source: Path) -> dict[Path, bytes]:
        """Returns the content of each file that the preprocessor reads for `source`."""
        snapshot = self._sources.snapshot(source)
        with self._folder(snapshot, translation_unit([], snapshot.source_copy)) as folder:
            try:
                trace = self._run([*self.command([]), "-E", "-H", "-o", "unit.i", UNIT], folder)
            except CompileError as error:
                raise InputError(self._unreadable(source, str(error).partition("\n")[0])) from error
            paths = {(folder / name).resolve() for name in _TRACED_HEADER.findall(trace)}
            return dict(
                snapshot.originals.get(path.name) or (path, self._sources.read_in_place(path))
                for path in paths
            )

    def _unreadable(self, source: Path, complaint: str) -> str:
        if "cktune" in complaint.rpartition("error:")[2]:
            return complaint
        if "ck_tile/" in complaint.rpartition("error:")[2]:
            hint = (
                f"The CK in {self._ck_headers} lacks it: give a newer one to --ck-include."
                if self._ck_headers
                else 'A launch that includes CK needs toolchain="ck".'
            )
        elif self._rocm_clang:
            hint = "ROCm's compiler needs its device library, and the C++ headers of the newest GCC here."
        else:
            hint = "Without ROCm there is only the core of HIP: install ROCm for the rest."
        return f"{self.compiler} cannot read the headers of {source.name}: {complaint}. {hint}"

    def _build(self, folder: Path) -> tuple[bytes, Mapping[str, Usage]]:
        command = self.command([])
        if self._rocm_clang:
            self._run([*command, "-c", UNIT, "-o", "unit.so"], folder)
        else:
            self._run([*command, "-fhip-emit-relocatable", "-c", UNIT, "-o", "unit.o"], folder)
            self._run([zig(), "ld.lld", "-shared", "--no-undefined", "unit.o", "-o", "unit.so"], folder)
        image = (folder / "unit.so").read_bytes()
        return image, read_usage(image)


def _bundled_libraries() -> list[Path]:
    """Returns ziglang's folders of C++ and C headers, so that the system needs none installed."""
    machine = platform.machine()
    libc = (
        f"{machine}-linux-musl",
        "generic-musl",
        f"{machine.removesuffix('_64')}-linux-any",
        "any-linux-any",
    )
    folders = ("libcxx/include", "libcxxabi/include", "include", *(f"libc/include/{name}" for name in libc))
    return [zig().with_name("lib") / folder for folder in folders]
