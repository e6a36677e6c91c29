"""A few hundred random rows that stand for all of x, w1 and w2, which the device fills by repeating them.

The weights' periods are primes, greater than the number of matrices and no factor of a matrix's height.
So every expert's gate, up and down matrix starts at a different row of its pattern, and no tile of one
equals the same tile of another. Nothing repeats along the summed axis.
"""

import itertools
import math

import numpy as np
from numpy.random import Generator

from cktune.model.params import Problem
from cktune.operators.tensors import Array, distinct_rows

SIZE_STEP = 16
"""hidden and intermediate are multiples of this, the shortest K step of any matrix instruction."""


def w1_parts(problem: Problem) -> int:
    return 2 if problem.gating == "gate_up" else 1


def draw_patterns(problem: Problem, rng: Generator) -> dict[str, Array]:
    """Scaled so that the activation sees values of about 1, where it is far from linear."""
    hidden, intermediate, experts = problem.hidden, problem.intermediate, problem.experts
    w1_rows = min(experts * w1_parts(problem) * intermediate, _period(max(2 * experts, 250), intermediate))
    w2_rows = min(experts * hidden, _period(max(experts, 130), hidden))
    w2 = rng.standard_normal((w2_rows, intermediate), np.float32) * _emphasis(w2_rows, intermediate)
    patterns = {
        "x": rng.standard_normal((distinct_rows(problem.tokens, hidden), hidden), np.float32),
        "w1": rng.standard_normal((w1_rows, hidden), np.float32) / math.sqrt(hidden),
        "w2": w2 / math.sqrt(intermediate),
    }
    # gfx90a's matrix cores take fp16 subnormals for zero.
    return {name: np.where(np.abs(rows) < 2**-14, 0, rows) for name, rows in patterns.items()}


def _period(above: int, height: int) -> int:
    return next(
        number
        for number in itertools.count(above + 1)
        if height % number and all(number % factor for factor in range(2, math.isqrt(number) + 1))
    )


def _emphasis(rows: int, intermediate: int) -> Array:
    """Gives each K step of w2 a row that leans on it: among a thousand equal steps, one is easily lost."""
    steps = intermediate // SIZE_STEP
    period = min(rows, steps)
    leans = np.arange(intermediate) // SIZE_STEP % period == np.arange(rows)[:, None] % period
    return np.where(leans, np.float32(math.sqrt(period)), np.float32(1))
