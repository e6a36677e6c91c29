"""Bounds for the providers that round more often than our kernels do."""

import ml_dtypes
import numpy as np

from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.gemm.reference import reference
from cktune.spec.operator import Arrays
from cktune.spec.tensor import DEVIATIONS, DTYPES, Bounds

# cuBLAS does not publish how it splits K. These allow for more parts than filling a chip needs.
_MOST_PARTS = 32
_SHORTEST_PART = 128


def reference_with_late_bias(problem: Problem, inputs: Arrays, target: Target) -> dict[str, Bounds]:
    """Returns the bounds for a GEMM whose result is rounded to 16 bits before the bias is added."""
    return reference(problem, inputs, target, rounds_product=True)


def reference_for_torch(problem: Problem, inputs: Arrays, target: Target) -> dict[str, Bounds]:
    # int8's sums are scaled in fp32, with the bias.
    out = reference(problem, inputs, target, rounds_product=problem.quant != "int8")["out"]
    parts = min(problem.k // _SHORTEST_PART, _MOST_PARTS)
    if problem.quant != "none" or target.vendor != "nvidia" or parts < 2:
        return {"out": out}
    # By default PyTorch lets cuBLAS round each part of a split K, and their running sum, to 16 bits.
    squared = {name: inputs[name].astype(np.float64) ** 2 for name in ("x", "w")}
    squares = reference(problem.replace(bias=False), squared, target)["out"].high
    bias = np.abs(inputs["bias"].astype(np.float64)) if problem.bias else 0.0
    # A running sum wanders from the bias or zero to its result.
    mean_square = squares * (1 / 6 + 1 / parts) + (np.abs(out.high) + bias) ** 2
    roundoff = float(ml_dtypes.finfo(DTYPES[problem.dtype]).eps) / 2
    slack = np.nan_to_num(DEVIATIONS * roundoff * np.sqrt(parts * mean_square / 3), posinf=0)
    return {"out": Bounds(out.low - slack, out.high + slack)}
