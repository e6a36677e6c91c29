"""The base class of all compilers."""

import os
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from cktune.build.process import spawn
from cktune.build.sources import INCLUDE, digest, source_hashes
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

    def __init__(self, target: Target) -> None:
        self.target = target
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
    def _build(self, folder: Path, includes: list[str]) -> tuple[bytes, Mapping[str, Usage]]:
        """Compiles the file UNIT in `folder`. Returns the image and each kernel's usage."""

    def sources(self, source: Path) -> dict[str, str]:
        """Returns the hashes of `source`, its headers and the generated entry point code, by name."""
        return source_hashes(source) | {UNIT: digest([translation_unit([_SAMPLE_KERNEL])])}

    def fingerprint(self, source: Path) -> str:
        """Returns a hash of everything that could change the code built from `source`."""
        return digest([repr(self.sources(source)), self.compiler, *self.flags])

    def compile(self, kernels: Sequence[Kernel]) -> CodeObject:
        """Compiles kernels of one source file into one code object."""
        try:
            with tempfile.TemporaryDirectory(prefix="cktune-") as folder:
                Path(folder, UNIT).write_text(translation_unit(kernels))
                image, usage = self._build(Path(folder), [f"-I{kernels[0].source.parent}", f"-I{INCLUDE}"])
        except OSError as error:
            raise DeviceError(f"Cannot compile: {error}. Check that TMPDIR has room.") from error
        return CodeObject(digest([image]), image, {k.symbol: usage.get(k.symbol) for k in kernels})

    def stop(self) -> None:
        """Kills the compilers that are running, and any that start later."""
        self._stopped = True
        for process in list(self._running):
            _kill(process)

    def _run(self, command: Sequence[str | Path], folder: Path) -> str:
        with spawn(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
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
            first = next((i for i, line in enumerate(lines) if "error" in line), 0)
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
        f"-DTILE_FP8_OCP={int(target.fp8 == 'ocp')}",
        f"-DTILE_FP8_HARDWARE={int(target.fp8_in_hardware)}",
    ]
