"""Puts what a check found into words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import SupportsFloat

import numpy as np

from cktune.bench.buffers import DeviceTensor, Placement
from cktune.devices.device import Device, Region, StrayAccess
from cktune.spec.arrays import unpack
from cktune.spec.tensor import PACKED, Bounds, Tensor

# Further from every tensor than this, an address is not attributed to any of them.
_NEAR_BYTES = 1 << 35


@dataclass(frozen=True)
class Expectation:
    """What a tensor and its guard bands must hold after a pass."""

    name: str
    tensor: DeviceTensor
    placement: Placement
    bounds: Bounds | None
    """None for a workspace, of which only the guard bands are compared."""
    guard_byte: int


def explain_wrong_element(device: Device, expected: Expectation, wrong: int, position: int) -> str:
    """Describes the first of `wrong` elements. `position` counts from the start of the first guard band."""
    name, tensor = expected.name, expected.tensor.tensor
    element = tensor.numpy.itemsize
    address = expected.tensor.allocation + position * element
    region = expected.tensor.region(expected.placement, writable=tensor.role != "in")
    if place := _outside(address, name, region, tensor):
        return f"it wrote {place}"
    if expected.bounds is None or not region.writable:
        return f"it changed its input {name}"
    runs, length, _ = tensor.runs
    row, run, within = _locate(address - region.start, tensor)
    flat = (row * runs + run) * length + within
    index = ", ".join(map(str, np.unravel_index(flat, tensor.shape)))
    found = np.frombuffer(device.download(address, element), tensor.numpy)[0]
    low, high = (end.flat[flat % end.size] for end in (expected.bounds.low, expected.bounds.high))
    count = f"{wrong:,} of {tensor.size:,}"
    if tensor.dtype not in PACKED:
        return f"{name}[{index}] is {_against(found, low, high)} ({count} wrong)"
    even, odd = unpack(np.array([[found], [low], [high]]), tensor.dtype).astype(float).T
    half, values = ("high", odd) if even[1] > even[2] or even[1] <= even[0] <= even[2] else ("low", even)
    return f"the {half} nibble of {name}[{index}] is {_against(*values)} ({count} bytes wrong)"


def explain_stray_access(
    stray: StrayAccess, regions: Mapping[str, Region], tensors: Mapping[str, DeviceTensor]
) -> str:
    """Describes an access that the cpu device refused, by the nearest tensor."""

    def distance(name: str) -> int:
        offset = stray.address - regions[name].start
        return max(-offset, offset - regions[name].bytes, 0)

    name, verb = min(regions, key=distance), "wrote" if stray.is_write else "read"
    if distance(name) > _NEAR_BYTES:
        return f"it {verb} at {stray.address:#x}, far from any tensor"
    if place := _outside(stray.address, name, regions[name], tensors[name].tensor):
        return f"it {verb} {place}" + (f", by {distance(name):,} bytes" if distance(name) else "")
    return f"it wrote to its input {name}"


def _against(found: SupportsFloat, low: SupportsFloat, high: SupportsFloat) -> str:
    value, least, greatest = (f"{float(each):.8g}" for each in (found, low, high))
    return f"{value}, not {least if least == greatest else f'{least} to {greatest}'}"


def _outside(address: int, name: str, region: Region, tensor: Tensor) -> str | None:
    offset = address - region.start
    if offset < 0:
        return f"before the start of {name}"
    if offset >= region.bytes:
        return f"past the end of {name}"
    runs, length, _ = tensor.runs
    row, run, within = _locate(offset, tensor)
    if within < length:
        return None
    return (
        f"in the gap after {name}[{row}, {run}]"
        if run < runs - 1
        else f"in the gap after row {row} of {name}"
    )


def _locate(offset: int, tensor: Tensor) -> tuple[int, int, int]:
    """Returns the row and run that the byte `offset` is in or follows, and its column in that run."""
    runs, _, run_stride = tensor.runs
    row, col = divmod(offset // tensor.numpy.itemsize, tensor.strides[0])
    run = min(col // run_stride, runs - 1)
    return row, run, col - run * run_stride
