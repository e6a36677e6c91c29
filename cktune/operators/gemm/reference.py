"""The dense GEMM in NumPy, for tensors that are given whole or as rows that repeat."""

import ml_dtypes
import numpy as np

from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.gemm.operands import scale_columns
from cktune.spec.operator import Arrays
from cktune.spec.quantization import format_of
from cktune.spec.quantized_values import fp8_truncation
from cktune.spec.tensor import DEVIATIONS, DTYPES, Array, Bounds

# Matrix cores add at least this many products at a time, and may truncate the sum to fp32.
_PRODUCTS_AN_ADDITION = 8
_FP32_STEP = 2.0**-23
# Converting a sum, two scales and a bias round once each.
_FINISH_ERROR = 4 * 2.0**-24


def reference(
    problem: Problem, inputs: Arrays, target: Target, *, rounds_product: bool = False
) -> dict[str, Bounds]:
    """Returns bounds for one period of out's rows. `rounds_product` allows a rounding before the bias."""
    x, w = (inputs[name].reshape(-1, problem.k).astype(np.float64) for name in ("x", "w"))
    product = _scaled_product(problem, inputs, x, w, 1)
    bias = inputs["bias"].astype(np.float64) if problem.bias else 0.0
    tolerance = _FINISH_ERROR * (np.abs(product) + np.abs(bias))
    if problem.quant != "int8":
        squares = _scaled_product(problem, inputs, x, w, 2)
        # A running sum wanders from zero to its result, by steps whose squares add up to `squares`.
        running = np.abs(product) + 3 * np.sqrt(squares)
        tolerance += _FP32_STEP * (problem.k / _PRODUCTS_AN_ADDITION + 4) * running
        if format_of(problem).bits == 8:
            truncation = fp8_truncation(target, problem.k // scale_columns(problem))
            tolerance += DEVIATIONS * np.sqrt(truncation * (squares / 6 + product**2 / 3))
    if rounds_product and problem.bias:
        tolerance += float(ml_dtypes.finfo(DTYPES[problem.dtype]).eps) / 2 * np.abs(product)
    return {"out": Bounds.around(product + bias, tolerance)}


def _scaled_product(problem: Problem, inputs: Arrays, x: Array, w: Array, power: int) -> Array:
    """Returns the sums of that power of the scaled products, as [rows of x, n]."""
    blocks, columns = scale_columns(problem), np.arange(problem.n)
    by_block = (x**power).reshape(len(x), blocks, -1).transpose(1, 0, 2) @ (w**power).reshape(
        len(w), blocks, -1
    ).transpose(1, 2, 0)
    if problem.quant == "none":
        return np.asarray(by_block[0].take(columns % len(w), axis=1))
    x_scale, w_scale = (
        inputs[name].reshape(-1, blocks).astype(np.float64) ** power for name in ("x_scale", "w_scale")
    )
    by_block *= x_scale.T[..., None]
    scale_rows = columns // (format_of(problem).scale_rows or problem.n)
    sums: Array
    if blocks == 1:
        sums = by_block[0][:, columns % len(w)] * w_scale[scale_rows, 0]
    else:
        sums = np.tensordot(by_block, w_scale, (0, 1))[:, columns % len(w), scale_rows]
    return sums
