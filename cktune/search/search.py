"""Asks a strategy for configs far enough ahead that the compilers stay busy, and no further."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from cktune.build.builder import JOBS
from cktune.core.params import Config
from cktune.core.records import Trial
from cktune.search.strategies import STRATEGIES, Strategy

# This many configs are compiled while others are measured.
_LOOKAHEAD = 24 * JOBS
_FIRST_LOOKAHEAD = 16
_SMALLEST_BATCH = 4
_LARGEST_BATCH = 64
# A batch is chosen without the results of the one before, so a search is cut into at least this many.
_BATCHES = 50


@dataclass(frozen=True)
class SearchOptions:
    seed: int = 0
    max_configs: int | None = None
    fresh: bool = False
    retry_failed: bool = False
    strategy: str = "auto"

    def reuses(self, trial: Trial) -> bool:
        """Returns whether a logged trial can be reused, so that its config is not tried again."""
        return not (self.fresh or trial.disturbed or (self.retry_failed and trial.measurement is None))


class Search:
    """Hands out the configs of one study.

    `configs` starts with the baseline. `known` has each tried config's time, or None if it failed. An
    adaptive strategy runs on `model_executor`, and `wake` is called when its batch is ready.
    """

    def __init__(
        self,
        configs: Sequence[Config],
        options: SearchOptions,
        known: Mapping[Config, float | None],
        model_executor: Executor,
        wake: Callable[[], None] = lambda: None,
    ) -> None:
        pair = STRATEGIES[options.strategy]
        made = {kind: kind(configs, options.seed) for kind in dict.fromkeys(pair)}
        self._complete, self._partial = made[pair.complete], made[pair.partial]
        self._model_executor = model_executor
        self._wake = wake
        self._tried = set(known)
        self._reused = len(known)
        # Results wait here until the strategy's thread takes them, so that it needs no lock.
        self._unreported = list(known.items())
        self._pending: dict[Config, None] = {}
        self._first = [] if configs[0] in known else [configs[0]]
        self.pending_batch: Future[list[Config]] | None = None
        """The batch that an adaptive strategy is working on."""
        self._capped = (options.max_configs or math.inf) < len(configs)
        allowed = min(options.max_configs or len(configs), len(configs))
        self.left = max(allowed - len(known), len(self._first))
        """How many more configs it will hand out."""

    def __contains__(self, config: Config) -> bool:
        """Returns whether `config` has been tried or handed out."""
        return config in self._tried or config in self._pending

    @property
    def ignores_results(self) -> bool:
        """Returns whether the strategy now in use is not adaptive. A budget may change that later."""
        return not self._strategy(None).adaptive

    def start_from(self, configs: Iterable[Config]) -> None:
        """Puts promising configs first, unless the user asked for a fixed order."""
        if self._partial.adaptive:
            self._first += configs

    def observe(self, config: Config, time_us: float | None) -> None:
        self._pending.pop(config, None)
        self._tried.add(config)
        self._unreported.append((config, time_us))

    def advance(self, affordable: float | None = math.inf, at_once: int = 1) -> list[Config]:
        """Returns the configs to start compiling now. It never waits for the strategy.

        `affordable` is how many more trials there is time for, or None if that is not known yet.
        `at_once` is how many configs the devices or the compilers can work on together.
        """
        if self.pending_batch:
            if not self.pending_batch.done():
                return []
            proposed, self.pending_batch = self.pending_batch.result(), None
            return self._accept(proposed)
        if not self.left:
            return []
        first, self._first = self._first, []
        if chosen := self._accept(first):
            return chosen
        strategy = self._strategy(affordable)
        if not strategy.adaptive:
            depth = max(self._lookahead(affordable), 2 * at_once)
            queued = len(self._pending)
            return self._take(strategy, depth - queued) if queued <= depth // 2 else []
        batch = max(self._batch_size(affordable), at_once)
        if len(self._pending) <= batch:
            self._start_batch(strategy, min(batch, self.left))
        return []

    def _strategy(self, affordable: float | None) -> Strategy:
        short_of_time = affordable is not None and affordable < self.left + len(self._pending)
        return self._partial if self._capped or short_of_time else self._complete

    def _lookahead(self, affordable: float | None) -> int:
        """Returns how many configs to queue. Under a budget it starts small, since few may be tried."""
        if affordable == math.inf:
            return _LOOKAHEAD
        depth = min(_LOOKAHEAD, max(_FIRST_LOOKAHEAD, len(self._tried) - self._reused))
        return depth if affordable is None else max(_SMALLEST_BATCH, min(depth, int(affordable)))

    def _batch_size(self, affordable: float | None) -> int:
        expected = len(self._tried) + len(self._pending) + int(min(self.left, affordable or 0))
        return max(_SMALLEST_BATCH, min(expected // _BATCHES, len(self._tried) // 4, _LARGEST_BATCH))

    def _take(self, strategy: Strategy, count: int) -> list[Config]:
        chosen: list[Config] = []
        while self.left and len(chosen) < count:
            proposed = strategy.propose(min(count - len(chosen), self.left), ())
            self.left = self.left if proposed else 0
            chosen += self._accept(proposed)
        return chosen

    def _start_batch(self, strategy: Strategy, count: int) -> None:
        results, self._unreported, pending = self._unreported, [], list(self._pending)

        def propose() -> list[Config]:
            for config, time_us in results:
                strategy.observe(config, time_us)
            return strategy.propose(count, pending)

        self.pending_batch = self._model_executor.submit(propose)
        self.pending_batch.add_done_callback(lambda _: self._wake())

    def _accept(self, proposed: Iterable[Config]) -> list[Config]:
        new = [config for config in dict.fromkeys(proposed) if config not in self][: self.left]
        self._pending |= dict.fromkeys(new)
        self.left -= len(new)
        return new
