"""What to try next."""

import itertools
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence

from cktune.model.params import Config


class Strategy(ABC):
    @abstractmethod
    def propose(self, count: int) -> list[Config]:
        """Up to `count` configs that it has not proposed before; none once it has run out."""

    def observe(self, config: Config, time_us: float | None) -> None:  # noqa: B027
        """Learns a config's time, or None for one that failed."""


class Shuffled(Strategy):
    """Every config, in a seeded order, so that a run cut short has sampled the whole space."""

    def __init__(self, configs: Sequence[Config], seed: int) -> None:
        self._order = iter(random.Random(seed).sample(configs, len(configs)))

    def propose(self, count: int) -> list[Config]:
        return list(itertools.islice(self._order, count))
