"""Declares an operator's tensors, and the bounds that a reference puts on their values."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

DTYPES: dict[str, np.dtype[Any]] = {
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "fp16": np.dtype(np.float16),
    "fp32": np.dtype(np.float32),
    "fp8_fnuz": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "fp8_ocp": np.dtype(ml_dtypes.float8_e4m3fn),
    "fp8_e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "fp4x2": np.dtype(np.uint8),
    "uint4x2": np.dtype(np.uint8),
    "fp64": np.dtype(np.float64),
    "bool": np.dtype(np.bool_),
    "uint8": np.dtype(np.uint8),
    "int8": np.dtype(np.int8),
    "int16": np.dtype(np.int16),
    "int32": np.dtype(np.int32),
    "int64": np.dtype(np.int64),
}

PACKED: dict[str, np.dtype[Any]] = {
    "fp4x2": np.dtype(ml_dtypes.float4_e2m1fn),
    "uint4x2": np.dtype(ml_dtypes.uint4),
}
"""The type of one value of each dtype that has two in a byte. The low bits hold the even one."""

HELD_AS_BYTES = (*PACKED, "e8m0")
"""The dtypes for which an array of uint8 stands for the bits, as it does in checkpoints and servers."""

DEVIATIONS = 6
"""The half-width of bounds on a sum of many rounding errors, in standard deviations.

The deviation assumes the worst mantissa, so this is about eight actual ones.
The errors are sums of bounded terms, whose tails fall faster than a Gaussian's.
"""

WIDEST_ACCESS = 16
"""The most bytes that a kernel moves in one access."""

# A low bound above the high one means any value. That is usually (1, 0), but a byte may hold two values,
# and e8m0 has no 0.
_CROSSED_BOUNDS = {DTYPES["uint8"]: (0x11, 0), DTYPES["e8m0"]: (2, 1)}

_PRIMES = (61, 127, 251, 509, 1021, 2039, 4093)
_PATTERN_ELEMENTS = 1 << 18


def is_float(dtype: np.dtype[Any]) -> bool:
    """Returns whether a dtype is a float. Those of ml_dtypes do not all have NumPy's kind for that."""
    return dtype.kind not in "biu"


@dataclass(frozen=True)
class Tensor:
    """The shape, dtype and layout of one input or output of an operator. A packed shape counts bytes."""

    shape: tuple[int, ...]
    dtype: str
    role: Literal["in", "out", "inout"] = "in"
    stride: int | None = None
    """Elements from one index of the first axis to the next, if not dense."""
    any_length: bool = False
    """Whether it is a lookup table, so that a caller's tensor may have any number of rows."""
    any_alignment: bool = False
    """Whether kernels access it one element at a time, so that it may start at any element."""
    part_of: str | None = None
    """The tensor whose scales or zero points it holds, if any. `prepare` takes the two together."""
    inner_stride: int | None = None
    """Elements from one index of the second axis to the next, if not dense. Later axes are always dense."""
    sections: int = field(default=1, compare=False)
    """The equal parts that are stacked along the second axis. `prepare` pads each at its own end.

    A caller's tensor does not show this, so it does not tell two variants of an operator apart.
    """

    @property
    def numpy(self) -> np.dtype[Any]:
        return DTYPES[self.dtype]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def matrix(self) -> tuple[int, int, int]:
        """Returns its rows, columns and row stride. With no gap between rows, it is one long row.

        The gaps within a row count as columns.
        """
        rows, cols, stride = self.shape[0], self.row_span, self.strides[0]
        return (1, rows * cols, rows * cols) if stride == cols else (rows, cols, stride)

    @property
    def runs(self) -> tuple[int, int, int]:
        """Returns how many runs of adjacent elements a row has, their length, and their stride."""
        length = math.prod(self.shape[2:])
        if self.inner_stride and self.inner_stride != length and self.shape[1] > 1:
            return self.shape[1], length, self.inner_stride
        width = math.prod(self.shape[1:])
        return 1, width, width

    @property
    def row_span(self) -> int:
        """Returns the elements from the start of a row to its end, gaps included."""
        count, length, stride = self.runs
        return (count - 1) * stride + length

    @property
    def strides(self) -> tuple[int, ...]:
        """Returns the elements from one index of each axis to the next."""
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        if self.inner_stride:
            strides[:2] = self.shape[1] * self.inner_stride, self.inner_stride
        return (self.stride or strides[0], *strides[1:])

    @property
    def span_bytes(self) -> int:
        """Returns the bytes from its first element to the end of its last, gaps included."""
        rows, cols, stride = self.matrix
        return ((rows - 1) * stride + cols) * self.numpy.itemsize

    @property
    def alignment(self) -> int:
        """Returns the least alignment in bytes that `call` accepts, and so the one that the check tries.

        A valid config's vector width divides the row and the strides, so it must divide the address too.
        """
        element = self.numpy.itemsize
        if self.any_alignment:
            return element
        step = math.gcd(self.shape[-1], self.stride or 0, self.inner_stride or 0)
        return math.gcd(WIDEST_ACCESS, step * element)


@dataclass(frozen=True)
class Bounds:
    """The least and greatest correct value of each element of an output, before rounding to its dtype.

    Where `low` is NaN the element must be NaN. For a packed output they are either its bytes, as uint8, or
    its values, of which there are twice as many. Each half of a byte is held to its own bounds.
    """

    low: Array
    high: Array

    @classmethod
    def exact(cls, values: Array) -> "Bounds":
        return cls(values, values)

    @classmethod
    def around(cls, values: Array, tolerance: ArrayLike) -> "Bounds":
        """Returns `values` plus or minus `tolerance`, which need not cover the final rounding."""
        slack = np.where(np.isfinite(values), tolerance, 0)
        return cls(values - slack, values + slack)

    def ignoring(self, unspecified: Array) -> "Bounds":
        """Returns bounds that accept any value where `unspecified` is true."""
        above, below = _CROSSED_BOUNDS.get(self.low.dtype, (1, 0))
        return Bounds(
            np.where(unspecified, self.low.dtype.type(above), self.low),
            np.where(unspecified, self.high.dtype.type(below), self.high),
        )


def distinct_rows(rows: int, row_elements: int) -> int:
    """Returns how many rows to generate for a tensor of `rows`. The device repeats them to fill it.

    That keeps NumPy's work small at any size. The count is prime, so that neither a tile size nor an
    offset that wraps at 2^32 can mistake one repeat for another.
    """
    small_enough = [prime for prime in _PRIMES if prime * row_elements <= _PATTERN_ELEMENTS]
    return min(rows, max(small_enough, default=_PRIMES[0]))
