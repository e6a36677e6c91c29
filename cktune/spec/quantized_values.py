"""The arithmetic of the quantised formats in NumPy: packing, dequantising weights, quantising activations."""

import numpy as np

from cktune.core.target import Target
from cktune.spec.quantization import Activations, Format
from cktune.spec.tensor import DTYPES, Array

FP8_MAX = 448.0
"""Activations are scaled to this. In FNUZ the same bits are half as much, and the scale is doubled."""

FP4_VALUES = np.array([sign * v for sign in (1, -1) for v in (0.0, 0.5, 1, 1.5, 2, 3, 4, 6)], np.float32)
"""The value of each e2m1 code."""

_EXPONENT = np.uint32(0x7F800000)
# NVIDIA's fp8 instructions drop what lies more than 13 bits below the running sum, from every product.
_NVIDIA_FP8_ROUNDOFF = 2.0**-13


def fp8_truncation(target: Target, terms: int) -> float:
    """Returns the variance of the error in a sum of fp8 products, over the running sum's mean square."""
    truncates = target.vendor == "nvidia" and target.fp8_in_hardware
    # How far a running sum strays is itself random, so twice its usual size is allowed.
    return truncates * terms * _NVIDIA_FP8_ROUNDOFF**2 / 3 * 4


def pack_nibbles(codes: Array, axis: int = -1) -> Array:
    """Packs 4-bit codes in pairs along `axis`, with the even one in the low bits."""
    pairs = np.moveaxis(np.asarray(codes, np.uint8), axis, -1)
    return np.moveaxis(pairs[..., 0::2] | pairs[..., 1::2] << 4, -1, axis)


def unpack_nibbles(packed: Array, axis: int = -1) -> Array:
    pairs = np.moveaxis(packed, axis, -1)
    return np.moveaxis(np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], -1), -1, axis)


def dequantize_4_bits(form: Format, packed: Array, scales: Array, zeros: Array | None, dtype: str) -> Array:
    """Returns rows of 4-bit weights, rounded to `dtype` as the matrix cores get them.

    `scales` has a row for each row of `packed`, and `zeros` for each two.
    """
    codes = unpack_nibbles(packed).reshape(len(packed), -1, form.group)
    if form.code == "fp4x2":
        values = FP4_VALUES[codes]
    else:
        values = codes - np.float32(8 if zeros is None else unpack_nibbles(zeros, 0)[: len(codes), :, None])
    weights: Array = (values * scales.astype(np.float32)[..., None]).astype(DTYPES[dtype])
    return weights.astype(np.float32).reshape(len(packed), -1)


def grouped(values: Array, rule: Activations) -> Array:
    """Returns fp32 rows with a last axis for the columns that share a scale."""
    return values.astype(np.float32, copy=False).reshape(len(values), -1, rule.group or values.shape[1])


def activation_scales(amax: Array, rule: Activations) -> Array:
    """Returns the scale of each group from its greatest magnitude, which is fp32."""
    if rule.code == "fp8":
        scales: Array = np.maximum(amax, np.float32(rule.least_amax)) / np.float32(FP8_MAX)
        return scales
    # A mantissa of 1.75 or more counts as the next power of two, and that is scaled to 4.
    power = ((amax.view(np.uint32) + np.uint32(0x200000)) & _EXPONENT).view(np.float32)
    return np.where(np.isnan(amax), amax, np.maximum(power / 4, np.float32(2.0**-127)))


def round_magnitudes(scaled: Array, rule: Activations) -> Array:
    """Rounds fp32 magnitudes to the nearest value of the activations' type: to even, and saturating."""
    mantissa_bits, least_normal, greatest = (3, 2.0**-6, FP8_MAX) if rule.code == "fp8" else (1, 1.0, 6.0)
    # Adding this much pushes the unwanted bits out of an fp32. It is many times faster than a cast.
    shift = np.maximum((scaled.view(np.uint32) & _EXPONENT).view(np.float32), np.float32(least_normal))
    shift *= np.float32(2 ** (23 - mantissa_bits))
    rounded: Array = np.minimum(scaled + shift - shift, np.float32(greatest))
    return rounded


def quantize_and_restore(values: Array, rule: Activations) -> Array:
    """Quantises rows of activations, and returns them dequantised: each code times its scale."""
    groups = grouped(values, rule)
    scales = activation_scales(np.abs(groups).max(-1, keepdims=True), rule)
    restored: Array = np.copysign(round_magnitudes(np.abs(groups) / scales, rule) * scales, groups)
    return restored.reshape(values.shape)
