"""The ways to choose what to try next, and what a run may try."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cktune.core.params import Config, Value
from cktune.core.records import Trial
from cktune.search.config_table import ConfigTable

STRATEGIES = ("auto", "exhaustive", "random", "model")


@dataclass(frozen=True)
class SearchOptions:
    seed: int = 0
    max_configs: int | None = None
    fresh: bool = False
    retry_failed: bool = False
    strategy: str = "auto"

    def reuses(self, trial: Trial) -> bool:
        return not (self.fresh or trial.disturbed or (self.retry_failed and trial.measurement is None))


class InOrder:
    """Every config, as the sweep lists them."""

    def __init__(self, configs: Sequence[Config]) -> None:
        self._configs = configs
        self._next = 0

    def propose(self, count: int) -> list[Config]:
        """Up to `count` configs that it has not proposed before; none once it has run out."""
        start, self._next = self._next, min(self._next + count, len(self._configs))
        return [self._configs[self._row(position)] for position in range(start, self._next)]

    def _row(self, position: int) -> int:
        return position


class Shuffled(InOrder):
    """Every config, in a seeded order, so that a run cut short has sampled the whole space."""

    def __init__(self, configs: Sequence[Config], seed: int) -> None:
        super().__init__(configs)
        self._order = np.random.default_rng(seed).permutation(len(configs)).astype(np.uint32)

    def _row(self, position: int) -> int:
        return int(self._order[position])


def round_configs(configs: Sequence[Config], count: int, seed: int) -> list[Config]:
    """A seeded sample of those with the most powers of two. GPUs favour them, and chance seldom picks one."""

    def is_odd(value: Value) -> bool:
        return isinstance(value, int) and value.bit_count() > 1

    table = ConfigTable.of(configs)
    oddness = np.random.default_rng([seed, 1]).random(len(table))
    for listed, column in zip(table.values.values(), table.codes.T, strict=True):
        oddness += np.array(list(map(is_odd, listed)))[column]
    return [table[row] for row in np.argsort(oddness)[:count].tolist()]
