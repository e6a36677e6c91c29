"""Allocates workspaces and rearranged weights with the caller's own allocator."""

from collections.abc import Mapping

from cktune.core.plan import ceil_div
from cktune.devices.frameworks import Framework

_ALIGNMENT = 256


def total_bytes(sizes: Mapping[str, int]) -> int:
    """Returns the size of a buffer that holds all of `sizes`, each part aligned."""
    return sum(map(_padded, sizes.values()))


class Buffer:
    """Aligned device memory that is freed with this object. Work already queued may still use it."""

    def __init__(self, framework: Framework, device: str, size: int) -> None:
        self.size = size
        self._tensor = framework.allocate(size + _ALIGNMENT, device)
        self._start = _padded(framework.address_and_key(self._tensor)[0])

    def divide(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Splits the buffer into parts of these sizes, and returns the address of each."""
        addresses, address = {}, self._start
        for name, size in sizes.items():
            addresses[name] = address
            address += _padded(size)
        return addresses


def _padded(size: int) -> int:
    return ceil_div(size, _ALIGNMENT) * _ALIGNMENT
