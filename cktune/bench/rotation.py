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
    cold_copies: int = MAX_LAUNCHES
    """How many copies outrun the cache. Only a tensor whose data varies gets more."""

    def copies_of(self, size: int, *, varied: bool = False) -> int:
        """Returns a tensor's copies. One of over twice the cache evicts itself, and needs no more."""
        if size > self.evict_bytes:
            return 1
        return self.copies if varied else min(self.copies, self.cold_copies)


def plan_rotation(work: Work, target: Target, timing: Timing | None, *, varied: bool = False) -> Rotation:
    """Returns a problem's rotation. It does not depend on the config, so that all are timed alike.

    With `varied`, some tensor holds data that affects the time, and each launch gets its own copy of that.
    """
    if timing is None or timing.timer == "host":
        return Rotation()
    peak_tflops = target.peak_tflops_in(work.operands) or 100
    least_us = max(work.bytes / target.bandwidth_gbps / 1e3, work.flops / peak_tflops / 1e6, 1)
    launches = min(math.ceil(_SAMPLE_US / least_us), MAX_LAUNCHES)
    if timing.cache == "warm":
        return Rotation(launches)
    evict_bytes = 2 * target.cache_bytes
    cold_copies = min(launches, math.ceil(evict_bytes / max(work.bytes, 1)) + 1)
    return Rotation(launches, launches if varied else cold_copies, evict_bytes, cold_copies)
