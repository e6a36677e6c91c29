"""Which compiler builds what."""

from cktune.build.clang import AmdClang, HostClang
from cktune.build.nvrtc import Nvrtc
from cktune.build.toolchain import Toolchain
from cktune.model.errors import unknown
from cktune.model.target import Target


def find_toolchain(name: str, target: Target, *, host: bool) -> Toolchain:
    """The compiler for a launch's `toolchain`; with `host`, the one that builds for the cpu device."""
    if name != "tile":
        raise unknown("toolchain", name, ["tile"])
    if host:
        return HostClang(target)
    return AmdClang(target) if target.vendor == "amd" else Nvrtc(target)
