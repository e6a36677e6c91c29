"""The dense GEMM's test inputs. The device fills x and w by repeating a prime number of random rows."""

import math

import numpy as np
from numpy.random import Generator

from cktune.core.params import Problem
from cktune.operators.gemm.operands import scale_columns, weight_tensors
from cktune.spec.check_inputs import scattered, without_subnormals
from cktune.spec.operator import Arrays
from cktune.spec.tensor import Array, distinct_rows

# A prime, and longer than a block of scales.
_W_PERIOD = 131
_CODE_SPREAD = {"none": 1.0, "int8": 48.0, "fp8_channel": 64.0, "fp8_block": 64.0}
# Both kinds of fp8 have this value.
_GREATEST_FP8 = 224
_SUBNORMAL_FACTOR = 2.0**-13


def draw_x(problem: Problem, rng: Generator) -> dict[str, Array]:
    rows = distinct_rows(problem.m, problem.k)
    x = {"x": _draw_codes(problem, rows, rng)}
    if problem.quant == "none":
        return x
    return {**x, "x_scale": scattered((rows, scale_columns(problem)), rng) / _CODE_SPREAD[problem.quant]}


def draw_weights(problem: Problem, rng: Generator) -> dict[str, Array]:
    """Draws w with any scales and bias, so that out is about 1. Those do not repeat."""
    tensors, size = weight_tensors(problem), _CODE_SPREAD[problem.quant] * math.sqrt(problem.k)
    drawn = {"w": _draw_codes(problem, min(problem.n, _W_PERIOD), rng)}
    if problem.quant == "none":
        drawn["w"] = without_subnormals(drawn["w"] / size)
    else:
        drawn["w_scale"] = scattered(tensors["w_scale"].shape, rng) / size
    return {**drawn, "bias": rng.standard_normal(problem.n)} if problem.bias else drawn


def cancelling_products(problem: Problem, rng: Generator) -> dict[str, Array]:
    """Draws int8 operands whose products rise far beyond 2^24, where fp32 would round, and then cancel."""
    half = problem.k // 2
    x = rng.integers(120, 128, (distinct_rows(problem.m, problem.k), half))
    w = rng.integers(120, 127, (min(problem.n, _W_PERIOD), half))
    rest = np.eye(1, half, half - 1, dtype=int)
    return {"x": np.hstack([x, x]), "w": np.hstack([w, rest - w])}


def with_subnormal_codes(inputs: Arrays, name: str) -> dict[str, Array]:
    """Returns x or w in fp8 codes that are mostly subnormal or zeros of either sign, with larger scales."""
    return {
        name: inputs[name].astype(np.float32) * _SUBNORMAL_FACTOR,
        f"{name}_scale": inputs[f"{name}_scale"] / _SUBNORMAL_FACTOR,
    }


def _draw_codes(problem: Problem, rows: int, rng: Generator) -> Array:
    values: Array = rng.standard_normal((rows, problem.k), np.float32) * _CODE_SPREAD[problem.quant]
    if problem.quant == "int8":
        return np.rint(values).clip(-128, 127)
    return (
        without_subnormals(values) if problem.quant == "none" else values.clip(-_GREATEST_FP8, _GREATEST_FP8)
    )
