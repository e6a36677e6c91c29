"""Computes topk's activations in fp64, with bounds on what fp32 may make of them."""

import math

import numpy as np

from cktune.core.params import Problem
from cktune.spec.tensor import Array, Bounds

_ROUNDOFF = 2.0**-24
_FP32 = np.finfo(np.float32)
# The fast instructions flush subnormals to zero.
_FLUSHED = 2 * float(_FP32.smallest_normal)


def activated(problem: Problem, x: Array, some: Array, *, shifted: bool = False) -> tuple[Array, Array]:
    """Returns the activation of `some` elements of each row of x, and the most that fp32 may be off by.

    With `shifted`, each row has a factor that brings its greatest near 1, and that renormalising cancels.
    """
    if problem.activation == "none":
        return some, np.zeros_like(some)
    # exp2, reciprocal and product are good to two units each.
    roundings = 12.0
    shift = np.fmin(some.max(axis=1, keepdims=True), 0) if shifted else 0
    if problem.activation == "sigmoid":
        exponent = some - shift
        values = 1 / (np.exp(shift) + np.exp(-exponent))
    elif problem.activation == "sqrt_softplus":
        # Below -40 softplus is exp(x) to fp64's precision. That part is split off, so it cannot underflow.
        above, exponent = np.maximum(some, -40), (np.minimum(some, 0) - shift) / 2
        values = np.sqrt(np.logaddexp(above, 0) / np.exp(np.minimum(above, 0))) * np.exp(exponent)
        # The logarithm and the root.
        roundings += 12
    else:
        row_max = x.max(axis=1, keepdims=True)
        exponent = some - (some.max(axis=1, keepdims=True) if shifted else row_max)
        total = np.exp(x - row_max).sum(axis=1, keepdims=True)
        values = np.exp(exponent) / (np.where(np.isnan(total), np.nan, 1) if shifted else total)
        if not shifted:
            # The longest chain of additions in any pipeline, then the rescaling of partial sums.
            roundings += max(min(problem.cols, 128), problem.cols / 32) + 3 * math.log(problem.cols) + 48
    # The exponent is rounded three times.
    return values, values * (3 * np.minimum(np.abs(exponent), 128) + roundings) * _ROUNDOFF + _FLUSHED


def value_bounds(problem: Problem, x: Array, chosen: Array) -> Bounds:
    """Returns the bounds on `values`: the `chosen` of each row of x, activated, renormalised and scaled."""
    values, error = activated(problem, x, chosen, shifted=problem.renormalize)
    unspecified = np.zeros(values.shape, bool)
    if problem.renormalize:
        total, size = values.sum(axis=1, keepdims=True), np.abs(values).sum(axis=1, keepdims=True)
        total_error = error.sum(axis=1, keepdims=True) + size * problem.k * _ROUNDOFF
        values = values / total
        error = (error + np.abs(values) * total_error) / (np.abs(total) - total_error)
        error += np.abs(values) * 2 * _ROUNDOFF
        # A sum that cancels, vanishes or overflows in fp32 has no correct quotient.
        unspecified |= (np.abs(total) <= 2 * total_error) | (size > float(_FP32.max))
    if problem.scale != 1:
        # The scale is rounded to fp32, and so is the product.
        values = values * problem.scale
        error = error * problem.scale + np.abs(values) * 2 * _ROUNDOFF + _FLUSHED
    return Bounds.around(values, error).ignoring(unspecified)
