"""Finds and loads the HIP runtime, libamdhip64, and keeps a process to one copy of it.

One copy's streams and addresses are invalid in another, so a copy that is already loaded is always used.
"""

import ctypes
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ctypes.util import find_library
from pathlib import Path

from cktune.core.errors import DeviceError
from cktune.devices import amdgpu
from cktune.devices.device import NoRuntimeError

_MAPS = Path("/proc/self/maps")
_OPT = Path("/opt")
_SYSTEM_FOLDERS = (Path("/usr/lib64"), Path("/usr/lib/x86_64-linux-gnu"), Path("/usr/lib"))
_NAME = "libamdhip64.so"
# hip-python calls this, and ROCm 5 lacks it.
_SINCE_ROCM_6 = "hipGetDevicePropertiesR0600"
_INSTALL = "Install ROCm 6 or later, or PyTorch's ROCm build, or set ROCM_PATH to the folder above its `lib`."


def load_runtime() -> Path:
    """Loads the runtime and returns its file.

    Raises NoRuntimeError if the machine has neither a runtime nor an AMD GPU, and otherwise DeviceError.
    """
    failures = []
    for library in _loaded()[:1] or _named_by_user() or _installed():
        try:
            handle = ctypes.CDLL(library)
        except OSError as error:
            failures.append(f"The HIP runtime {library} does not load: {error}. {_cure(library, str(error))}")
            continue
        if hasattr(handle, _SINCE_ROCM_6):
            return _only_copy()
        # It cannot be unloaded, so no other may be tried in this process.
        raise DeviceError(f"The HIP runtime {library} is older than ROCm 6. {_INSTALL}")
    if failures:
        raise DeviceError(failures[0])
    if amdgpu.KFD.exists():
        raise DeviceError(f"This machine has an AMD GPU ({amdgpu.KFD}), but no {_NAME} was found. {_INSTALL}")
    raise NoRuntimeError(f"No HIP runtime ({_NAME}) was found. {_INSTALL}")


def _loaded() -> list[str]:
    files = (line.split(maxsplit=5)[-1] for line in _MAPS.read_text(errors="replace").splitlines())
    return [file for file in dict.fromkeys(files) if Path(file).name.startswith("libamdhip64")]


def _only_copy() -> Path:
    first, *others = _loaded()
    if others:
        raise DeviceError(
            f"Two HIP runtimes are loaded: {first} and {others[0]}. "
            "Import your tensors' library before anything else that uses HIP."
        )
    return Path(first)


def _named_by_user() -> list[str]:
    """Returns the runtime in `ROCM_PATH` or `ROCM_HOME`, if that has one."""
    named = os.environ.get("ROCM_PATH") or os.environ.get("ROCM_HOME")
    return list(_under([Path(named).expanduser()]))[:1] if named else []


def _installed() -> Iterator[str]:
    """Yields each runtime that is installed, the likeliest to be wanted first."""
    # A package's own copy comes first, since tuning its kernels will load that one.
    specs = filter(None, map(importlib.util.find_spec, ("_rocm_sdk_core", "torch")))
    yield from _under(Path(folder) for spec in specs for folder in spec.submodule_search_locations or ())
    yield from _inside(map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))))
    yield from _under([_OPT / "rocm", *_newest_first(_OPT.glob("rocm-*"))])
    if hipcc := shutil.which("hipcc"):
        yield from _under([Path(hipcc).resolve().parents[1]])
    yield from _under(map(Path, filter(None, (sys.prefix, os.environ.get("CONDA_PREFIX")))))
    yield from _inside(_SYSTEM_FOLDERS)
    if soname := find_library("amdhip64"):
        yield soname


def _under(roots: Iterable[Path]) -> Iterator[str]:
    return _inside(root / name for root in roots for name in ("lib", "lib64", "lib/x86_64-linux-gnu", "."))


def _inside(folders: Iterable[Path]) -> Iterator[str]:
    # Without a development package there is only a name with a version, such as libamdhip64.so.7.
    for folder in folders:
        # A search path may name another user's folder, which the loader passes over too.
        with suppress(OSError):
            yield from map(str, _newest_first(folder.absolute().glob(f"{_NAME}*"))[:1])


def _newest_first(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: list(map(int, re.findall(r"\d+", path.name))), reverse=True)


def _cure(library: str, reason: str) -> str:
    if needed := re.search(r"(?:GLIBCXX|CXXABI)_[\d.]+", reason):
        # An older libstdc++, such as Anaconda's, is loaded before the runtime can ask for its own.
        for folder in (Path(library).parent, *_SYSTEM_FOLDERS):
            newer = folder / "libstdc++.so.6"
            if newer.is_file() and f"{needed[0]}\0".encode() in newer.read_bytes():
                return f"Run with LD_PRELOAD={newer}, which has that version."
        return "Install a newer libstdc++, and name it in LD_PRELOAD."
    if missing := re.match(r"(\S+): cannot open shared object file", reason):
        return f"Install {Path(missing[1]).name}, or add its folder to LD_LIBRARY_PATH."
    return "Install it again, or set ROCM_PATH to another ROCm."
