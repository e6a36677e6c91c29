"""Divides one allocation among a plan's workspaces."""

from collections.abc import Mapping

from cktune.core.plan import ceil_div
from cktune.dispatch.tensors.frameworks import ALIGNMENT

WORKSPACE = "cktune.workspace"
"""The name of that allocation among a call's tensors. No operator's tensor has such a name."""


def total_bytes(sizes: Mapping[str, int]) -> int:
    """Returns the size of a buffer that holds all of `sizes`, each part aligned."""
    return sum(map(_padded, sizes.values()))


def offsets(sizes: Mapping[str, int]) -> dict[str, int]:
    """Returns where each part starts in such a buffer."""
    starts, start = {}, 0
    for name, size in sizes.items():
        starts[name] = start
        start += _padded(size)
    return starts


def _padded(size: int) -> int:
    return ceil_div(size, ALIGNMENT) * ALIGNMENT
