"""Converts between NumPy's arrays and PyTorch's, in the dtypes that only ml_dtypes gives NumPy too."""

import sys
from typing import Any

import ml_dtypes
import numpy as np

from cktune.core.errors import InputError
from cktune.spec.quantized_values import pack_nibbles, unpack_nibbles
from cktune.spec.tensor import DTYPES, PACKED, Array

TORCH_FP4X2 = "float4_e2m1fn_x2"
"""PyTorch's name for two fp4 values in a byte. NumPy has no such dtype, and holds them as uint8."""

NAMES = {dtype.name: name for name, dtype in DTYPES.items() if name not in PACKED} | {TORCH_FP4X2: "fp4x2"}
"""Our name for each dtype, by the libraries' name for it."""


def is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def dtype_name(array: Any) -> str | None:
    """Returns our name for the dtype of either library's array, or None if no tensor can have it."""
    return NAMES.get(_library_name(array))


def dtype_of(array: Any) -> np.dtype[Any]:
    """Returns the dtype of either library's array. Both give each type the same name."""
    name = _library_name(array)
    return np.dtype(np.uint8 if name == TORCH_FP4X2 else getattr(ml_dtypes, name, name))


def torch_dtype(dtype: np.dtype[Any]) -> Any:
    import torch

    return getattr(torch, dtype.name)


def to_numpy(array: Any) -> Array:
    """Returns either library's array, or a number, as NumPy's. Memory on the host is shared."""
    if not is_torch(array):
        return np.asarray(array)
    dtype = dtype_of(array)
    bits: Array = array.detach().cpu().view(torch_dtype(np.dtype(f"i{dtype.itemsize}"))).numpy()
    return bits.view(dtype)


def to_torch(array: Array) -> Any:
    """Returns a PyTorch tensor that shares the array's memory."""
    import torch

    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(torch_dtype(array.dtype))


def as_bytes(array: Any) -> Any:
    """Returns a view of either library's array of one-byte elements as uint8."""
    return array.view(torch_dtype(DTYPES["uint8"]) if is_torch(array) else np.uint8)


def packed_name(array: Any) -> str | None:
    """Returns the dtype that an array packs into, if it is NumPy's and has a 4-bit value in each element."""
    return next(
        (name for name, value in PACKED.items() if not is_torch(array) and array.dtype == value), None
    )


def pack(values: Array) -> Array:
    """Returns the bytes of 4-bit values, in pairs along the last axis."""
    if values.shape[-1] % 2:
        raise InputError(
            f"4-bit values are packed in pairs, so their last axis must be even: {values.shape}."
        )
    return pack_nibbles(values.view(np.uint8) & 15)


def unpack(packed: Array, dtype: str) -> Array:
    """Returns the values in the bytes of a packed `dtype`, along a last axis that is twice as long."""
    return unpack_nibbles(np.atleast_1d(packed)).view(PACKED[dtype])


def _library_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")
