"""The base class of all compilers."""

import os
import re
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cktune.build.process import spawn
from cktune.build.sources import ENTRY_HEADER, Snapshot, Sources, digest
from cktune.build.unit import translation_unit
from cktune.core.errors import CktuneError, DeviceError
from cktune.core.params import Params
from cktune.core.plan import CodeObject, Kernel, Usage
from cktune.core.target import Target

UNIT = "unit.hip"
_ERROR_LINES = 12
# The code generated for this kernel is hashed, so that a change to the generator changes the source hash.
_SAMPLE_KERNEL = Kernel(Path("k"), "k", Params(T="fp32", n=1, b=True, f=1.0), 64, 1, (("x", "void*"),), "")


class CompileError(CktuneError):
    """A compilation failed. The message holds the compiler's error lines."""


class Toolchain(ABC):
    """A compiler with its flags for one target."""

    suffix: str
    batch_size = 16
    """How many kernels one run of the compiler builds, to share its start-up cost."""
    timeout = 120.0
    """The time limit for one run of the compiler, in seconds."""
    hidden_variables: Sequence[str] = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
    """The environment variables that would lead the compiler to headers that are not hashed."""

    def __init__(self, target: Target, sources: Sources | None = None) -> None:
        """Toolchains that are given the same `sources` hash and compile the same bytes."""
        self.target = target
        self._sources = sources or Sources()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False

    @property
    @abstractmethod
    def compiler(self) -> str:
        """Returns the compiler's name and version."""

    @property
    @abstractmethod
    def flags(self) -> list[str]:
        """Returns the compiler flags. They must hold no paths, since they are part of a build's identity."""

    @abstractmethod
    def _build(self, folder: Path) -> tuple[bytes, Mapping[str, Usage]]:
        """Compiles the file UNIT in `folder`. Returns the image and each kernel's usage."""

    def sources(self, source: Path) -> dict[str, str]:
        """Returns the hashes of `source`, its headers and the generated entry point code, by name."""
        sample = translation_unit([_SAMPLE_KERNEL], _SAMPLE_KERNEL.source.name, ENTRY_HEADER)
        return self._sources.snapshot(source).hashes | {UNIT: digest([sample])}

    def fingerprint(self, source: Path) -> str:
        """Returns a hash of everything that could change the code built from `source`."""
        return digest([repr(self.sources(source)), self.compiler, *self.flags])

    def compile(self, kernels: Sequence[Kernel]) -> CodeObject:
        """Compiles kernels of one source file into one code object."""
        snapshot = self._sources.snapshot(kernels[0].source)
        unit = translation_unit(kernels, snapshot.source_copy, snapshot.entry_copy)
        with self._folder(snapshot, unit) as folder:
            image, usage = self._build(folder)
        return CodeObject(digest([image]), image, {k.symbol: usage.get(k.symbol) for k in kernels})

    def stop(self) -> None:
        """Kills the compilers that are running, and any that start later."""
        self._stopped = True
        for process in list(self._running):
            _kill(process)

    @contextmanager
    def _folder(self, snapshot: Snapshot, unit: str) -> Iterator[Path]:
        """Makes a temporary folder to compile in, with the snapshot's copies and the file UNIT."""
        try:
            with tempfile.TemporaryDirectory(prefix="cktune-") as name:
                folder = Path(name)
                snapshot.write(folder)
                (folder / UNIT).write_text(unit)
                yield folder
        except OSError as error:
            raise DeviceError(f"Cannot compile: {error}. Check that TMPDIR has room.") from error

    def _run(self, command: Sequence[str | Path], folder: Path) -> str:
        env = {name: value for name, value in os.environ.items() if name not in self.hidden_variables}
        with spawn(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            self._running.add(process)
            try:
                output = process.communicate(timeout=0 if self._stopped else self.timeout)[0]
            except subprocess.TimeoutExpired:
                raise CompileError(f"the compiler did not finish in {self.timeout:g} s") from None
            finally:
                self._running.discard(process)
                _kill(process)
        log = output.decode(errors="replace")
        if process.returncode:
            lines = log.splitlines()
            first = next((i for i, line in enumerate(lines) if re.search(r"\berror\b", line)), 0)
            reason = "\n".join(lines[first : first + _ERROR_LINES])
            raise CompileError(reason or f"the compiler ended with status {process.returncode}")
        return log


def _kill(process: "subprocess.Popen[bytes]") -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def target_macros(target: Target) -> list[str]:
    """Returns the `-D` flags that describe `target` to kernels/include/tile/platform/select.hpp."""
    return [
        f"-DTILE_{target.vendor.upper()}={target.generation}",
        f"-DTILE_CDNA={target.cdna}",
        f"-DTILE_FP8_OCP={int(target.fp8 == 'ocp')}",
        f"-DTILE_FP8_HARDWARE={int(target.fp8_in_hardware)}",
    ]
