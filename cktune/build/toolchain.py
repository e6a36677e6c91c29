"""What every compiler has in common."""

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
# Hashing what is generated for this makes a change to the generator a change of source.
_SAMPLE_KERNEL = Kernel(Path("k"), "k", Params(T="fp32", n=1, b=True, f=1.0), 64, 1, (("x", "void*"),), "")


class CompileError(CktuneError):
    """Holds the compiler's own lines."""


class Toolchain(ABC):
    suffix: str
    batch_size = 16
    """Kernels that one run of the compiler takes, to share its start-up."""
    timeout = 120.0
    """Seconds for one run of the compiler."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False

    @property
    @abstractmethod
    def compiler(self) -> str:
        """Name and version."""

    @property
    @abstractmethod
    def flags(self) -> list[str]:
        """Free of paths, since they are part of a build's identity."""

    @abstractmethod
    def _build(self, folder: Path, includes: list[str]) -> tuple[bytes, Mapping[str, Usage]]:
        """Compiles the file UNIT in `folder`."""

    def sources(self, source: Path) -> dict[str, str]:
        return source_hashes(source) | {UNIT: digest([translation_unit([_SAMPLE_KERNEL])])}

    def fingerprint(self, source: Path) -> str:
        """Changes with anything that could change the code built from `source`."""
        return digest([repr(self.sources(source)), self.compiler, *self.flags])

    def compile(self, kernels: Sequence[Kernel]) -> CodeObject:
        try:
            with tempfile.TemporaryDirectory(prefix="cktune-") as folder:
                Path(folder, UNIT).write_text(translation_unit(kernels))
                image, usage = self._build(Path(folder), [f"-I{kernels[0].source.parent}", f"-I{INCLUDE}"])
        except OSError as error:
            raise DeviceError(f"Cannot compile: {error}. Check that TMPDIR has room.") from error
        return CodeObject(digest([image]), image, {k.symbol: usage.get(k.symbol) for k in kernels})

    def stop(self) -> None:
        """Kills the compilers that are running, and any that start."""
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
    """What kernels/include/tile/platform/select.hpp goes by."""
    return [
        f"-DTILE_{target.vendor.upper()}={target.generation}",
        f"-DTILE_FP8_OCP={int(target.fp8 == 'ocp')}",
        f"-DTILE_FP8_HARDWARE={int(target.fp8_in_hardware)}",
    ]
