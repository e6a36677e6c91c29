"""Launches of the kernels in kernels/harness."""

import math
from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np

from cktune.bench.encoding import WITHOUT_INFINITY
from cktune.core.plan import Kernel, Launch, ceil_div
from cktune.spec.tensor import DTYPES, PACKED, WIDEST_ACCESS, Array, Tensor, is_float
from cktune.store.files import KERNELS

SOURCE = KERNELS / "harness" / "harness.hip"

_THREADS = 256
_REPEATS = 4
_WIDE_UNIT = 16
_ALIGNMENT = 256
_GUARD_BYTES = 4096
# At a microsecond or more each, the gate gives up after a second or more.
_GATE_POLLS = 1 << 20

_UNSIGNED = ("bool", "uint8", "uint4x2", "e8m0")


@dataclass(frozen=True)
class Guarded:
    """A tensor between two guard bands."""

    tensor: Tensor
    shift: int = 0
    """Bytes by which the tensor starts past a multiple of 256. Each band is that much longer."""

    @cached_property
    def guard_bytes(self) -> int:
        # The band is longer by a gap, so that a write to one row or run too many lands in it.
        gap = max(stride - length for _, length, stride in (self.tensor.matrix, self.tensor.runs))
        return _aligned(_GUARD_BYTES + min(gap * self.tensor.numpy.itemsize, 1 << 20)) + self.shift

    @cached_property
    def bytes(self) -> int:
        """Returns the size of one copy, which is the same at any shift."""
        return _aligned(self.tensor.span_bytes + 2 * (self.guard_bytes - self.shift + WIDEST_ACCESS))

    def with_gaps(self, pattern: Array, guard_byte: int, copies: int) -> Array:
        """Returns `pattern` with guard bytes in the gaps within rows, which the kernels treat as columns."""
        runs, length, stride = self.tensor.runs
        if runs == 1:
            return pattern
        width = runs * length
        rows = min(math.lcm(pattern.size, width) // width, copies * self.tensor.shape[0])
        spaced = np.full((rows, runs, stride * pattern.itemsize), self._guard(guard_byte), np.uint8)
        values = spaced.view(pattern.dtype)
        values[..., :length] = np.resize(pattern, (rows, runs, length))
        return np.ascontiguousarray(values.reshape(rows, -1)[:, : self.tensor.row_span])

    def fill(self, period: int, guard_byte: int, copies: int, compute_units: int) -> Launch:
        """Returns a launch that repeats `pattern`, of `period` elements, over each copy."""
        unit, blocks, extent = self._extent(period, guard_byte, compute_units)
        extent["pitch"] = self.bytes // unit
        arguments: dict[str, str | int] = {"allocation": "allocation", "pattern": "pattern", **extent}
        return Launch(SOURCE, "fill", {"unit_bytes": unit}, _THREADS, (blocks, copies), arguments)

    def compare(
        self, period: int, guard_byte: int, compute_units: int, *, guards_only: bool = False
    ) -> Launch:
        """Returns a launch that counts in `verdict` the elements outside the patterns `low` to `high`."""
        unit, blocks, extent = self._extent(period, guard_byte, compute_units)
        if guards_only:
            blocks, extent["span"] = 1, 0
        dtype = self.tensor.dtype
        arguments = {
            **{name: name for name in ("allocation", "low", "high", "verdict")},
            **extent,
            "largest": _largest_bits(dtype),
            "lone_nan": 0x80 if dtype == "fp8_fnuz" else -1,
            "is_signed": int(dtype not in _UNSIGNED),
            "is_packed": int(dtype in PACKED),
        }
        constants = {"unit_bytes": unit, "element_bytes": self.tensor.numpy.itemsize}
        return Launch(SOURCE, "compare", constants, _THREADS, (blocks,), arguments)

    def _extent(self, period: int, guard_byte: int, compute_units: int) -> tuple[int, int, dict[str, int]]:
        rows, cols, stride = self.tensor.matrix
        element = self.tensor.numpy.itemsize
        lengths = {"cols": cols * element, "stride": stride * element, "period": period * element}
        unit = (
            element if any(length % _WIDE_UNIT for length in (*lengths.values(), self.shift)) else _WIDE_UNIT
        )
        body = self.tensor.span_bytes // unit
        span = _THREADS * min(ceil_div(body, 8 * compute_units * _THREADS), 32)
        extent = {name: length // unit for name, length in lengths.items()}
        guard_byte = self._guard(guard_byte)
        extent |= {"guard": self.guard_bytes // unit, "rows": rows, "span": span, "guard_byte": guard_byte}
        return unit, ceil_div(body, span), extent

    def _guard(self, byte: int) -> int:
        # With no sign, a scale is huge only if its top bit is set. Users hold e8m0 scales as uint8 too.
        return byte | 0x80 if self.tensor.dtype in ("e8m0", "uint8") else byte


def stream(function: str, size: int) -> Launch:
    """Returns a launch of `copy` or `evict` over `size` bytes of `source`, a multiple of 16."""
    arguments: dict[str, str | int] = {"source": "source", "destination": "destination", "words": size // 4}
    blocks = ceil_div(size, _THREADS * _REPEATS * 16)
    return Launch(SOURCE, function, {"repeats": _REPEATS}, _THREADS, (blocks,), arguments)


def gate() -> Launch:
    return Launch(SOURCE, "gate", {}, 64, (1,), {"flags": "flags", "polls": _GATE_POLLS})


def all_kernels() -> list[Kernel]:
    launches = [stream("copy", 16), stream("evict", 16), gate()]
    for dtype in DTYPES:
        for size in (1, _WIDE_UNIT):
            guarded = Guarded(Tensor((size,), dtype))
            launches += [guarded.fill(size, 0, 1, 1), guarded.compare(size, 0, 1)]
    return list(dict.fromkeys(launch.kernel for launch in launches))


def _largest_bits(dtype: str) -> int:
    """Returns the bits of the greatest value that is not NaN, or 0 for whole numbers."""
    value = PACKED["fp4x2"] if dtype == "fp4x2" else DTYPES[dtype]
    if not is_float(value):
        return 0
    top = ml_dtypes.finfo(value).max if dtype in WITHOUT_INFINITY else np.inf
    return int(np.array(top, value).view(f"u{value.itemsize}"))


def _aligned(size: int) -> int:
    return ceil_div(size, _ALIGNMENT) * _ALIGNMENT
