"""Converts between NumPy's arrays and PyTorch's, in the dtypes that only ml_dtypes gives NumPy too."""

import sys
from typing import Any

import ml_dtypes
import numpy as np

from cktune.spec.tensor import Array


def is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def dtype_of(array: Any) -> np.dtype[Any]:
    """Returns the dtype of either library's array. Both give each type the same name."""
    name = str(array.dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, name))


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
