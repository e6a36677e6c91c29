"""Defines the base class and helpers of the implementations that use CK's templates."""

from abc import abstractmethod

from cktune.build.toolchains import unsupported_toolchain
from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.spec.operator import Implementation
from cktune.store.files import KERNELS, SWEEPS

CK_KERNELS = KERNELS / "ck"
CK_SWEEPS = SWEEPS / "ck"
TOOLCHAIN = "ck"

# CK's byte offsets are 32-bit, and it drops a store by adding 2^31 to the offset.
MAX_BYTES = 2**31 - 1
TOO_LARGE = "CK's offsets are 32-bit, so {} must stay under 2 GiB"


class CkImplementation(Implementation):
    """An implementation that instantiates CK Tile's templates, with CK's own choice as its baseline."""

    provider = "ck"
    baseline_is_shipped = True

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        if reason := unsupported_toolchain(TOOLCHAIN, target):
            return reason
        if target.matrix is None:
            return f"CK Tile does not support {target.arch}"
        return self.limit(problem, target)

    @abstractmethod
    def limit(self, problem: Problem, target: Target) -> str | None:
        """Returns which of CK's limits `problem` exceeds, or None."""


def element_type(dtype: str) -> str:
    """Returns CK's C++ type for a dtype."""
    return f"ck_tile::{dtype}_t"


def sequence(*lengths: int) -> str:
    """Returns the C++ type of a CK sequence of these lengths."""
    return f"ck_tile::sequence<{', '.join(map(str, lengths))}>"
