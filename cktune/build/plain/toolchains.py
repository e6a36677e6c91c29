"""The compilers for ordinary kernels.

An entry point takes its arguments in one struct, so it inlines the kernel. Launch bounds can depend on
macros and template arguments, so they are read from a first compile of the kernel as it is, and given to
the entry point.
"""

import re
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

from cktune.build.clang import AmdClang, HostClang, zig
from cktune.build.hip_clang import HipClang
from cktune.build.nvrtc import Nvrtc
from cktune.build.plain import source as cpp
from cktune.build.rocm import has_hip_headers, rocm_clang, rocm_root
from cktune.build.sources import Snapshot, Sources, digest
from cktune.build.toolchain import UNIT, CompileError, Toolchain
from cktune.core.plain_kernel import Parameter, PlainKernel, plain_launch
from cktune.core.plan import Argument, CodeObject, Kernel
from cktune.core.target import Target
from cktune.store.files import KERNELS

_HEADERS = KERNELS / "plain_hip"
_PRELUDE_FOLDER = "cktune-prelude"
# The code generated for this kernel is hashed, so that a change to the generator changes the source hash.
_SAMPLE_ARGUMENTS: list[tuple[Parameter, Argument]] = [
    (Parameter("tensor", "x", "fp16", 16), "x"),
    (Parameter("null", "p"), 0),
    (Parameter("whole", "n", bits=31), 1),
    (Parameter("real", "f"), 1.0),
]
_TO_IR = ("-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", UNIT, "-o", "unit.ll")


def plain_toolchain(target: Target, *, host: bool, sources: Sources | None) -> Toolchain:
    if host:
        return _Host(target, sources)
    if target.vendor == "nvidia":
        return _Nvidia(target, sources)
    root = rocm_root()
    return (
        _Rocm(target, None, sources) if rocm_clang(root) and has_hip_headers(root) else _Amd(target, sources)
    )


class _Plain(Toolchain):
    # Each config has macros of its own.
    batch_size = 1
    prelude = _HEADERS / "small_hip.hpp"
    empty_headers: Sequence[str] = cpp.SMALL_HEADERS

    @abstractmethod
    def _bounds(self, kernel: PlainKernel, folder: Path) -> str:
        """Compiles the probe in `folder`, and returns the kernel's launch bounds as attributes."""

    def sources(self, source: Path) -> dict[str, str]:
        macros = {"B": True, "F": 1.0}
        sample = plain_launch(Path("k"), "k", macros, (1, 2, 3), (1, 1, 1), _SAMPLE_ARGUMENTS, 0).kernel
        edits = [part for pattern, new in cpp.EDITS + cpp.INLINING_EDITS for part in (pattern.pattern, new)]
        prelude = self._sources.snapshot(self.prelude).hashes
        generated = digest([cpp.entry_unit(sample, "", "", ""), *edits, repr(prelude)])
        return self._sources.snapshot(source).hashes | {UNIT: generated}

    def compile(self, kernels: Sequence[Kernel]) -> CodeObject:
        (kernel,) = kernels
        assert isinstance(kernel, PlainKernel)
        snapshot, prelude = self._sources.snapshot(kernel.source), self._sources.snapshot(self.prelude)
        includes = f"{_PRELUDE_FOLDER}/{prelude.source_copy}", snapshot.source_copy
        with self._folder(snapshot, cpp.probe_unit(kernel, *includes)) as folder:
            self._write_headers(prelude, folder)
            copies = {folder / name: (folder / name).read_bytes() for name in snapshot.originals}

            def edit(*, inline: bool) -> None:
                for path, text in copies.items():
                    path.write_bytes(cpp.edited(text, inline=inline))

            bounds = ""
            if cpp.has_bounds(b"".join(copies.values())):
                edit(inline=False)
                bounds = self._bounds(kernel, folder)
            edit(inline=True)
            (folder / UNIT).write_text(cpp.entry_unit(kernel, *includes, bounds))
            image, usage = self._build(folder)
        return CodeObject(digest([image]), image, {kernel.symbol: usage.get(kernel.symbol)})

    def _write_headers(self, prelude: Snapshot, folder: Path) -> None:
        for name in (_PRELUDE_FOLDER, "hip"):
            (folder / name).mkdir()
        prelude.write(folder / _PRELUDE_FOLDER)
        for name in self.empty_headers:
            (folder / name).touch()


