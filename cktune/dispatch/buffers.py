"""Workspaces and rearranged weights, in memory from the caller's own allocator."""

from collections.abc import Mapping

from cktune.core.plan import ceil_div
from cktune.devices.frameworks import Framework

_ALIGNMENT = 256


def total_bytes(sizes: Mapping[str, int]) -> int:
    return sum(map(_padded, sizes.values()))


class Buffer:
    """It lives as long as this object, and work that was queued by then keeps its use of it."""

    def __init__(self, framework: Framework, device: str, size: int) -> None:
        self.size = size
        self._tensor = framework.allocate(size + _ALIGNMENT, device)
        self._start = _padded(framework.address_and_key(self._tensor)[0])

    def divide(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """An address for each part."""
        addresses, address = {}, self._start
        for name, size in sizes.items():
            addresses[name] = address
            address += _padded(size)
        return addresses


def _padded(size: int) -> int:
    return ceil_div(size, _ALIGNMENT) * _ALIGNMENT
