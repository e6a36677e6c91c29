"""Puts an operator's inputs and bounds into the bits of their tensors' dtypes."""

import ml_dtypes
import numpy as np

from cktune.spec.arrays import pack
from cktune.spec.tensor import DTYPES, HELD_AS_BYTES, PACKED, Array, Bounds

WITHOUT_INFINITY = ("fp8_fnuz", "fp8_ocp", "e8m0", "fp4x2")


def encode(array: Array, dtype: str) -> Array:
    """Returns values as a tensor holds them. For a packed or e8m0 one, uint8 is the bytes themselves."""
    array = np.asarray(array)
    if _is_bytes(array, dtype):
        return np.ascontiguousarray(array).view(DTYPES[dtype])
    if dtype in PACKED:
        return np.ascontiguousarray(pack(np.atleast_1d(array).astype(PACKED[dtype])))
    return np.ascontiguousarray(array, DTYPES[dtype])


def encode_bounds(bounds: Bounds, dtype: str) -> Bounds:
    """Returns the bounds rounded to `dtype`, and saturated where it has no infinity."""
    low, high = (_within_range(np.asarray(end), dtype) for end in (bounds.low, bounds.high))
    if dtype in PACKED and not _is_bytes(low, dtype):
        # Four bits have no NaN, so nothing can be asked of a value that would be one.
        specified = Bounds(low, high).ignoring(np.isnan(low))
        low, high = specified.low, specified.high
    return Bounds(encode(low, dtype), encode(high, dtype))


def _within_range(values: Array, dtype: str) -> Array:
    if _is_bytes(values, dtype):
        return values
    if dtype == "uint4x2":
        return np.asarray(np.clip(np.rint(values.astype(np.float64)), 0, 15))
    # A bound that wrapped around would cross the other, and so accept anything.
    if dtype in ("uint8", "int8", "int16", "int32") and values.dtype != DTYPES[dtype]:
        whole = np.iinfo(DTYPES[dtype])
        return np.asarray(np.clip(values.astype(np.float64), whole.min, whole.max))
    if dtype in WITHOUT_INFINITY:
        limits = ml_dtypes.finfo(PACKED.get(dtype, DTYPES[dtype]))
        return np.asarray(np.clip(values.astype(np.float64), float(limits.min), float(limits.max)))
    return values


def _is_bytes(array: Array, dtype: str) -> bool:
    return dtype in HELD_AS_BYTES and array.dtype == np.uint8