class _Host(_Plain, HostClang):
    @property
    def flags(self) -> list[str]:
        target = self.target
        # A kernel that tests for a chip takes the same branch as it would on that chip.
        amd = [f"-D__{target.arch}__", f"-D__GFX{target.generation}__"]
        chip = amd if target.vendor == "amd" else [f"-D__CUDA_ARCH__={10 * target.generation}"]
        return [*super().flags, "-w", "-I.", "-fsanitize=alignment", *chip]

    def _bounds(self, kernel: PlainKernel, folder: Path) -> str:
        return ""


class _Amd(_Plain, AmdClang):
    @property
    def flags(self) -> list[str]:
        return [*super().flags, "-w", "-nostdinc", "-I."]

    def _bounds(self, kernel: PlainKernel, folder: Path) -> str:
        self._run([zig(), "clang", *self.flags, *_TO_IR], folder)
        return _amd_bounds(kernel, folder)


class _Rocm(HipClang, _Plain):
    batch_size = 1
    hidden_variables = Toolchain.hidden_variables
    prelude = _HEADERS / "rocm_hip.hpp"
    empty_headers = ()

    def _included(self, source: Path) -> dict[Path, bytes]:
        """Returns HIP's own headers. The user's file cannot be preprocessed without a config."""
        return super()._included(_HEADERS / "rocm_headers.hpp")

    def _bounds(self, kernel: PlainKernel, folder: Path) -> str:
        self._run([*self.command([]), *_TO_IR], folder)
        return _amd_bounds(kernel, folder)


class _Nvidia(_Plain, Nvrtc):
    def _bounds(self, kernel: PlainKernel, folder: Path) -> str:
        self._compile_to("unit.ptx", folder)
        ptx = (folder / "unit.ptx").read_text(errors="replace")
        name = _find(rf"{cpp.PROBE} = ([\w$]+)", ptx, kernel)
        head = _find(rf"\.entry {re.escape(name)}\(([^{{;]*)\{{", ptx, kernel)
        limits = re.findall(r"\.(?:maxntid|minnctapersm) (\d+)", head)
        if not limits:
            return ""
        _require_within(kernel, 1, int(limits[0]))
        return f"__launch_bounds__({', '.join(limits)})"


def _amd_bounds(kernel: PlainKernel, folder: Path) -> str:
    ir = (folder / "unit.ll").read_text(errors="replace")
    name = _find(rf"(?m)^@{cpp.PROBE} = .*? (@[\w.$]+)", ir, kernel)
    number = _find(rf"(?m)^define .*amdgpu_kernel .*{re.escape(name)}\(.*#(\d+)", ir, kernel)
    attributes = _find(rf"(?m)^attributes #{number} = (.*)", ir, kernel)
    limits = dict(
        re.findall(r'"(amdgpu-(?:flat-work-group-size|waves-per-eu|num-[sv]gpr))"="(.*?)"', attributes)
    )
    _require_within(kernel, *map(int, limits.get("amdgpu-flat-work-group-size", "1,1024").split(",")))
    return " ".join(f"__attribute__(({key.replace('-', '_')}({value})))" for key, value in limits.items())


def _find(pattern: str, text: str, kernel: PlainKernel) -> str:
    if found := re.search(pattern, text):
        return found[1]
    raise CompileError(f"{kernel.function} is not defined as a __global__ function in {kernel.source.name}")


def _require_within(kernel: PlainKernel, least: int, most: int) -> None:
    if not least <= kernel.threads <= most:
        raise CompileError(
            f"the launch bounds of {kernel.function} allow {least} to {most} threads, not {kernel.threads}"
        )
