"""Enumerates the configs of a sweep, and selects those that are valid for a problem."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cktune.core.errors import InputError
from cktune.core.params import Config, Problem, Value
from cktune.core.reads import cached_by_reads
from cktune.core.target import Target
from cktune.search.config_table import ConfigTable
from cktune.search.constraints import evaluate_constraint
from cktune.search.sweep_file import Product, Sweep, read_values
from cktune.spec.operator import Implementation

MAX_COMBINATIONS = 10_000_000

_REPEATED = -1


@dataclass(frozen=True)
class ValidConfigs:
    """The configs to try on one problem."""

    configs: Sequence[Config]
    """The configs, with the baseline first."""
    dropped: Counter[str]
    """How many configs each rule removed."""
    baseline_only: bool
    """Whether the sweep itself has no valid config."""
    estimate: int | None = None
    """Where `configs` is only a sample, about how many there are. `dropped` is then an estimate too."""

    @property
    def count(self) -> int:
        return self.estimate or len(self.configs)


class Verdict(NamedTuple):
    valid: bool
    reason: str
    """Why the config is dropped, or nothing if it is kept."""


class Space:
    """The configs of one implementation's sweep. `overrides` replaces the values of some parameters."""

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
        count = sum(product.size for product in self.products)
        if count > MAX_COMBINATIONS:
            raise InputError(
                f"The sweep has {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}. "
                "List fewer values."
            )

    def products_for(self, target: Target, problem: Problem | None = None) -> list[Product]:
        """Returns the products that apply to `target` and, if one is given, to the problem's options."""
        products = [product for product in self.products if product.applies_to(target.arch)]
        return [product for product in products if problem is None or product.serves(problem)]

    def combinations(self, target: Target, problem: Problem | None = None) -> int:
        return sum(product.size for product in self.products_for(target, problem))

    def judge(self, problem: Problem, config: Config, target: Target) -> Verdict:
        broken = self.implementation.invalid(problem, config, target)
        reason = broken or (self.sweep.shipped and self.implementation.wasteful(problem, config, target))
        return Verdict(not broken, reason or "")

    def choose_each(self, problems: Sequence[Problem], target: Target) -> dict[Problem, ValidConfigs]:
        """Returns the configs for each problem. They are shared where the rules read equal values."""
        choose = cached_by_reads(lambda problem: self.choose(problem, target))
        return {problem: choose(problem) for problem in problems}

    def choose(self, problem: Problem, target: Target) -> ValidConfigs:
        """Returns the configs to try on `problem`, and how many each rule dropped."""
        baseline = self.implementation.baseline(problem, target)
        # Configs to keep get 0.
        class_ids = {Verdict(True, ""): 0}

        def classify(config: Config) -> int:
            return class_ids.setdefault(self.judge(problem, config, target), len(class_ids))

        products = self.products_for(target, problem)
        grids = [evaluate_constraint(product.values, classify) for product in products]
        counts = np.zeros(len(class_ids), int)
        for index, grid in enumerate(grids):
            for earlier in products[:index]:
                grid[_overlap(products[index], earlier.values)] = _REPEATED
            counts += np.bincount(grid[grid != _REPEATED], minlength=len(class_ids))
        # If all valid configs are wasteful, keep them: the user has narrowed the sweep to those.
        wanted = [0] if counts[0] else [class_id for (valid, _), class_id in class_ids.items() if valid]
        dropped: Counter[str] = Counter()
        for (_, reason), class_id in class_ids.items():
            if class_id not in wanted:
                dropped[reason] += int(counts[class_id])
        masks = [np.isin(grid, wanted) for grid in grids]
        for product, mask in zip(products, masks, strict=True):
            mask[_overlap(product, {name: [value] for name, value in baseline.items()})] = False
        return ValidConfigs(_make_table(baseline, products, masks), dropped, not counts[wanted].any())


def _overlap(product: Product, other: Mapping[str, Sequence[Value]]) -> tuple[NDArray[Any], ...]:
    """Returns the index, in the grid of `product`, of the combinations that `other` has too."""
    shared = {name: set(listed) for name, listed in other.items()}
    return np.ix_(*([value in shared[name] for value in listed] for name, listed in product.values.items()))


def _make_table(
    baseline: Config, products: Sequence[Product], masks: Sequence[NDArray[np.bool_]]
) -> ConfigTable:
    """Returns a table of the baseline, then each combination that `masks` selects."""
    names = products[0].values if products else baseline
    # The baseline's values get the code 0.
    codes = {name: {baseline[name]: 0} for name in names}
    for product in products:
        for name, listed in product.values.items():
            for value in listed:
                codes[name].setdefault(value, len(codes[name]))
    dtype = np.min_scalar_type(max(map(len, codes.values())))
    table = np.zeros((1 + sum(map(np.count_nonzero, masks)), len(codes)), dtype)
    end = 1
    for product, mask in zip(products, masks, strict=True):
        start, end = end, end + int(np.count_nonzero(mask))
        axes = np.ix_(*([codes[name][v] for v in listed] for name, listed in product.values.items()))
        for column, axis in enumerate(axes):
            table[start:end, column] = np.broadcast_to(axis.astype(dtype), mask.shape)[mask]
    return ConfigTable({name: list(known) for name, known in codes.items()}, table)
