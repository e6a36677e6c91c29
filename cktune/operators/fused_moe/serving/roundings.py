"""What each server rounds to 16 bits on the way to quantising y, and bounds that hold for several ways.

Their minimum scales differ too, but no ordinary input comes near those.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.fused_moe.quantized.reference import Roundings, bounds_of
from cktune.spec.operator import Arrays
from cktune.spec.tensor import Bounds

_ONLY_Z = Roundings(z=True, y=False)
_Z_AND_Y = Roundings(z=True)
_EVERY_STEP = Roundings(z=True, activated_gate=True)


def roundings_of(server: str, problem: Problem, target: Target) -> list[Roundings]:
    """Returns the ways in which `server` may round for this problem."""
    ways = _before_quantizing(server, problem, target)
    # On AMD, SGLang's quantiser for whole rows is PyTorch's operators in 16 bits.
    if (server, problem.quant, target.vendor) == ("sglang", "fp8_channel", "amd"):
        return [replace(way, quotients=True) for way in ways]
    return ways


def _before_quantizing(server: str, problem: Problem, target: Target) -> list[Roundings]:
    if problem.gating == "gate_only":
        return [_Z_AND_Y]
    # The clamped activations have several kernels in each server, some compiled and some not.
    if problem.limit:
        return [_Z_AND_Y, _EVERY_STEP]
    if server == "vllm":
        # One kernel activates and quantises these, in fp32.
        is_fused = (problem.quant, problem.activation) == ("fp8_block", "silu")
        return [_ONLY_Z if is_fused else _EVERY_STEP]
    # On AMD, SGLang's activation comes from `sgl_kernel`, a package with versions of its own.
    return [_Z_AND_Y, _EVERY_STEP] if target.vendor == "amd" else [_Z_AND_Y]


def bounds_of_any(problem: Problem, inputs: Arrays, target: Target, ways: Sequence[Roundings]) -> Bounds:
    """Returns the narrowest bounds that hold those of each way."""
    every = [bounds_of(problem, inputs, target, roundings) for roundings in ways]
    low = np.minimum.reduce([bounds.low for bounds in every])
    high = np.maximum.reduce([bounds.high for bounds in every])
    # The servers clamp before they convert to fp8, which turns a NaN into a number.
    return Bounds(low, high).ignoring(np.isnan(low))
