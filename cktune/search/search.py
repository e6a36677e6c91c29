"""Decides what to try next on one problem, and how far ahead. It knows configs and times, and no device."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from cktune.build.builder import JOBS
from cktune.core.params import Config
from cktune.search.config_table import ConfigTable
from cktune.search.strategies import InOrder, SearchOptions, Shuffled, round_configs

if TYPE_CHECKING:
    from cktune.search.bayesian import BayesianSearch

# Configs that are being compiled while others are measured.
_LOOKAHEAD = 24 * JOBS
_FIRST_LOOKAHEAD = 16
_RANDOM_STARTS = 5
_ROUND_STARTS = 6
_SMALLEST_BATCH = 4
_LARGEST_BATCH = 64
# A batch is chosen without the results of the one before, so a search is cut into at least this many.
_BATCHES = 50


class Search:
    """`configs` starts with the baseline. `known` has each tried config's time, or None if it failed."""

    def __init__(
        self, configs: Sequence[Config], policy: SearchOptions, known: Mapping[Config, float | None]
    ) -> None:
        self._configs = configs
        self._policy = policy
        self._times = dict(known)
        self._reused = len(known)
        self._pending: dict[Config, None] = {}
        self._first = [] if configs[0] in known else [configs[0]]
        self._order = (
            InOrder(configs) if policy.strategy == "exhaustive" else Shuffled(configs[1:], policy.seed)
        )
        self._started_round = False
        self._surrogate: BayesianSearch | None = None
        self.pending_batch: Future[list[Config]] | None = None
        """The batch that the model is working on."""
        self._capped = (policy.max_configs or math.inf) < len(configs)
        allowed = min(policy.max_configs or len(configs), len(configs))
        self.left = max(allowed - len(known), len(self._first))
        """How many more it will propose."""

    def __contains__(self, config: Config) -> bool:
        """Whether it has been tried or proposed."""
        return config in self._times or config in self._pending

    @property
    def blind(self) -> bool:
        """As far as can be told now, no result will change what it proposes."""
        return not self._needs_model(None)

    def start_from(self, configs: Iterable[Config]) -> None:
        if self._policy.strategy in ("auto", "model"):
            self._first += configs

    def observe(self, config: Config, time_us: float | None) -> None:
        self._pending.pop(config, None)
        self._times[config] = time_us

    def advance(
        self,
        model_executor: ThreadPoolExecutor,
        affordable: float | None = math.inf,
        devices: int = 1,
        wake: Callable[[], None] = lambda: None,
    ) -> list[Config]:
        """The configs to start compiling now. It never waits for the model.

        `affordable` is how many more trials there is time for, or None while that cannot be told.
        """
        if self.pending_batch:
            if not self.pending_batch.done():
                return []
            proposed, self.pending_batch = self.pending_batch.result(), None
            return self._accept(proposed)
        if not self.left:
            return []
        first, self._first = self._first, []
        if first and (chosen := self._accept(first)):
            return chosen
        if not self._needs_model(affordable):
            depth = max(self._lookahead(affordable), 2 * devices)
            return self._next_in_order(depth - len(self._pending)) if len(self._pending) <= depth // 2 else []
        batch = max(self._batch(affordable), devices)
        if (starts := _RANDOM_STARTS - len(self._times) - len(self._pending)) > 0:
            return self._next_in_order(starts)
        if not self._started_round:
            self._started_round = True
            if chosen := self._accept(round_configs(self._configs, _ROUND_STARTS, self._policy.seed)):
                return chosen
        if len(self._pending) > batch:
            return []
        if len(set(self._times.values())) < 2:
            # There is nothing to learn from yet.
            return self._next_in_order(batch)
        self.pending_batch = model_executor.submit(
            self._think, dict(self._times), list(self._pending), min(batch, self.left)
        )
        self.pending_batch.add_done_callback(lambda _: wake())
        return []

    def _needs_model(self, affordable: float | None) -> bool:
        if self._policy.strategy != "auto":
            return self._policy.strategy == "model"
        return self._capped or (affordable is not None and affordable < self.left + len(self._pending))

    def _lookahead(self, affordable: float | None) -> int:
        """Against the clock it starts small, or the compilers would be busy with what is never tried."""
        if affordable == math.inf:
            return _LOOKAHEAD
        depth = min(_LOOKAHEAD, max(_FIRST_LOOKAHEAD, len(self._times) - self._reused))
        return depth if affordable is None else max(_SMALLEST_BATCH, min(depth, int(affordable)))

    def _batch(self, affordable: float | None) -> int:
        expected = len(self._times) + len(self._pending) + int(min(self.left, affordable or 0))
        return max(_SMALLEST_BATCH, min(expected // _BATCHES, len(self._times) // 4, _LARGEST_BATCH))

    def _next_in_order(self, count: int) -> list[Config]:
        chosen: list[Config] = []
        while self.left and len(chosen) < count:
            proposed = self._order.propose(min(count - len(chosen), self.left))
            self.left = self.left if proposed else 0
            chosen += self._accept(proposed)
        return chosen

    def _accept(self, proposed: Iterable[Config]) -> list[Config]:
        new = [c for c in dict.fromkeys(proposed) if c not in self][: self.left]
        self._pending |= dict.fromkeys(new)
        self.left -= len(new)
        return new

    def _think(self, times: Mapping[Config, float | None], pending: list[Config], count: int) -> list[Config]:
        if self._surrogate is None:
            # scikit-learn takes a second to import, which an exhaustive run must not pay.
            from cktune.search.bayesian import BayesianSearch

            self._surrogate = BayesianSearch(ConfigTable.of(self._configs), self._policy.seed)
        return self._surrogate.propose(times, pending, count)
