"""The layer in NumPy, for the formats that quantise x and y.

Quantising y moves it by several percent, and bounds that took that for noise would hide real faults. So the
reference quantises y too, after the same roundings as the kernel. It carries an interval for each value, and
allows a whole step only for the few whose interval holds the boundary between two codes.
"""

from dataclasses import dataclass
from functools import reduce

import ml_dtypes
import numpy as np

from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.fused_moe.arithmetic import DEVIATIONS, activate
from cktune.operators.fused_moe.quantized.products import Matrices
from cktune.spec.operator import Arrays
from cktune.spec.quantization import Activations, format_of
from cktune.spec.quantized_values import activation_scales, grouped, quantize_and_restore, round_magnitudes
from cktune.spec.tensor import DTYPES, Array, Bounds

# The most by which an fp32 sum of thousands of terms errs, relative to their root sum of squares.
_SUM_ERROR = 2.0**-17
_ACTIVATION_ERROR, _STEEPEST_SLOPE = 2.0**-18, 1.13
# Kernels divide by an fp8 scale or multiply by its reciprocal, which decides ties differently.
_QUOTIENT_ERROR = 2.0**-21
# NVIDIA's fp8 instructions drop what lies more than 13 bits below the running sum, from every product.
_NVIDIA_FP8_ROUNDOFF = 2.0**-13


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
    # A running sum wanders from zero to its result. As for CK's sums, twice its usual size is allowed.
    truncates = target.vendor == "nvidia" and target.fp8_in_hardware and form.bits == 8
    truncated_terms = (form.group or problem.intermediate) * truncates
    truncation = truncated_terms * _NVIDIA_FP8_ROUNDOFF**2 / 3 * 4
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
    for expert in map(int, np.intersect1d(inputs["topk_ids"], np.arange(problem.experts))):
        tokens, slots = np.nonzero(inputs["topk_ids"] == expert)
        x_rows, which = np.unique(tokens % len(x), return_inverse=True)
        z_error = _SUM_ERROR * np.sqrt(w1_squared.scale(z_square_blocks[x_rows], expert))
        y, y_error = _quantized(
            *_y(problem, w1.scale(z_blocks[x_rows], expert), z_error, roundings),
            form.activations,
            quotient_dtype,
        )
        share = w2.multiply(y, expert)
        squares = w2_squared.multiply(y_error**2 + (_SUM_ERROR**2 + truncation / 6) * y**2, expert)
        squares += (roundoff**2 * (1 + roundings.additions * 4 / 3) + truncation) / 3 * share**2
        weights = inputs["topk_weights"][tokens, slots, None]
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

    def rounded(middle: Array, error: Array, is_rounded: bool) -> tuple[Array, Array]:
        if not is_rounded:
            return middle, error
        low, high = (
            end.astype(DTYPES[problem.dtype]).astype(np.float32) for end in (middle - error, middle + error)
        )
        return (low + high) / 2, (high - low) / 2

    width = problem.intermediate
    z, z_error = rounded(z, z_error, roundings.z)
    y = activate(z[:, :width], problem.activation)
    error = _STEEPEST_SLOPE * z_error[:, :width] + _ACTIVATION_ERROR * np.abs(y)
    if problem.gating == "gate_up":
        y, error = rounded(y, error, roundings.activated_gate)
        up, up_error = z[:, width:], z_error[:, width:]
        y, error = y * up, error * np.abs(up) + np.abs(y) * up_error
    return rounded(y, error, roundings.y)


def _quantized(y: Array, error: Array, rule: Activations, quotient_dtype: str) -> tuple[Array, Array]:
    """Returns the same of y once it is quantised, from each end of it under each end of its scale."""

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
