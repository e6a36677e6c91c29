"""Takes samples of plans on one problem."""

import math
import time
from collections.abc import Hashable, Sequence

from cktune.bench import harness
from cktune.bench.buffers import ORDINARY_GUARD, ProblemBuffers
from cktune.bench.timers import Batch, Timer
from cktune.core.plan import Plan
from cktune.devices.device import Queued
from cktune.spec.operator import Arrays

# This is more than a race has entrants, so that none is captured twice.
_BATCHES_KEPT = 40
_LONGEST_SAMPLE_SECONDS = 0.5
# Sampling stops early if two samples agree this well and are this much slower than the best config.
# Their interval is then 8% at most, so the config cannot win.
_AGREE = 1.01
_FAR_BEHIND = 1.15


class Sampler:
    def __init__(self, buffers: ProblemBuffers, timer: Timer, inputs: Arrays) -> None:
        self._buffers = buffers
        self._timer = timer
        self._fastest_us = math.inf
        self._batches: dict[Hashable, Batch] = {}
        self._read_only = {n: a for n, a in inputs.items() if buffers.tensors[n].tensor.role == "in"}
        # A tensor that is changed in place starts each sample afresh, or it would drift to zero or infinity.
        self._before = [
            buffers.fill(buffers.tensors[name], array, ORDINARY_GUARD, copies=buffers.tensors[name].copies)
            for name, array in inputs.items()
            if name not in self._read_only
        ]
        if size := buffers.rotation.evict_bytes:
            filler = buffers.allocate(size)
            evict = harness.stream("evict", size)
            self._before.append(buffers.kernels.bind(evict, {"source": filler, "destination": filler}))

    def sample(self, key: Hashable, plan: Plan, count: int) -> list[float]:
        """Returns `count` samples, or two of a plan that is clearly slower than an earlier one.

        `key` names `plan`, so that its launches are bound and captured only once.
        """
        for name, array in self._read_only.items():
            self._buffers.load_timed_input(name, array)
        self._buffers.lay_out(plan.layout)
        batch = self._batches.pop(key) if key in self._batches else self._prepare(plan)
        self._batches[key] = batch
        if len(self._batches) > _BATCHES_KEPT:
            self._timer.release(self._batches.pop(next(iter(self._batches))))
        samples: list[float] = []
        while len(samples) < count and not self._clearly_slower(samples):
            samples.append(self._timer.sample(batch, self._before))
        self._fastest_us = min(self._fastest_us, max(samples))
        return samples

    def close(self) -> None:
        while self._batches:
            self._timer.release(self._batches.popitem()[1])

    def _clearly_slower(self, samples: Sequence[float]) -> bool:
        if len(samples) < 2:
            return False
        return max(samples) < _AGREE * min(samples) and min(samples) > _FAR_BEHIND * self._fastest_us

    def _prepare(self, plan: Plan) -> Batch:
        rotation = self._buffers.rotation
        launches = rotation.launches
        copies = self._buffers.calls(plan, rotation.copies)
        first = copies[0]
        if plan.call:
            # Python may compile, allocate or wait for the device on a first call, which no timer allows.
            self._wall_time(first)
        # A very slow kernel gets fewer launches, to bound a sample's length. The first call also loads the
        # kernel, so a slow reading is taken again.
        if launches > 1 and (seconds := self._wall_time(first)) * launches > _LONGEST_SAMPLE_SECONDS:
            seconds = min(seconds, self._wall_time(first))
            launches = max(1, min(launches, int(_LONGEST_SAMPLE_SECONDS / seconds)))
        return self._timer.prepare(
            [call for i in range(launches) for call in copies[i % len(copies)]], launches
        )

    def _wall_time(self, calls: Sequence[Queued]) -> float:
        start = time.perf_counter()
        self._buffers.device.launch(calls)
        self._buffers.device.synchronize()
        return time.perf_counter() - start
