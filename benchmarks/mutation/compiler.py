"""Compiles kernels and their mutants as the cpu device does, one at a time, and keeps the results on disk."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from cktune.build.clang import HostClang, zig
from cktune.build.sources import INCLUDE, digest
from cktune.build.toolchain import UNIT
from cktune.core.plan import CodeObject, Kernel, Usage
from cktune.core.target import Target
from cktune.store.files import KERNELS
from mutation.generate import Mutant

_LIBRARY = "tile"
_FILE = re.compile(r'^\s*\.file\s+(\d+) (?:"([^"]*)" )?"([^"]*)"', re.MULTILINE)
_LOCATION = re.compile(r"^\s*\.loc\s+(\d+) (\d+)", re.MULTILINE)


class _LineTables(HostClang):
    """Gives unoptimised assembly, which names every line that a kernel instantiates."""

    suffix = ".s"

    def _build(self, folder: Path) -> tuple[bytes, Mapping[str, Usage]]:
        # Even at -O0, inlining would drop the lines that a constant argument makes dead.
        unoptimised = ("-O0", "-Xclang", "-disable-llvm-passes", "-gline-tables-only")
        self._run([zig(), "clang", *self.flags, *unoptimised, "-S", UNIT, "-o", "s"], folder)
        return (folder / "s").read_bytes(), {}


class Compiler:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.original = cache(lambda kernel, target: self._compile(HostClang(target), kernel))
        self._lines = cache(self._find_lines)

    def mutated(self, mutant: Mutant, kernel: Kernel, target: Target) -> CodeObject:
        with _copy_with(mutant, kernel.source.parent.name) as folder:
            return self._compile(HostClang(target), replace(kernel, source=folder / kernel.source.name))

    def reach(self, mutant: Mutant, kernel: Kernel, target: Target) -> tuple[bool, bool]:
        """Returns whether the kernel has code from the mutant's own lines, and from its file."""
        lines = self._lines(kernel, target).get(mutant.file, set())
        return not lines.isdisjoint(mutant.lines), bool(lines)

    def _find_lines(self, kernel: Kernel, target: Target) -> dict[str, set[int]]:
        assembly = self._compile(_LineTables(target), kernel).image.decode()
        files = {number: Path(folder, name) for number, folder, name in _FILE.findall(assembly)}
        lines: dict[str, set[int]] = {}
        for number, line in set(_LOCATION.findall(assembly)):
            if files[number].parent.name in (kernel.source.parent.name, _LIBRARY):
                lines.setdefault(short_name(files[number]), set()).add(int(line))
        if not lines:
            # No mutant would be compiled, and all would pass as having the original's code.
            raise RuntimeError(f"The assembly of {kernel.symbol} names no line of its source.")
        return lines

    def _compile(self, toolchain: HostClang, kernel: Kernel) -> CodeObject:
        path = self._folder / f"{toolchain.fingerprint(kernel.source)}-{kernel.symbol}{toolchain.suffix}"
        if not path.exists():
            path.with_suffix(".part").write_bytes(toolchain.compile([kernel]).image)
            path.with_suffix(".part").replace(path)
        image = path.read_bytes()
        return CodeObject(digest([image]), image, {kernel.symbol: None})


def short_name(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"


def library_files(names: Iterable[str]) -> list[Path]:
    return [INCLUDE / _LIBRARY / name for name in names]


def source_files(operator: str) -> list[Path]:
    return sorted(path for path in (KERNELS / operator).iterdir() if path.suffix in (".hip", ".hpp"))


@contextmanager
def _copy_with(mutant: Mutant, operator: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        for path in source_files(operator):
            shutil.copy(path, name)
        # A header beside the kernel takes the place of the library's.
        Path(name, _LIBRARY).mkdir()
        Path(name, mutant.file.removeprefix(f"{operator}/")).write_text(mutant.source)
        yield Path(name)
