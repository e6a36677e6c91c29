"""The layer in NumPy, for tensors that are given whole or as rows that repeat."""

from dataclasses import replace

import ml_dtypes
import numpy as np

from cktune.core.params import Problem
from cktune.core.plan import ceil_div
from cktune.core.target import Target
from cktune.operators.fused_moe.arithmetic import (
    activate,
    bias_of,
    clamped_gate,
    expert_pairs,
    up_factor,
)
from cktune.operators.fused_moe.inputs import w1_parts
from cktune.operators.fused_moe.quantized.products import rows_of_4_bits
from cktune.operators.fused_moe.quantized.reference import Roundings, bounds_of
from cktune.operators.fused_moe.serving.roundings import bounds_of_any, roundings_of
from cktune.spec.operator import Arrays
from cktune.spec.quantization import format_of
from cktune.spec.tensor import DEVIATIONS, DTYPES, Array, Bounds

# CK rounds the running sum to 16 bits after each slice of this many columns of y.
_CK_SLICE = 512
# The relative change in z by which the activation's slope is found.
_STEP = 2**-7


def reference(problem: Problem, inputs: Arrays, target: Target) -> dict[str, Bounds]:
    """Returns bounds that allow for rounding y and each expert's output to 16 bits, independently."""
    if format_of(problem).activations:
        return {"out": bounds_of(problem, inputs, target, Roundings())}
    return {"out": _bounds(problem, inputs, additions=0)}


def reference_for_ck(problem: Problem, inputs: Arrays, target: Target) -> dict[str, Bounds]:
    """Returns bounds that also allow for CK's 16-bit running sums."""
    return {"out": _bounds(problem, inputs, problem.topk * ceil_div(problem.intermediate, _CK_SLICE))}


def reference_for_server(problem: Problem, inputs: Arrays, target: Target, server: str) -> dict[str, Bounds]:
    """Returns bounds that also allow for rounding the first GEMM's result, and then the activated gate."""
    # Some releases of vLLM add up to four slots in 16 bits. The first is exact, and the last allowed for.
    additions = max(problem.topk - 2, 0) if problem.topk <= 4 else 0
    if format_of(problem).activations:
        ways = [replace(way, additions=additions) for way in roundings_of(server, problem, target)]
        return {"out": bounds_of_any(problem, inputs, target, ways)}
    return {"out": _bounds(problem, inputs, additions, rounds_z=True)}


def reference_for_torch(problem: Problem, inputs: Arrays, target: Target) -> dict[str, Bounds]:
    """Returns bounds that also allow for rounding z, the activated gate and the routing weights."""
    return {"out": _bounds(problem, inputs, additions=0, rounds_z=True, rounds_weights=True)}


def _bounds(
    problem: Problem, inputs: Arrays, additions: int, *, rounds_z: bool = False, rounds_weights: bool = False
) -> Bounds:
    dtype = DTYPES[problem.dtype]
    if format_of(problem).bits == 4:
        inputs = {**inputs, **{name: rows_of_4_bits(problem, inputs, name) for name in ("w1", "w2")}}
    roundoff = float(ml_dtypes.finfo(dtype).eps) / 2
    out, term_squares, output_squares = _sums(
        problem, inputs, float(ml_dtypes.finfo(dtype).tiny) / roundoff, rounds_z
    )
    # A running sum wanders from zero to `out`, by steps whose squares add up to term_squares. How far it
    # strays is itself random, which makes the error's tail exponential, so twice its usual size is allowed.
    rounded_squares = term_squares + output_squares + additions * 4 * (out**2 + term_squares) / 3
    if rounds_weights:
        # This provider also rounds a share before it adds the bias.
        rounded_squares += output_squares + problem.bias * term_squares
    bounds = Bounds.around(out, DEVIATIONS * roundoff * np.sqrt(rounded_squares / 3))
    columns = np.arange(problem.hidden) % out.shape[1]
    return Bounds(*(bound.astype(dtype).take(columns, axis=1) for bound in (bounds.low, bounds.high)))


def _sums(problem: Problem, inputs: Arrays, least_y: float, rounds_z: bool) -> Array:
    """Returns one period of out, and the summed squares of its terms and of its experts' outputs.

    A y below `least_y` may be flushed to zero, which is as bad as rounding one of that size.
    """
    hidden, intermediate = problem.hidden, problem.intermediate
    x, w1 = (inputs[name].astype(np.float32).reshape(-1, hidden) for name in ("x", "w1"))
    w2 = inputs["w2"].astype(np.float32).reshape(-1, intermediate)
    products, w1_bias = x @ w1.T, bias_of(inputs, "w1", np.arange(len(w1)))
    on_input = problem.weight_on == "input"
    unweighted = None if on_input else _activations(problem, products, w1_bias, rounds_z)
    # y repeats as w1's rows do, so the columns of w2 that meet the same y are added up first.
    y_period, out_period = min(intermediate, len(w1)), min(hidden, len(w2))
    folded = np.pad(w2, ((0, 0), (0, -intermediate % y_period))).reshape(len(w2), -1, y_period).sum(axis=1)
    gate_rows = np.arange(y_period) * (2 if problem.gating == "interleaved" else 1)
    sums = np.zeros((3, problem.tokens, out_period), np.float32)
    for expert, tokens, weights in expert_pairs(problem, inputs):
        if unweighted is None:
            activations = _activations(problem, weights * products[tokens % len(x)], w1_bias, rounds_z)
            which, weights = np.arange(len(tokens)), np.ones_like(weights)
        else:
            x_rows, which = np.unique(tokens % len(x), return_inverse=True)
            activations = unweighted[:, x_rows]
        y, y_squares = activations[..., (expert * w1_parts(problem) * intermediate + gate_rows) % len(w1)]
        out_rows = expert * hidden + np.arange(out_period)
        down = folded[out_rows % len(w2)].T
        output = weights * (y @ down + bias_of(inputs, "w2", out_rows))[which]
        sums[:, tokens] += output, weights**2 * ((y_squares + least_y**2) @ down**2)[which], output**2
    return sums


def _activations(problem: Problem, products: Array, bias: Array, rounds_z: bool) -> Array:
    """Returns y with each row of w1's pattern as its gate, and the summed squares of its roundings."""
    has_up = w1_parts(problem) == 2
    to_up = 1 if problem.gating == "interleaved" else problem.intermediate

    def y_of(gate: Array, up: Array) -> Array:
        activated = activate(clamped_gate(gate, problem), problem.activation)
        return activated * up_factor(np.roll(up, -to_up, axis=1), problem) if has_up else activated

    z = products + bias
    y = y_of(z, z)
    if not rounds_z:
        return np.stack([y, y**2])
    # The product may be rounded before its bias is added, and again after.
    moved = z + _STEP * (np.hypot(products, z) if problem.bias else z)
    by_gate, by_up = (y_of(moved, z) - y) / _STEP, (y_of(z, moved) - y) / _STEP
    return np.stack([y, (1 + has_up) * y**2 + by_gate**2 + by_up**2])
