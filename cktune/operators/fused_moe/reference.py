"""The layer in NumPy, for tensors that are given whole or as rows that repeat."""

from collections.abc import Sequence
from dataclasses import replace

import ml_dtypes
import numpy as np

from cktune.core.params import Problem
from cktune.core.plan import ceil_div
from cktune.core.target import Target
from cktune.operators.fused_moe.arithmetic import DEVIATIONS, activate
from cktune.operators.fused_moe.inputs import w1_parts
from cktune.operators.fused_moe.quantized.products import rows_of_4_bits
from cktune.operators.fused_moe.quantized.reference import Roundings, bounds_of
from cktune.operators.fused_moe.serving.roundings import bounds_of_any, roundings_of
from cktune.spec.operator import Arrays
from cktune.spec.quantization import format_of
from cktune.spec.tensor import DTYPES, Array, Bounds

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


def reference_for_servers(
    problem: Problem, inputs: Arrays, target: Target, servers: Sequence[str] = ("vllm", "sglang")
) -> dict[str, Bounds]:
    """Returns bounds that also allow for rounding the first GEMM's result, and then the activated gate."""
    # Some releases of vLLM add up to four slots in 16 bits. The first is exact, and the last allowed for.
    additions = max(problem.topk - 2, 0) if problem.topk <= 4 else 0
    if format_of(problem).activations:
        ways = dict.fromkeys(way for server in servers for way in roundings_of(server, problem, target))
        return {
            "out": bounds_of_any(problem, inputs, target, [replace(w, additions=additions) for w in ways])
        }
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
        rounded_squares += output_squares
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
    z = x @ w1.T
    gated = activate(z, problem.activation)
    up = np.roll(z, -intermediate, axis=1) if problem.gating == "gate_up" else np.float32(1)
    # Each rounding on the way to y adds the square of what it scales.
    squares = (gated * up) ** 2
    if rounds_z:
        by_gate = (activate(z * (1 + _STEP), problem.activation) - gated) / _STEP * up
        squares = squares * (3 if problem.gating == "gate_up" else 1) + by_gate**2
    gated *= up
    # y repeats as w1's rows do, so the columns of w2 that meet the same y are added up first.
    y_period, out_period = min(intermediate, len(w1)), min(hidden, len(w2))
    folded = np.pad(w2, ((0, 0), (0, -intermediate % y_period))).reshape(len(w2), -1, y_period).sum(axis=1)
    sums = np.zeros((3, problem.tokens, out_period), np.float32)
    for expert in map(int, np.intersect1d(inputs["topk_ids"], np.arange(problem.experts))):
        tokens, slots = np.nonzero(inputs["topk_ids"] == expert)
        x_rows, which = np.unique(tokens % len(x), return_inverse=True)
        columns = (expert * w1_parts(problem) * intermediate + np.arange(y_period)) % len(w1)
        y, y_squares = gated[x_rows][:, columns], squares[x_rows][:, columns]
        down = folded[(expert * hidden + np.arange(out_period)) % len(w2)].T
        weights = inputs["topk_weights"][tokens, slots, None]
        output = weights * (y @ down)[which]
        sums[:, tokens] += output, weights**2 * ((y_squares + least_y**2) @ down**2)[which], output**2
    return sums
