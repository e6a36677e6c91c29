"""The MoE's test inputs: repeating patterns for x, w1 and w2, and random routings.

The device fills the three tensors by repeating a few hundred random rows.
The weights' periods are primes, greater than the number of matrices and no factor of a matrix's height.
So every expert's gate, up and down matrix starts at a different row of its pattern, and no tile of one
equals the same tile of another. Nothing repeats along the summed axis.
"""

import itertools
import math
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from cktune.core.params import Problem
from cktune.core.plan import ceil_div
from cktune.spec.quantization import format_of
from cktune.spec.tensor import Array, distinct_rows

SIZE_STEP = 16
"""hidden and intermediate are multiples of this, the shortest K step of any matrix instruction."""

NO_EXPERT = "ids of no expert"
"""The name of the edge case with ids that are out of range."""

BEYOND_FP16 = "activations beyond the range of fp16"
"""The name of the edge case, in bf16 only, that fails a kernel which holds an intermediate in fp16."""

_TOKENS_AT_ONCE = 1 << 14


def w1_parts(problem: Problem) -> int:
    return 2 if problem.gating == "gate_up" else 1


def matrix_shapes(problem: Problem) -> dict[str, tuple[int, int]]:
    """Returns the rows and columns of one expert's w1 and w2."""
    return {
        "w1": (w1_parts(problem) * problem.intermediate, problem.hidden),
        "w2": (problem.hidden, problem.intermediate),
    }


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
        "w1": _without_subnormals(rng.standard_normal((w1_rows, hidden), np.float32) / math.sqrt(hidden)),
        "w2": _without_subnormals(w2 / math.sqrt(intermediate)),
    }


def draw_tokens(problem: Problem, rng: Generator) -> Array:
    shape = (distinct_rows(problem.tokens, problem.hidden), problem.hidden)
    return _without_subnormals(rng.standard_normal(shape, np.float32))


def draw_weights(problem: Problem, rng: Generator) -> Array:
    """Draws topk_weights. A token's are alike, or one expert's output could hide in the others' tolerance."""
    # They do not sum to 1, which would make a lone weight 1, and a kernel that ignores it right.
    return rng.uniform(0.3 / problem.topk, 0.9 / problem.topk, (problem.tokens, problem.topk))


def draw_unusual_weights(problem: Problem, rng: Generator) -> list[Array]:
    """Draws topk_weights for as many cases as it takes to give each kind of weights a token."""
    # Outputs must stay well above the least normal number of the dtype.
    tiny = 2.0**-40 if problem.dtype == "bf16" else 2.0**-7
    every_other = np.arange(problem.topk) % 2
    kinds = np.broadcast_arrays(tiny, 4.0 * problem.topk, every_other, 2.0**-4 * (1 - every_other), 0.0)
    cases = ceil_div(len(kinds), problem.tokens)
    factors = np.resize(np.array(kinds), (cases, problem.tokens, problem.topk))
    return [draw_weights(problem, rng) * each for each in factors]


def _without_subnormals(values: Array) -> Array:
    """Zeroes what is subnormal in fp16, as gfx90a's matrix cores would."""
    return np.where(np.abs(values) < 2**-14, 0, values)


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


def popularity(problem: Problem) -> Array:
    """Returns each expert's relative rate, the highest first. Skewed routing follows Zipf's law."""
    ranks = np.arange(1.0, problem.experts + 1)
    return 1 / ranks if problem.routing == "skewed" else np.ones_like(ranks)


@lru_cache
def experts_used(problem: Problem) -> int:
    """Returns how many experts get a token on average. Every routing uses so many, to move equal bytes."""
    rates = popularity(problem)
    # Model a token as taking the topk least of exponential draws, and bisect for the usual cut-off.
    early, late = 0.0, 64.0 * problem.experts
    for _ in range(50):
        middle = (early + late) / 2
        early, late = (middle, late) if -np.expm1(-rates * middle).sum() < problem.topk else (early, middle)
    expected = round(float(-np.expm1(-rates * late * problem.tokens).sum()))
    return int(min(max(expected, problem.topk), problem.tokens * problem.topk))


def draw_routing(problem: Problem, used: int, rng: Generator) -> Array:
    """Draws topk_ids that are distinct for each token, and name exactly `used` experts."""
    rates, topk = popularity(problem)[:used], problem.topk
    ranks = np.empty((problem.tokens, topk), np.int64)
    for first in range(0, problem.tokens, _TOKENS_AT_ONCE):
        part = ranks[first : first + _TOKENS_AT_ONCE]
        draws = rng.standard_exponential((len(part), used)) / rates
        part[:] = rng.permuted(np.argpartition(draws, topk - 1, axis=1)[:, :topk], axis=1)
    pairs = ranks.reshape(-1)
    order = rng.permutation(pairs.size)
    present, first_seen = np.unique(pairs[order], return_index=True)
    missing = np.setdiff1d(np.arange(used), present)
    # Each expert that chance left out takes over a pair from one that has another.
    pairs[np.delete(order, first_seen)[: missing.size]] = missing
    return rng.permutation(problem.experts)[ranks]


def draw_among(experts: Array, problem: Problem, rng: Generator) -> Array:
    """Draws topk_ids that name only `experts`, of which there are at least topk."""
    starts = rng.integers(len(experts), size=(problem.tokens, 1))
    ids: Array = experts[(starts + np.arange(problem.topk)) % len(experts)]
    return ids
