"""The configs that a sweep offers, and which of them suit a problem."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from cktune.model.errors import InputError
from cktune.model.params import Config, Problem
from cktune.model.target import Target
from cktune.operators.interface import Implementation
from cktune.operators.sweep_file import Sweep, read_values

MAX_COMBINATIONS = 10_000_000


@dataclass(frozen=True)
class Choice:
    """The configs to try on one problem."""

    configs: Sequence[Config]
    """The baseline comes first."""
    dropped: Counter[str]
    """How many configs each rule removed."""
    baseline_only: bool
    """The sweep itself gave nothing valid."""


class Space:
    def __init__(
        self,
        implementation: Implementation,
        sweep: Sweep,
        overrides: Mapping[str, Sequence[object]] | None = None,
    ) -> None:
        self.implementation = implementation
        self.sweep = sweep
        replaced = read_values(implementation, overrides or {})
        self.products = [
            replace(product, values={**product.values, **replaced}) for product in sweep.products
        ]
        count = sum(math.prod(map(len, product.values.values())) for product in self.products)
        if count > MAX_COMBINATIONS:
            raise InputError(
                f"The sweep has {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}. "
                "List fewer values."
            )

    def configs(self, target: Target) -> Iterator[Config]:
        """Every combination for `target`, once, valid or not."""
        seen: set[tuple[object, ...]] = set()
        for product in self.products:
            if product.applies_to(target.arch):
                for values in itertools.product(*product.values.values()):
                    if values not in seen:
                        seen.add(values)
                        yield Config(dict(zip(product.values, values, strict=True)))

    def choose(self, problem: Problem, target: Target) -> Choice:
        implementation = self.implementation
        promising: list[Config] = []
        wasteful: dict[Config, str] = {}
        dropped: Counter[str] = Counter()
        for config in self.configs(target):
            if reason := implementation.invalid(problem, config, target):
                dropped[reason] += 1
            elif self.sweep.shipped and (reason := implementation.wasteful(problem, config, target)):
                wasteful[config] = reason
            else:
                promising.append(config)
        if promising:
            dropped.update(wasteful.values())
        # Whoever narrows a sweep down to wasteful configs wants to see those.
        chosen = promising or list(wasteful)
        baseline = implementation.baseline(problem, target)
        return Choice([baseline, *(config for config in chosen if config != baseline)], dropped, not chosen)
