"""The settings of a run, apart from what it tunes."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cktune.core.errors import InputError, unknown
from cktune.core.records import Timing
from cktune.devices.device import DeviceInfo
from cktune.search.search import SearchOptions
from cktune.search.strategies import STRATEGIES
from cktune.spec.operator import Implementation
from cktune.store.files import REFERENCE
from cktune.workers.runner import DEFAULT_TIMEOUT

CPU_BUDGET = 60.0

Clock = Callable[[], float]
"""Returns the time in seconds."""


@dataclass(frozen=True)
class RunSettings:
    device: str = "auto"
    results: Path = Path("results")
    budget: float | None = None
    """Seconds. None is no limit on a GPU, and CPU_BUDGET on the cpu device."""
    seed: int = 0
    fresh: bool = False
    retry_failed: bool = False
    timer: str | None = None
    cache: str = "cold"
    timeout: float = DEFAULT_TIMEOUT
    strategy: str = "auto"
    ray: str | None = None
    """The address of a Ray cluster, whose GPUs are then used instead of this machine's."""
    clock: Clock = time.monotonic
    """What the budget is measured by."""

    def __post_init__(self) -> None:
        if self.timer not in (None, "graph", "stream"):
            raise unknown("timer", str(self.timer), ("graph", "stream"))
        if self.cache not in ("cold", "warm"):
            raise unknown("cache mode", str(self.cache), ("cold", "warm"))
        if self.strategy not in STRATEGIES:
            raise unknown("strategy", str(self.strategy), STRATEGIES)
        if self.seed < 0:
            raise InputError(f"The seed must be 0 or more, not {self.seed}.")
        if self.results.resolve().is_relative_to(REFERENCE):
            raise InputError(f"{self.results} holds the shipped reference results. Choose another folder.")

    def search_options(self, implementation: Implementation, max_configs: int | None) -> SearchOptions:
        strategy = self.strategy
        if implementation.default_max_configs and strategy != "exhaustive":
            strategy = "model" if strategy == "auto" else strategy
            max_configs = max_configs or (None if self.budget else implementation.default_max_configs)
        return SearchOptions(self.seed, max_configs, self.fresh, self.retry_failed, strategy)

    def timing(self, device: DeviceInfo) -> Timing:
        if device.identity.emulated:
            return Timing("host", "warm")
        return Timing(self.timer or device.timers[0], self.cache)
