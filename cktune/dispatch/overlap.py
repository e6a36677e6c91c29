"""Refuses a call in which a tensor that is written shares memory with another tensor."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cktune.core.errors import InputError
from cktune.devices.frameworks import View
from cktune.spec.tensor import Tensor


@dataclass(frozen=True)
class Extent:
    """The memory of a tensor, from its address on: `rows` runs of `width` bytes, `stride` bytes apart."""

    rows: int
    width: int
    stride: int

    @classmethod
    def of(cls, view: View, element_bytes: int) -> "Extent":
        rows, width = math.prod(view.shape[:1]), math.prod(view.shape[1:]) * element_bytes
        stride = int(view.strides[0] * element_bytes) if rows > 1 else width
        return cls(1, rows * width, rows * width) if stride == width else cls(rows, width, stride)

    @property
    def span(self) -> int:
        return (self.rows - 1) * self.stride + self.width

    def overlaps(self, other: "Extent", distance: int) -> bool:
        """Returns whether it shares a byte with `other`, which starts `distance` bytes after it."""
        starts = distance + other.stride * np.arange(other.rows)
        # For each row of `other`, the first row here that ends after its start.
        row = np.maximum((starts - self.width) // self.stride + 1, 0)
        return bool(((row < self.rows) & (row * self.stride < starts + other.width)).any())


def overlap_check(
    names: Sequence[str], views: Mapping[str, View], tensors: Mapping[str, Tensor], fixed: Mapping[str, int]
) -> Callable[[list[int]], None]:
    """Returns a function that takes the addresses of `names`, and raises if an output overlaps anything.

    `fixed` has the addresses of further tensors, which never change. The function runs on every call, so it
    compares only spans. Where those meet, as in views of one QKV tensor, it compares the rows once for each
    distance.
    """
    names, fixed_addresses = [*names, *fixed], list(fixed.values())
    extents = {
        index: Extent.of(views[name], tensors[name].numpy.itemsize)
        for index, name in enumerate(names)
        if name in views and all(views[name].shape)
    }
    pairs: list[tuple[int, int, int, int, set[int]]] = [
        (first, second, -extents[second].span, extents[first].span, set())
        for first, second in itertools.combinations(extents, 2)
        if tensors[names[first]].role != "in" or tensors[names[second]].role != "in"
    ]

    def check(addresses: list[int]) -> None:
        if fixed_addresses:
            addresses = addresses + fixed_addresses
        for first, second, low, high, interleaved in pairs:
            distance = addresses[second] - addresses[first]
            if low < distance < high and distance not in interleaved:
                if extents[first].overlaps(extents[second], distance):
                    raise _overlap_error(names[first], names[second], tensors)
                interleaved.add(distance)

    return check


def _overlap_error(first: str, second: str, tensors: Mapping[str, Tensor]) -> InputError:
    output, other = (second, first) if tensors[first].role == "in" else (first, second)
    return InputError(f"{output} is written to, and overlaps {other}. Give it memory of its own.")
