"""How many launches make a sample, and over how many copies of the data they rotate."""

import math
from dataclasses import dataclass

from cktune.core.records import Timing
from cktune.core.target import Target
from cktune.spec.operator import Work

MAX_LAUNCHES = 128
# Long enough that the few microseconds around the two events are under one percent.
_SAMPLE_US = 400


@dataclass(frozen=True)
class Rotation:
    launches: int = 1
    copies: int = 1
    evict_bytes: int = 0

    def copies_of(self, size: int) -> int:
        """Returns a tensor's copies. One of over twice the cache evicts itself, and needs no more."""
        return self.copies if size <= self.evict_bytes else 1


def plan_rotation(work: Work, target: Target, timing: Timing | None, *, varied: bool = False) -> Rotation:
    """Returns a problem's rotation. It does not depend on the config, so that all are timed alike.

    With `varied`, the copies hold different data that affects the time, so each launch gets its own.
    """
    if timing is None or timing.timer == "host":
        return Rotation()
    peak_tflops = target.peak_tflops_in(work.operands) or 100
    least_us = max(work.bytes / target.bandwidth_gbps / 1e3, work.flops / peak_tflops / 1e6, 1)
    launches = min(math.ceil(_SAMPLE_US / least_us), MAX_LAUNCHES)
    if timing.cache == "warm":
        return Rotation(launches)
    evict_bytes = 2 * target.cache_bytes
    copies = launches if varied else min(launches, math.ceil(evict_bytes / max(work.bytes, 1)) + 1)
    return Rotation(launches, copies, evict_bytes)
