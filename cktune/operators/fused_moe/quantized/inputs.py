"""Repeating patterns for quantised weights, their scales, and the tokens that meet them.

A last bit of the first GEMM's result can move an activation by a whole fp8 step. Hopper's fp8 instructions
keep only 14 bits of a sum, so on arbitrary numbers no two kernels would agree on the activations. The fp8
codes of x and w1 are therefore small whole multiples of one unit, and their sums are exact in 14 bits.
"""

import math

import numpy as np
from numpy.random import Generator

from cktune.core.params import Problem
from cktune.operators.fused_moe import inputs
from cktune.spec.check_inputs import scattered
from cktune.spec.quantization import Format, format_of
from cktune.spec.quantized_values import FP4_VALUES, FP8_MAX, pack_nibbles
from cktune.spec.tensor import DTYPES, Array, distinct_rows

SMALL_TOKENS = "tokens that are zero or tiny"
"""The name of the edge case in which a scale would be 0, or less than the format allows."""

# Every whole number of units up to this is an e4m3 value, and this many are the greatest.
_MOST_UNITS = 14
_UNIT = FP8_MAX / _MOST_UNITS
_SPREAD = 4.5
# A sum over all of K has at most this standard deviation, in units squared. It is exact below 2^14.
_SUM_SPREAD = 2048
# Half an fp8 step is at least 3.1% of a value, so x rounds to the code that it was drawn from.
_JITTER = 0.02
_W2_SPREAD = FP8_MAX / 4
# Some rows of w2 are this much smaller, so that their codes are subnormal.
_SUBNORMAL_ROWS, _SUBNORMAL_FACTOR = slice(3, None, 8), 2.0**-13


def draw_patterns(problem: Problem, rng: Generator) -> dict[str, Array]:
    """Draws x and the weights' tensors, scaled so that the activation sees about 1."""
    form, patterns = format_of(problem), {"x": draw_tokens(problem, rng)}
    for name, (height, width) in inputs.matrix_shapes(problem).items():
        rows = inputs.pattern_rows(problem, name, height)
        if form.bits == 4:
            drawn = _draw_4_bits(form, rows, width, problem.experts * height, rng)
        else:
            codes = _draw_exact_codes(rows, width, rng) if name == "w1" else _draw_codes(rows, width, rng)
            drawn = _with_fp8_scales(form, codes, _scale_rows(problem, form, name, height), rng)
        patterns |= {name + suffix: array for suffix, array in drawn.items()}
    return patterns


def draw_tokens(problem: Problem, rng: Generator) -> Array:
    rule = format_of(problem).activations
    if not rule:
        return inputs.draw_tokens(problem, rng)
    rows, group = distinct_rows(problem.tokens, problem.hidden), rule.group or problem.hidden
    shape = (rows * problem.hidden // group, group)
    sizes = scattered((shape[0], 1), rng)
    if rule.code == "fp4":
        return (rng.standard_normal(shape, np.float32) * sizes).reshape(rows, -1)
    units = np.rint(rng.normal(0, _SPREAD, shape)).clip(1 - _MOST_UNITS, _MOST_UNITS - 1)
    units *= rng.uniform(1 - _JITTER, 1 + _JITTER, shape)
    units[np.arange(len(units)), rng.integers(group, size=len(units))] = _MOST_UNITS * rng.choice(
        [-1, 1], len(units)
    )
    tokens: Array = units * sizes / _SPREAD
    return tokens.reshape(rows, -1)


def small_tokens(x: Array) -> list[dict[str, Array]]:
    """Returns the cases of `SMALL_TOKENS`. In the second, the activations are under 2^-9 and x is not."""
    zeroed = x.copy()
    zeroed[0::2] = 0
    return [{"x": zeroed}, {"x": x.astype(np.float32) * 2.0**-7}]


def _draw_exact_codes(rows: int, width: int, rng: Generator) -> Array:
    spread = max(min(_SPREAD, _SUM_SPREAD / (_SPREAD * math.sqrt(width))), 0.3)
    # Rounding leaves negative zeros, which FNUZ chips would read as NaN.
    codes: Array = np.rint(rng.standard_normal((rows, width), np.float32) * spread)
    codes *= _UNIT
    return np.clip(codes, -FP8_MAX, FP8_MAX, out=codes)


def _draw_codes(rows: int, width: int, rng: Generator) -> Array:
    codes: Array = (rng.standard_normal((rows, width), np.float32) * _W2_SPREAD).clip(-FP8_MAX, FP8_MAX)
    codes[_SUBNORMAL_ROWS] *= _SUBNORMAL_FACTOR
    return codes


def _scale_rows(problem: Problem, form: Format, name: str, height: int) -> int:
    """Returns the rows of a pattern of scales. With a scale for each row, it is as long as the weights'."""
    return inputs.pattern_rows(problem, name, height // (form.scale_rows or height))


def _with_fp8_scales(form: Format, codes: Array, scale_rows: int, rng: Generator) -> dict[str, Array]:
    width = codes.shape[1]
    codes = codes / 2 if form.code == "fp8_fnuz" else codes
    scales = scattered((scale_rows, width // (form.group or width)), rng) / (codes.std() * math.sqrt(width))
    return {"": codes, "_scale": scales}


def _draw_4_bits(form: Format, rows: int, width: int, all_rows: int, rng: Generator) -> dict[str, Array]:
    drawn = {"": rng.integers(256, size=(rows, width // 2), dtype=np.uint8)}
    spread = (
        FP4_VALUES.std() if form.code == "fp4x2" else np.arange(16).std() * math.sqrt(1 + form.zero_point)
    )
    scales = scattered((rows, width // form.group), rng) / (spread * math.sqrt(width))
    if form.zero_point:
        zeros = rng.integers(16, size=scales.shape)
        # A byte holds two rows' zero points, and a period is odd, so the bytes repeat after two of them.
        drawn["_zero"] = pack_nibbles(np.tile(zeros, (2, 1))[:all_rows], axis=0)
    powers_of_two = form.scale == "e8m0"
    return drawn | {
        "_scale": np.exp2(np.rint(np.log2(scales))).astype(DTYPES["e8m0"]) if powers_of_two else scales
    }
