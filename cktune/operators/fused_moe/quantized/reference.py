"""The layer in NumPy, for the formats that quantise x and y.

Quantising y moves it by several percent, and bounds that took that for noise would hide real faults. So the
reference quantises y too, after the same roundings as the kernel. It carries an interval for each value, and
allows a whole step only for the few whose interval holds the boundary between two codes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import ml_dtypes
import numpy as np

from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.fused_moe.arithmetic import (
    activate,
    bias_of,
    clamped_gate,
    expert_pairs,
    up_factor,
)
from cktune.operators.fused_moe.quantized.products import Matrices
from cktune.spec.operator import Arrays
from cktune.spec.quantization import Activations, format_of
from cktune.spec.quantized_values import (
    activation_scales,
    fp8_truncation,
    grouped,
    quantize_and_restore,
    round_magnitudes,
)
from cktune.spec.tensor import DEVIATIONS, DTYPES, Array, Bounds

# The most by which an fp32 sum of thousands of terms errs, relative to their root sum of squares.
_SUM_ERROR = 2.0**-17
_FP32_ERROR = 2.0**-22
_ACTIVATION_ERROR, _STEEPEST_SLOPE = 2.0**-18, 1.13
# Kernels divide by an fp8 scale or multiply by its reciprocal, which decides ties differently.
_QUOTIENT_ERROR = 2.0**-21


@dataclass(frozen=True)
class Roundings:
    """What a kernel rounds to 16 bits before it quantises y, and its 16-bit additions at the end."""

    z: bool = False
    activated_gate: bool = False
    y: bool = True
    additions: int = 0
    quotients: bool = False
    """Whether an fp8 scale, and each value divided by it, is rounded too. That holds for x as well."""


def bounds_of(problem: Problem, inputs: Arrays, target: Target, roundings: Roundings) -> Bounds:
    form, limits = format_of(problem), ml_dtypes.finfo(DTYPES[problem.dtype])
    assert form.activations
    roundoff = float(limits.eps) / 2
    truncation = fp8_truncation(target, form.group or problem.intermediate) if form.bits == 8 else 0.0
    quotient_dtype = problem.dtype if roundings.quotients else "fp32"
    x = inputs["x"].reshape(-1, problem.hidden).astype(np.float32)
    if roundings.quotients:
        x, _ = _quantized(x, np.zeros_like(x), form.activations, quotient_dtype)
    else:
        x = quantize_and_restore(x, form.activations)
    w1, w2 = (Matrices.of(problem, inputs, name) for name in ("w1", "w2"))
    w1_squared, w2_squared = w1.squared(), w2.squared()
    z_blocks, z_square_blocks = w1.block_products(x), w1_squared.block_products(x**2)
    out, variance = np.zeros((2, problem.tokens, problem.hidden), np.float32)
    for expert, tokens, weights in expert_pairs(problem, inputs):
        x_rows, which = np.unique(tokens % len(x), return_inverse=True)
        z = w1.scale(z_blocks[x_rows], expert)
        z_error = _SUM_ERROR * np.sqrt(w1_squared.scale(z_square_blocks[x_rows], expert))
        if problem.weight_on == "input":
            z, z_error = weights * z[which], np.abs(weights) * z_error[which]
            which, weights = np.arange(len(tokens)), np.ones_like(weights)
        z += bias_of(inputs, "w1", expert * w1.height + np.arange(w1.height))
        y, y_error = _quantized(*_y(problem, z, z_error, roundings), form.activations, quotient_dtype)
        product = w2.multiply(y, expert)
        share = product + bias_of(inputs, "w2", expert * w2.height + np.arange(w2.height))
        squares = w2_squared.multiply(y_error**2 + (_SUM_ERROR**2 + truncation / 6) * y**2, expert)
        squares += (roundoff**2 * (1 + roundings.additions * 4 / 3) * share**2 + truncation * product**2) / 3
        out[tokens] += weights * share[which]
        variance[tokens] += weights**2 * squares[which]
    if roundings.additions:
        variance += roundings.additions * 4 / 9 * roundoff**2 * out**2
    # A share that is subnormal is rounded by more than its own size says.
    subnormal = problem.topk * float(limits.smallest_subnormal) / 2 * (variance > 0)
    bounds = Bounds.around(out, DEVIATIONS * np.sqrt(variance) + subnormal.astype(np.float32))
    return Bounds(bounds.low.astype(limits.dtype), bounds.high.astype(limits.dtype))


def _y(problem: Problem, z: Array, z_error: Array, roundings: Roundings) -> tuple[Array, Array]:
    """Returns the middle and the half-width of the interval that holds each y, before it is quantised."""

    def through(rising: Callable[[Array], Array], middle: Array, error: Array) -> tuple[Array, Array]:
        low, high = rising(middle - error), rising(middle + error)
        return (low + high) / 2, (high - low) / 2

    def rounded(middle: Array, error: Array, is_rounded: bool) -> tuple[Array, Array]:
        if not is_rounded:
            return middle, error
        return through(lambda end: end.astype(DTYPES[problem.dtype]).astype(np.float32), middle, error)

    if problem.bias:
        z_error = z_error + _FP32_ERROR * np.abs(z)
    z, z_error = rounded(z, z_error, roundings.z)
    width = problem.intermediate
    gates, ups = (
        (slice(0, None, 2), slice(1, None, 2))
        if problem.gating == "interleaved"
        else (slice(width), slice(width, None))
    )
    gate, error = z[:, gates], z_error[:, gates]
    if problem.limit:
        gate, error = through(lambda end: clamped_gate(end, problem), gate, error)
    y = activate(gate, problem.activation)
    slope = 2 * np.maximum(gate + error, 0) if problem.activation == "relu2" else _STEEPEST_SLOPE
    error = slope * error + _ACTIVATION_ERROR * np.abs(y)
    if problem.gating != "gate_only":
        y, error = rounded(y, error, roundings.activated_gate)
        up, up_error = through(lambda end: up_factor(end, problem), z[:, ups], z_error[:, ups])
        y, error = y * up, error * np.abs(up) + np.abs(y) * up_error
    return rounded(y, error, roundings.y)


def _quantized(y: Array, error: Array, rule: Activations, quotient_dtype: str) -> tuple[Array, Array]:
    """Returns the middle and half-width of y once quantised, over both ends of its range and its scale's."""

    def rounded(values: Array) -> Array:
        return values.astype(DTYPES[quotient_dtype], copy=False).astype(np.float32, copy=False)

    magnitude, error = grouped(np.abs(y), rule), grouped(error, rule)
    if rule.code == "fp8":
        error = error + _QUOTIENT_ERROR * magnitude
    ends = np.maximum(magnitude - error, 0), magnitude + error
    scales = [rounded(activation_scales(end.max(-1, keepdims=True), rule)) for end in ends]
    corners = [round_magnitudes(rounded(end / scale), rule) * scale for end in ends for scale in scales]
    low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
    return np.copysign((low + high).reshape(y.shape) / 2, y), (high - low).reshape(y.shape) / 2
