"""Refuses a call in which a tensor that is written shares memory with another tensor."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cktune.core.errors import InputError
from cktune.dispatch.tensors.frameworks import View
from cktune.spec.tensor import Tensor


@dataclass(frozen=True)
class Extent:
    """The memory of a tensor, from its address on: `rows` rows, `stride` bytes apart.

    Each row is `runs` runs of `width` bytes, `run_stride` bytes apart.
    """

    rows: int
    width: int
    stride: int
    runs: int = 1
    run_stride: int = 1

    @classmethod
    def of(cls, tensor: Tensor, rows: int) -> "Extent":
        """Returns the extent of a view that fits `tensor`. A table's `rows` are the caller's choice."""
        element = tensor.numpy.itemsize
        runs, length, run_stride = tensor.runs
        stride = tensor.strides[0] if rows > 1 else tensor.row_span
        if runs == 1 and stride == length:
            return cls(1, rows * length * element, rows * length * element)
        return cls(rows, length * element, stride * element, runs, run_stride * element)

    @property
    def row_span(self) -> int:
        return (self.runs - 1) * self.run_stride + self.width

    @property
    def span(self) -> int:
        return (self.rows - 1) * self.stride + self.row_span

    def overlaps(self, other: "Extent", distance: int) -> bool:
        """Returns whether it shares a byte with `other`, which starts `distance` bytes after it."""
        if other.rows * other.runs > self.rows * self.runs:
            return other.overlaps(self, -distance)
        row_starts = distance + other.stride * np.arange(other.rows)
        starts = row_starts[:, None] + other.run_stride * np.arange(other.runs)
        # For each run of `other`, the first row here that ends after its start, then the first such run.
        row = np.maximum((starts - self.row_span) // self.stride + 1, 0)
        within = starts - row * self.stride
        run = np.maximum((within - self.width) // self.run_stride + 1, 0)
        return bool(((row < self.rows) & (run * self.run_stride < within + other.width)).any())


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
        index: Extent.of(tensors[name], math.prod(views[name].shape[:1]))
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
