"""The winners of a tuning. These classes are the export format: see docs/formats.md before changing one."""

from dataclasses import dataclass
from typing import Literal

from cktune.core.params import Config, Params, Problem
from cktune.core.records import Build, DeviceId, Resources, Timing

BEST_FORMAT = "cktune.best"
BEST_VERSION = 1
WRONG_ELSEWHERE = "This config passed here, but gave wrong results"
"""How the warning starts on a config that won at one size and has a `Fault` at another."""


@dataclass(frozen=True, slots=True)
class SearchStats:
    """How many configs were tried, out of how many, and whether the chosen one was raced."""

    tried: int
    total: int
    raced: bool
    """False where the time comes from screening samples alone."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """The config to use for one operator, provider, device, problem and weight layout."""

    operator: str
    provider: str
    status: Literal["ok", "edge"]
    """`edge` only for a fault that the whole provider is documented to have; `warnings` names it."""
    device: DeviceId
    problem: Problem
    dimensions: tuple[str, ...] = ()
    """The keys of `problem` that make up a size, in order."""
    config: Config
    layout: str | None = None
    details: Params | None = None
    time_us: float
    ci_us: tuple[float, float]
    baseline_us: float | None = None
    slowdown: float = 1.0
    """This config's time divided by the winner's. It is above 1 only in an export made with `--cover`."""
    disturbed: bool = False
    resources: Resources | None = None
    timing: Timing
    search: SearchStats
    build: Build
    objects: tuple[str, ...] = ()
    """The digests of the code objects that were timed. A bundle holds them under these names."""
    other_source: str | None = None
    """A hash of the kernel files that this config launches and the baseline does not, if there are any."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Unsolved:
    """A tuned problem on which no config passed. Lookup must not give it a nearby size's config."""

    operator: str
    provider: str
    device: DeviceId
    problem: Problem


@dataclass(frozen=True, slots=True)
class Fault:
    """Configs that gave wrong results on one problem. Lookup must not use them where they were not tuned."""

    operator: str
    provider: str
    device: DeviceId
    problem: Problem
    source: str
    """The source hash of the build that was wrong."""
    configs: tuple[Config, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Best:
    """The best configs that cktune found. Readers ignore keys that they do not know."""

    format: Literal["cktune.best"] = "cktune.best"
    version: Literal[1] = 1
    entries: tuple[Entry, ...]
    unsolved: tuple[Unsolved, ...] = ()
    faults: tuple[Fault, ...] = ()
