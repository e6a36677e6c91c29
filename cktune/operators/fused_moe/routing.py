"""Random routings that all use the same number of experts, so that a problem has one count of bytes."""

from functools import lru_cache

import numpy as np
from numpy.random import Generator

from cktune.model.params import Problem
from cktune.operators.tensors import Array

_TOKENS_AT_ONCE = 1 << 14


def popularity(problem: Problem) -> Array:
    """Of each expert, the most popular first. Skewed routing follows Zipf's law."""
    ranks = np.arange(1.0, problem.experts + 1)
    return 1 / ranks if problem.routing == "skewed" else np.ones_like(ranks)


@lru_cache
def experts_used(problem: Problem) -> int:
    """How many experts get a token when each token chooses freely, on average."""
    rates = popularity(problem)
    # A token takes the experts whose exponential clocks ring first. Find the time by which topk have rung.
    early, late = 0.0, 64.0 * problem.experts
    for _ in range(50):
        middle = (early + late) / 2
        early, late = (middle, late) if -np.expm1(-rates * middle).sum() < problem.topk else (early, middle)
    expected = round(float(-np.expm1(-rates * late * problem.tokens).sum()))
    return int(min(max(expected, problem.topk), problem.tokens * problem.topk))


def draw_routing(problem: Problem, used: int, rng: Generator) -> Array:
    """topk_ids: distinct for each token, and over exactly `used` experts."""
    rates, topk = popularity(problem)[:used], problem.topk
    ranks = np.empty((problem.tokens, topk), np.int64)
    for first in range(0, problem.tokens, _TOKENS_AT_ONCE):
        part = ranks[first : first + _TOKENS_AT_ONCE]
        clocks = rng.standard_exponential((len(part), used)) / rates
        part[:] = rng.permuted(np.argpartition(clocks, topk - 1, axis=1)[:, :topk], axis=1)
    pairs = ranks.reshape(-1)
    order = rng.permutation(pairs.size)
    present, first_seen = np.unique(pairs[order], return_index=True)
    missing = np.setdiff1d(np.arange(used), present)
    # Each expert that chance left out takes over a pair from one that has another.
    pairs[np.delete(order, first_seen)[: missing.size]] = missing
    return rng.permutation(problem.experts)[ranks]


def draw_among(experts: Array, problem: Problem, rng: Generator) -> Array:
    """topk_ids that name only `experts`, of which there are at least topk."""
    starts = rng.integers(len(experts), size=(problem.tokens, 1))
    ids: Array = experts[(starts + np.arange(problem.topk)) % len(experts)]
    return ids
