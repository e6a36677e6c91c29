"""The strategies that choose which configs to try."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from cktune.core.params import Config, Value
from cktune.search.config_table import ConfigTable

if TYPE_CHECKING:
    from cktune.search.bayesian import BayesianSearch

_RANDOM_STARTS = 5
_POWER_OF_TWO_STARTS = 6


class Strategy(Protocol):
    """Chooses the configs to try. It is made from a space's configs, the baseline first, and a seed."""

    adaptive: bool
    """Whether results change what it proposes. If so, it is asked for small batches on another thread."""

    def propose(self, count: int, pending: Sequence[Config]) -> list[Config]:
        """Returns about `count` configs, or none once it has run out. `pending` have no result yet."""

    def observe(self, config: Config, time_us: float | None) -> None:
        """Takes a config's time, or None if it failed."""


class InOrder:
    """Proposes every config, as the sweep lists them."""

    adaptive = False

    def __init__(self, configs: Sequence[Config], seed: int) -> None:
        self._configs = configs
        self._rows: Sequence[int] | np.ndarray = range(1, len(configs))

    def propose(self, count: int, pending: Sequence[Config] = ()) -> list[Config]:
        rows, self._rows = self._rows[:count], self._rows[count:]
        return [self._configs[int(row)] for row in rows]

    def observe(self, config: Config, time_us: float | None) -> None:
        """Ignores the result."""


class Shuffled(InOrder):
    """Proposes every config in a seeded order, so that a run cut short has sampled the whole space."""

    def __init__(self, configs: Sequence[Config], seed: int) -> None:
        super().__init__(configs, seed)
        self._rows = _shuffled_rows(len(configs), seed)


@lru_cache(maxsize=1)
def _shuffled_rows(count: int, seed: int) -> np.ndarray:
    """Returns the rows after the baseline's. Sizes with as many configs share the array."""
    rows = np.arange(1, count, dtype=np.uint32)
    np.random.default_rng(seed).shuffle(rows)
    return rows


class ModelGuided:
    """Proposes a few random configs and a few made of powers of two, then what a Gaussian process favours."""

    adaptive = True

    def __init__(self, configs: Sequence[Config], seed: int) -> None:
        self._configs = configs
        self._seed = seed
        self._random = Shuffled(configs, seed)
        self._times: dict[Config, float | None] = {}
        self._started = False
        self._model: BayesianSearch | None = None

    def propose(self, count: int, pending: Sequence[Config]) -> list[Config]:
        taken = {*self._times, *pending}
        if not self._started:
            self._started = True
            starts = self._draw(_RANDOM_STARTS - len(taken), taken)
            starts += _most_powers_of_two(self._configs, _POWER_OF_TWO_STARTS, self._seed)
            if starts := [config for config in starts if config not in taken]:
                return starts
        if len(set(self._times.values())) < 2:
            # There is nothing to learn from yet.
            return self._draw(count, taken)
        if self._model is None:
            # scikit-learn takes a second to import, which an exhaustive run must not pay.
            from cktune.search.bayesian import BayesianSearch

            self._model = BayesianSearch(ConfigTable.of(self._configs), self._seed)
        return self._model.propose(self._times, pending, count)

    def observe(self, config: Config, time_us: float | None) -> None:
        self._times[config] = time_us

    def _draw(self, count: int, taken: set[Config]) -> list[Config]:
        drawn: list[Config] = []
        while len(drawn) < count and (more := self._random.propose(count - len(drawn))):
            drawn += [config for config in more if config not in taken]
        return drawn


class StrategyPair(NamedTuple):
    complete: Callable[[Sequence[Config], int], Strategy]
    """Used while there is time to try every config."""
    partial: Callable[[Sequence[Config], int], Strategy]
    """Used once there is not."""


STRATEGIES = {
    "auto": StrategyPair(Shuffled, ModelGuided),
    "exhaustive": StrategyPair(InOrder, InOrder),
    "random": StrategyPair(Shuffled, Shuffled),
    "model": StrategyPair(ModelGuided, ModelGuided),
}


def _most_powers_of_two(configs: Sequence[Config], count: int, seed: int) -> list[Config]:
    """Samples the configs with the most powers of two. GPUs favour them, and chance seldom picks one."""

    def is_irregular(value: Value) -> bool:
        return isinstance(value, int) and value.bit_count() > 1

    table = ConfigTable.of(configs)
    irregularity = np.random.default_rng([seed, 1]).random(len(table))
    for listed, column in zip(table.values.values(), table.codes.T, strict=True):
        irregularity += np.array(list(map(is_irregular, listed)))[column]
    return [table[row] for row in np.argsort(irregularity)[:count].tolist()]
