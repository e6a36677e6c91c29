"""NVRTC, run as a program of its own so that compiles are parallel and can be timed out."""

import re
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from cktune.build.toolchain import UNIT, Toolchain, target_macros
from cktune.core.errors import DeviceError
from cktune.core.plan import Usage

_MAIN = Path(__file__).with_name("nvrtc_main.py")


@cache
def _library() -> tuple[str, str]:
    """Returns NVRTC's path and version."""
    try:
        from cuda.bindings import nvrtc
        from cuda.pathfinder import load_nvidia_dynamic_lib

        path = load_nvidia_dynamic_lib("nvrtc").abs_path
        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            "NVRTC was not found. Install a CUDA toolkit, "
            "or the `cuda` extra: `pip install 'nvidia-cuda-nvrtc>=13,<14'`."
        ) from error
    return path, f"nvrtc {major}.{minor}"


class Nvrtc(Toolchain):
    suffix = ".cubin"
    # It starts quickly, and small batches let the GPU begin while the rest compiles.
    batch_size = 4

    @property
    def compiler(self) -> str:
        return _library()[1]

    @property
    def flags(self) -> list[str]:
        # Hopper's own instructions are in the "a" variant, which runs on that chip alone.
        arch = "sm_90a" if self.target.arch == "sm_90" else self.target.arch
        return [
            *(
                "--std=c++20",
                f"--gpu-architecture={arch}",
                "--device-as-default-execution-space",
                "--minimal",
            ),
            # A hit in NVRTC's own cache would skip ptxas, and with it the report of registers.
            *("--ptxas-options=--verbose", "--no-cache"),
            *target_macros(self.target),
        ]

    def _build(self, folder: Path) -> tuple[bytes, Mapping[str, Usage]]:
        log = self._compile_to("unit.cubin", folder)
        return (folder / "unit.cubin").read_bytes(), _read_usage(log)

    def _compile_to(self, output: str, folder: Path) -> str:
        """Compiles UNIT to a .cubin or a .ptx file, and returns the compiler's log."""
        command = [sys.executable, "-IS", str(_MAIN), _library()[0], UNIT, output, *self.flags, "-I."]
        return self._run(command, folder)


def _read_usage(log: str) -> dict[str, Usage]:
    """Reads ptxas's report. A kernel whose report is not understood is left out, and shows no resources."""
    usage = {}
    for report in log.split("Compiling entry function '")[1:]:
        registers = re.search(r"Used (\d+) registers", report)
        stack = re.search(r"(\d+) bytes stack frame", report)
        # ptxas names shared memory only where a kernel has some.
        lds = re.search(r"(\d+) bytes smem", report)
        if registers and stack:
            symbol = report.partition("'")[0]
            usage[symbol] = Usage(int(registers[1]), int(lds[1]) if lds else 0, int(stack[1]))
    return usage
