"""The MoE's test inputs: repeating patterns for x, w1, w2 and the biases.

The device fills the three tensors by repeating a few hundred random rows.
The weights' periods are primes, greater than the number of matrices and no factor of a matrix's height.
So every expert's gate, up and down matrix starts at a different row of its pattern, and no tile of one
equals the same tile of another. Nothing repeats along the summed axis.
"""

import itertools
import math
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from cktune.core.params import Problem
from cktune.spec.check_inputs import without_subnormals
from cktune.spec.quantization import format_of
from cktune.spec.tensor import Array, Tensor, distinct_rows

SIZE_STEP = 16
"""hidden and intermediate are multiples of this, the shortest K step of any matrix instruction."""

NO_EXPERT = "ids of no expert"
"""The name of the edge case with ids that are out of range."""

BEYOND_FP16 = "activations beyond the range of fp16"
"""The name of the edge case, in bf16 only, that fails a kernel which holds an intermediate in fp16."""

_BIAS_SPREAD = 0.5
# The most by which x may grow before y is in danger of overflowing.
_MOST_GROWTH = {"bf16": 2.0**17, "fp16": 4.0}


def w1_parts(problem: Problem) -> int:
    return 1 if problem.gating == "gate_only" else 2


def matrix_shapes(problem: Problem) -> dict[str, tuple[int, int]]:
    """Returns the rows and columns of one expert's w1 and w2."""
    return {
        "w1": (w1_parts(problem) * problem.intermediate, problem.hidden),
        "w2": (problem.hidden, problem.intermediate),
    }


def weight_tensors(problem: Problem) -> dict[str, Tensor]:
    """Returns w1 and w2, with any scales, zero points and biases."""
    tensors: dict[str, Tensor] = {}
    for name, (rows, columns) in matrix_shapes(problem).items():
        # As in a checkpoint, the gate and the up half each have their own blocks of scales.
        sections = 2 if (name, problem.gating) == ("w1", "gate_up") else 1
        rows //= sections
        section = format_of(problem).tensors(name, problem.experts, rows, columns, problem.dtype)
        if problem.bias:
            section[f"{name}_bias"] = Tensor(
                (problem.experts, rows), problem.dtype, any_alignment=True, part_of=name
            )
        tensors |= {key: _stacked(tensor, sections) for key, tensor in section.items()}
    return tensors


def _stacked(tensor: Tensor, sections: int) -> Tensor:
    """Returns `sections` copies of `tensor`, stacked along its rows. A scale per expert is not stacked."""
    if len(tensor.shape) == 1:
        return tensor
    experts, rows, *rest = tensor.shape
    return replace(tensor, shape=(experts, sections * rows, *rest), sections=sections)


def width_step(problem: Problem) -> int:
    """Returns what hidden and intermediate must be multiples of."""
    return format_of(problem).group or SIZE_STEP


def pattern_rows(problem: Problem, name: str, height: int) -> int:
    """Returns the rows of the pattern for w1 or w2, or their scales, where each expert has `height` rows."""
    matrices, least = (2 * problem.experts, 250) if name == "w1" else (problem.experts, 130)
    return min(problem.experts * height, _period(max(matrices, least), height))


def draw_patterns(problem: Problem, rng: Generator) -> dict[str, Array]:
    """Draws x, w1 and w2, scaled so that the activation sees about 1, where it is far from linear."""
    hidden, intermediate = problem.hidden, problem.intermediate
    w1_rows, w2_rows = (
        pattern_rows(problem, name, rows) for name, (rows, _) in matrix_shapes(problem).items()
    )
    w2 = rng.standard_normal((w2_rows, intermediate), np.float32) * _emphasis(w2_rows, intermediate)
    return {
        "x": draw_tokens(problem, rng),
        "w1": without_subnormals(rng.standard_normal((w1_rows, hidden), np.float32) / math.sqrt(hidden)),
        "w2": without_subnormals(w2 / math.sqrt(intermediate)),
    }


def draw_tokens(problem: Problem, rng: Generator) -> Array:
    shape = (distinct_rows(problem.tokens, problem.hidden), problem.hidden)
    return without_subnormals(rng.standard_normal(shape, np.float32))


def draw_biases(problem: Problem, rng: Generator) -> dict[str, Array]:
    """Draws the biases, if there are any. They repeat with the rows of their weights."""
    return {
        f"{name}_bias": rng.normal(0, _BIAS_SPREAD, pattern_rows(problem, name, rows))
        for name, (rows, _) in matrix_shapes(problem).items()
        if problem.bias
    }


def grown(problem: Problem, x: Array, factor: float) -> Array:
    """Returns x times about `factor`, short of overflow. It is a power of two, so fp8 codes stay the same."""
    larger: Array = x.astype(np.float32) * 2.0 ** math.ceil(
        math.log2(min(factor, _MOST_GROWTH[problem.dtype]))
    )
    return larger


def _period(above: int, height: int) -> int:
    return next(
        number
        for number in itertools.count(above + 1)
        if height % number and all(number % factor for factor in range(2, math.isqrt(number) + 1))
    )


def _emphasis(rows: int, intermediate: int) -> Array:
    """Returns factors that make each K step dominate some row of w2, so that a skipped step shows."""
    steps = intermediate // SIZE_STEP
    period = min(rows, steps)
    dominant = np.arange(intermediate) // SIZE_STEP % period == np.arange(rows)[:, None] % period
    return np.where(dominant, np.float32(math.sqrt(period)), np.float32(1))
