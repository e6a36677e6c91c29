"""Estimates from random combinations what a sweep holds, and what it would cost to go through it."""

import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cktune.core.params import Config, Problem
from cktune.core.reads import Watched, cached_by_reads, names_read
from cktune.core.target import Target
from cktune.search.space import Space, ValidConfigs
from cktune.search.sweep_file import Product

_DRAWS_FOR_COST = 2000
_FEWEST_DRAWS = 20
# Sorting this many combinations in NumPy takes as long as one call of a rule.
_COMBINATIONS_A_CALL = 100


class Cost(NamedTuple):
    calls: int
    """The time, in calls of the rules."""
    configs: int
    """How many configs have to be held."""


def estimate_cost(space: Space, problems: Sequence[Problem], target: Target) -> Cost:
    """Estimates what `Space.choose_each` would take."""
    rng, count = random.Random(0), max(_FEWEST_DRAWS, _DRAWS_FOR_COST // max(1, len(problems)))
    calls, configs = 0.0, 0.0

    def add(problem: Problem) -> None:
        nonlocal calls, configs
        space.implementation.baseline(problem, target)
        scale = space.combinations(target, problem) / count
        for config, product, _ in _draw(space.products_for(target, problem), count, rng):
            watched = Watched(vars(config))
            configs += scale * (not space.judge(problem, watched, target).reason)
            # One call decides every combination that differs only in what was not read.
            share = math.prod(len(product.values[name]) for name in names_read(watched)) / product.size
            calls += scale * (share + 1 / _COMBINATIONS_A_CALL)

    add_once = cached_by_reads(add)
    for problem in problems:
        add_once(problem)
    return Cost(round(calls), round(configs))


def sample_configs(
    space: Space, problem: Problem, target: Target, count: int, rng: random.Random
) -> ValidConfigs:
    """Returns the valid configs among `count` random combinations, with counts scaled to the whole sweep."""
    count = max(count, _FEWEST_DRAWS)
    if space.combinations(target, problem) <= count:
        return space.choose(problem, target)
    by_verdict = defaultdict(list)
    for config, _, repeated in _draw(space.products_for(target, problem), count, rng):
        if not repeated:
            by_verdict[space.judge(problem, config, target)].append(config)
    wanted = [v for v in by_verdict if not v.reason] or [v for v in by_verdict if v.valid]
    kept = [config for verdict in wanted for config in by_verdict.pop(verdict)]
    scale = space.combinations(target, problem) / count
    dropped = Counter({verdict.reason: round(scale * len(listed)) for verdict, listed in by_verdict.items()})
    configs = list(dict.fromkeys([space.implementation.baseline(problem, target), *kept]))
    # `baseline_only` is False, since a sample cannot prove that the sweep has no valid config.
    return ValidConfigs(configs, dropped, False, estimate=max(len(configs), round(scale * len(kept))))


def _draw(
    products: Sequence[Product], count: int, rng: random.Random
) -> Iterator[tuple[Config, Product, bool]]:
    """Yields random combinations, each with its product and whether an earlier product has it too."""
    if not products:
        return
    shares = Counter(rng.choices(range(len(products)), [product.size for product in products], k=count))
    for index, share in shares.items():
        product = products[index]
        for row in zip(*(rng.choices(listed, k=share) for listed in product.values.values()), strict=True):
            config = Config(dict(zip(product.values, row, strict=True)))
            yield config, product, any(config in earlier for earlier in itertools.islice(products, index))
