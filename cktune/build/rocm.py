"""Finds the user's ROCm install and its compiler."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from cktune.core.errors import DeviceError

_CLANGS = ("llvm/bin/clang++", "lib/llvm/bin/clang++", "bin/amdclang++")


def rocm_root() -> Path:
    """Returns ROCm's folder, which may not exist: `ROCM_PATH`, else that of `hipcc`, else /opt/rocm."""
    if named := os.environ.get("ROCM_PATH"):
        return Path(named).expanduser().absolute()
    if hipcc := shutil.which("hipcc"):
        around = Path(hipcc).resolve().parents[1]
        if rocm_clang(around):
            return around
    return Path("/opt/rocm")


def rocm_clang(root: Path) -> Path | None:
    return next((root / name for name in _CLANGS if os.access(root / name, os.X_OK)), None)


def has_hip_headers(root: Path) -> bool:
    return (root / "include" / "hip" / "hip_runtime.h").is_file()


def clang_version(clang: Path) -> str:
    """Returns the version, such as `AMD clang version 19.0.0git (roc-6.4.3 25224 d366fa8...)`."""
    try:
        said = subprocess.run(
            [clang, "--version"], capture_output=True, text=True, errors="replace", timeout=60, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        cause = str(getattr(error, "stderr", None) or error).strip().partition("\n")[0]
        raise DeviceError(
            f"ROCm's compiler {clang} does not run ({cause}). Repair it, or point ROCM_PATH at another ROCm."
        ) from error
    return re.sub(r"\w+://\S+ ", "", said.partition("\n")[0].strip())
