"""Keeps a process to one copy of the HIP runtime. One copy's streams and addresses are invalid in another."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cktune.core.errors import DeviceError

_MAPS = Path("/proc/self/maps")


@contextmanager
def sharing_loaded_runtime() -> Iterator[None]:
    """Points hip-python at the runtime that is loaded already, such as the one in PyTorch's wheel."""
    loaded, before = _loaded_runtimes(), os.environ.get("ROCM_PATH")
    if loaded:
        os.environ["ROCM_PATH"] = str(loaded[0].parents[1])
    try:
        yield
    finally:
        if before is None:
            os.environ.pop("ROCM_PATH", None)
        else:
            os.environ["ROCM_PATH"] = before
    if len(loaded := _loaded_runtimes()) > 1:
        raise DeviceError(
            f"Two HIP runtimes are loaded: {loaded[0]} and {loaded[1]}. "
            "Set ROCM_PATH to the folder above the `lib` that your tensors' library uses."
        )


def _loaded_runtimes() -> list[Path]:
    files = (line.split(maxsplit=5)[-1] for line in _MAPS.read_text(errors="replace").splitlines())
    return [Path(file) for file in dict.fromkeys(files) if "/libamdhip64" in file]
