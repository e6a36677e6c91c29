"""Derives bounds from a user's reference, which returns values and no tolerance."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from cktune.core.errors import InputError
from cktune.spec.tensor import Array, Bounds, is_float

# A kernel may be this many times as far from float64 as the reference is at its worst element.
_MARGIN = 3
# It may always be this many epsilons off, by the output's bytes. A narrow output is computed in fp32, and
# rounded once or twice. A wide one has the errors of a long sum in its own precision.
_LEAST_EPSILONS = {2: 1.5, 4: 128, 8: 128}
# Beyond this, bounds would pass kernels that are plainly wrong.
_WIDEST = 0.25
# A row that is shorter than this says too little about its elements' usual size.
_SHORTEST_ROW = 4
# Values this many times as large as all the rest of their row are a mask, such as -1e9.
_MASK_GAP = 256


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
    """Returns the bounds on a float of 16 bits or more that a kernel gives in `dtype`.

    `own` is the reference at the inputs' precision, and `precise` on the same inputs in float64.
    """
    centre = precise.astype(np.float64)
    if given:
        return Bounds.around(centre, given.atol + given.rtol * np.abs(centre))
    size = np.where(np.isfinite(centre), np.abs(centre), 0)
    # An element near zero is often a difference of large terms, and is as uncertain as its row's others.
    scale = size + _usual_size(size)
    limits = ml_dtypes.finfo(dtype)
    # GPUs may flush subnormals, which in fp16 are too large to allow for.
    least = float(limits.smallest_subnormal if limits.nexp < 8 else limits.smallest_normal)
    moved = np.maximum(np.abs(own.astype(np.float64) - centre) - least, 0) / scale
    worst = float(np.max(moved, where=np.isfinite(moved), initial=0))
    if _MARGIN * worst > _WIDEST:
        raise InputError(
            f"The reference's {name} moves by {worst:.0%} between its inputs' precision and float64, which "
            "leaves nothing to check against. Have it compute in float32, or give `tolerance=`."
        )
    share = max(_MARGIN * worst, _LEAST_EPSILONS[dtype.itemsize] * float(limits.eps))
    return Bounds.around(centre, share * scale + least)


def discrete_bounds(evaluations: Sequence[Array], given: Tolerance | None) -> Bounds:
    """Returns the bounds on whole numbers, booleans or fp8, which span the `evaluations`."""
    if is_float(evaluations[0].dtype):
        values = np.array(evaluations).astype(np.float64)
        slack = given.atol + given.rtol * np.abs(values[0]) if given else 0
        return Bounds(np.fmin.reduce(values) - slack, np.fmax.reduce(values) + slack)
    low, high = np.minimum.reduce(evaluations), np.maximum.reduce(evaluations)
    if given is None or low.dtype.kind == "b":
        return Bounds(low, high)
    limits = np.iinfo(evaluations[0].dtype)
    slack = (given.atol + given.rtol * np.abs(high.astype(np.float64))).astype(np.int64)
    low, high = low.astype(np.int64), high.astype(np.int64)
    return Bounds(np.maximum(low, limits.min + slack) - slack, np.minimum(high, limits.max - slack) + slack)


def _usual_size(size: Array) -> Array:
    """Returns the mean magnitude of each element's row, leaving out a mask."""
    lengths = np.cumprod(size.shape[::-1])
    rows = size.reshape(-1, next((n for n in lengths if n >= _SHORTEST_ROW), size.size))
    largest = rows.max(axis=1, keepdims=True)
    small = rows <= largest / 2
    rest = np.where(small, rows, 0)
    masked = (rest.max(axis=1, keepdims=True) < largest / _MASK_GAP) & small.any(axis=1, keepdims=True)
    mean_of_rest = rest.sum(axis=1, keepdims=True) / np.maximum(small.sum(axis=1, keepdims=True), 1)
    usual = np.where(
        masked & (rows.shape[1] >= _SHORTEST_ROW), mean_of_rest, rows.mean(axis=1, keepdims=True)
    )
    return np.broadcast_to(usual, rows.shape).reshape(size.shape)
