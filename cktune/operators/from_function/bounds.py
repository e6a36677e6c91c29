"""Bounds for a reference that gives only values."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from cktune.core.errors import InputError
from cktune.spec.tensor import Array, Bounds, is_float

# A kernel may be this many times as far from float64 as the reference is at its worst element.
_MARGIN = 3
# It may always be this many epsilons off, by the output's bytes. A narrow output is computed in fp32, and
# rounded once or twice. A wide one has the errors of a long sum in its own precision.
_LEAST_EPSILONS = {1: 0.5, 2: 1.5, 4: 128, 8: 128}
# Beyond this, bounds would pass kernels that are plainly wrong.
_WIDEST = 0.25


class Tolerance(NamedTuple):
    """An element may be `atol + rtol * |reference|` off, as in `numpy.allclose`."""

    rtol: float
    atol: float


def read_tolerance(given: object) -> Tolerance | None:
    """Reads a number, which stands for both parts, a pair (rtol, atol), or a mapping with those names."""
    if given is None:
        return None
    try:
        if isinstance(given, Mapping):
            parts = Tolerance(**{"rtol": 0, "atol": 0, **given})
        else:
            parts = Tolerance(*(given if isinstance(given, tuple | list) else (given, given)))
        if all(0 <= part < np.inf for part in parts):
            return parts
    except TypeError:
        pass
    raise InputError(f"`tolerance` must be a number of 0 or more, or dict(rtol=, atol=), not {given!r}.")


def bounds_of(name: str, own: Array, precise: Array, dtype: np.dtype[Any], given: Tolerance | None) -> Bounds:
    """Returns the bounds on an output that a kernel gives in `dtype`.

    `own` is the reference at the inputs' precision, and `precise` on the same inputs in float64.
    """
    if not is_float(dtype):
        return _whole_bounds(own, precise.astype(own.dtype), given)
    centre = precise.astype(np.float64)
    if given:
        return Bounds.around(centre, given.atol + given.rtol * np.abs(centre))
    size = np.where(np.isfinite(centre), np.abs(centre), 0)
    # An element near zero is often a difference of large terms, and is as uncertain as its row's others.
    scale = size + size.mean(axis=-1, keepdims=True)
    limits = ml_dtypes.finfo(dtype)
    # GPUs may flush subnormals, which in fp16 are too large to allow for.
    least = float(limits.smallest_subnormal if limits.nexp < 8 else limits.smallest_normal)
    moved = np.maximum(np.abs(own.astype(np.float64) - centre) - least, 0) / scale
    worst = float(np.max(moved, where=np.isfinite(moved), initial=0))
    if _MARGIN * worst > _WIDEST and dtype.itemsize > 1:
        raise InputError(
            f"The reference's {name} moves by {worst:.0%} between its inputs' precision and float64, which "
            "leaves nothing to check against. Have it compute in float32, or give `tolerance=`."
        )
    share = max(_MARGIN * worst, _LEAST_EPSILONS[dtype.itemsize] * float(limits.eps))
    return Bounds.around(centre, share * scale + least)


def _whole_bounds(own: Array, precise: Array, given: Tolerance | None) -> Bounds:
    low, high = np.minimum(own, precise), np.maximum(own, precise)
    if own.dtype.kind == "b":
        return Bounds(low, high)
    if given:
        slack = (given.atol + given.rtol * np.abs(precise.astype(np.float64))).astype(np.int64)
    else:
        # A reference that rounds to whole numbers moves by one, and a kernel may do so at other elements.
        slack = np.array(int((high - low).max() == 1))
    low, high, limits = low.astype(np.int64), high.astype(np.int64), np.iinfo(own.dtype)
    return Bounds(np.maximum(low, limits.min + slack) - slack, np.minimum(high, limits.max - slack) + slack)
