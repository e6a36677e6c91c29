"""Chooses the compiler for a launch."""

from pathlib import Path

from cktune.build.ck_headers import find_ck_headers
from cktune.build.clang import AmdClang, HostClang
from cktune.build.hip_clang import HipClang
from cktune.build.nvrtc import Nvrtc
from cktune.build.plain.toolchains import plain_toolchain
from cktune.build.sources import Sources
from cktune.build.toolchain import Toolchain
from cktune.core.errors import DeviceError, unknown
from cktune.core.plain_kernel import TOOLCHAIN as PLAIN
from cktune.core.target import Target

_AMD_ONLY = {"ck": "CK", "hip": "HIP"}


def find_toolchain(
    name: str, target: Target, *, host: bool, ck_include: Path | None = None, sources: Sources | None = None
) -> Toolchain:
    """Returns the compiler for a launch's `toolchain`; with `host`, the one for the cpu device."""
    if reason := unsupported_toolchain(name, target, host=host):
        raise DeviceError(f"{reason}.")
    if name in _AMD_ONLY:
        return HipClang(target, find_ck_headers(ck_include) if name == "ck" else None, sources)
    if name == PLAIN:
        return plain_toolchain(target, host=host, sources=sources)
    if name != "tile":
        raise unknown("toolchain", name, ["tile", *_AMD_ONLY])
    if host:
        return HostClang(target, sources)
    return AmdClang(target, sources) if target.vendor == "amd" else Nvrtc(target, sources)


def unsupported_toolchain(name: str, target: Target, *, host: bool = False) -> str | None:
    """Returns why the toolchain `name` cannot build for this device, or None if it can."""
    if name in _AMD_ONLY and (host or target.vendor != "amd"):
        device = "the cpu device" if host else target.arch
        return (
            f"{_AMD_ONLY[name]} kernels use AMD's own instructions, which {device} cannot run. "
            "They need --device hip, or `cktune build` with a --target such as gfx942"
        )
    return None
