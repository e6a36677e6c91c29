"""The MoE's random routings, and how many experts and pairs they give work to.

Routings are drawn as places: the local experts come first, by their index, and those on other GPUs follow.
`expert_map` says which id each place has.
"""

from functools import lru_cache

import numpy as np
from numpy.random import Generator

from cktune.core.params import Problem
from cktune.core.plan import ceil_div
from cktune.spec.check_inputs import at_least_rows
from cktune.spec.operator import Arrays
from cktune.spec.tensor import Array

_TOKENS_AT_ONCE = 1 << 14


def routed_experts(problem: Problem) -> int:
    """Returns how many experts the router chooses from."""
    return int(problem.global_experts or problem.experts)


def routing_names(problem: Problem) -> tuple[str, ...]:
    """Returns the names of the tensors that say where tokens go."""
    return "topk_ids", "topk_weights", *(["expert_map"] if problem.global_experts else [])


def popularity(problem: Problem) -> Array:
    """Returns each expert's relative rate, the highest first. Skewed routing follows Zipf's law."""
    ranks = np.arange(1.0, routed_experts(problem) + 1)
    return 1 / ranks if problem.routing == "skewed" else np.ones_like(ranks)


@lru_cache
def _experts_chosen(problem: Problem) -> int:
    """Returns how many experts, on any GPU, get a token on average."""
    rates = popularity(problem)
    # Model a token as taking the topk least of exponential draws, and bisect for the usual cut-off.
    early, late = 0.0, 64.0 * len(rates)
    for _ in range(50):
        middle = (early + late) / 2
        early, late = (middle, late) if -np.expm1(-rates * middle).sum() < problem.topk else (early, middle)
    expected = round(float(-np.expm1(-rates * late * problem.tokens).sum()))
    return int(min(max(expected, problem.topk), problem.tokens * problem.topk))


def experts_used(problem: Problem) -> int:
    """Returns how many local experts get a token. All routings use this many, for equal traffic."""
    return max(round(_experts_chosen(problem) * int(problem.experts) / routed_experts(problem)), 1)


def local_pairs(problem: Problem) -> int:
    """Returns how many pairs of a token and a slot go to local experts, on average."""
    return round(int(problem.tokens * problem.topk) * experts_used(problem) / _experts_chosen(problem))


def draw_routing(problem: Problem, rng: Generator) -> Array:
    """Draws places that are distinct for each token, and name exactly `experts_used` local experts."""
    chosen, used, topk = _experts_chosen(problem), experts_used(problem), problem.topk
    rates = popularity(problem)[:chosen]
    ranks = np.empty((problem.tokens, topk), np.int64)
    for first in range(0, problem.tokens, _TOKENS_AT_ONCE):
        part = ranks[first : first + _TOKENS_AT_ONCE]
        draws = rng.standard_exponential((len(part), chosen)) / rates
        part[:] = rng.permuted(np.argpartition(draws, topk - 1, axis=1)[:, :topk], axis=1)
    pairs = ranks.reshape(-1)
    order = rng.permutation(pairs.size)
    present, first_seen = np.unique(pairs[order], return_index=True)
    missing = np.setdiff1d(np.arange(chosen), present)
    # Each expert that chance left out takes over a pair from one that has another.
    pairs[np.delete(order, first_seen)[: missing.size]] = missing
    # The local experts are evenly spread over the ranks, so that all routings give them a like share.
    is_local = np.isin(np.arange(chosen), (2 * np.arange(used) + 1) * chosen // (2 * used))
    places = np.empty(chosen, np.int64)
    places[is_local] = rng.permutation(problem.experts)[:used]
    places[~is_local] = rng.permutation(np.arange(problem.experts, routed_experts(problem)))[: chosen - used]
    return places[ranks]


def draw_among(places: Array, problem: Problem, rng: Generator) -> Array:
    """Draws a routing that names only `places`, of which there are at least topk."""
    starts = rng.integers(len(places), size=(problem.tokens, 1))
    routing: Array = places[(starts + np.arange(problem.topk)) % len(places)]
    return routing


def draw_map(problem: Problem, rng: Generator) -> dict[str, Array]:
    """Draws `expert_map`, if there is one. It follows no rule, so a kernel must read it."""
    if not problem.global_experts:
        return {}
    places = rng.permutation(problem.global_experts)
    return {"expert_map": np.where(places < problem.experts, places, -1)}


def ids_of(places: Array, inputs: Arrays) -> Array:
    """Returns the topk_ids that name these places."""
    if "expert_map" not in inputs:
        return places
    # As an unsigned number, -1 comes last.
    return np.argsort(inputs["expert_map"].astype(np.uint32), kind="stable")[places]


def local_experts(inputs: Arrays) -> Array:
    """Returns the index of each pair's expert, which is out of range if it has none here."""
    ids = inputs["topk_ids"]
    if "expert_map" not in inputs:
        return ids
    expert_map = inputs["expert_map"]
    return np.where((ids >= 0) & (ids < len(expert_map)), expert_map.take(ids, mode="clip"), -1)


def with_ids_of_no_expert(problem: Problem, ids: Array) -> Array:
    """Returns `ids`, repeated if need be, with some replaced by numbers that are out of range."""
    changed = at_least_rows(ids, 3)
    changed[0::3, 0], changed[1::3, -1] = -1, routed_experts(problem)
    # These are in range for a kernel that narrows them.
    changed[2::3] += 1 << (32 if problem.index_dtype == "int64" else 16)
    return changed


def draw_weights(problem: Problem, rng: Generator) -> Array:
    """Draws topk_weights. A token's are alike, or one expert's output could hide in the others' tolerance."""
    # They do not sum to 1: at topk=1 the weight would be 1, and a kernel that ignores it would pass.
    share = problem.topk if problem.weight_on == "output" else 1
    return rng.uniform(0.3 / share, 0.9 / share, (problem.tokens, problem.topk))


def draw_unusual_weights(problem: Problem, rng: Generator) -> list[Array]:
    """Draws topk_weights for as many cases as it takes to give each kind of weights a token."""
    # Outputs must stay well within the normal numbers of the dtype. On the input, a weight may be cubed.
    if problem.weight_on == "output":
        tiny, small, large = 2.0**-40 if problem.dtype == "bf16" else 2.0**-7, 2.0**-4, 4.0 * problem.topk
    else:
        tiny, small, large = 2.0**-10 if problem.dtype == "bf16" else 2.0**-2, 2.0**-1, 3.0
    every_other = np.arange(problem.topk) % 2
    kinds = np.broadcast_arrays(tiny, large, every_other, small * (1 - every_other), 0.0)
    cases = ceil_div(len(kinds), problem.tokens)
    factors = np.resize(np.array(kinds), (cases, problem.tokens, problem.topk))
    return [draw_weights(problem, rng) * each for each in factors]
