"""Gets kernels built: from the precompiled objects, from the cache, or by compiling in the background."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

from cktune.build.cache import Shelf
from cktune.build.precompiled import load_precompiled
from cktune.build.toolchain import CompileError, Toolchain
from cktune.build.toolchains import find_toolchain
from cktune.model.plan import CodeObject, Kernel, ceil_div
from cktune.model.target import Target

JOBS = min(len(os.sched_getaffinity(0)), 64)


class Builder:
    """Builds for `target`, or with `host` for the cpu device that stands in for it. Safe across threads."""

    def __init__(self, target: Target, *, host: bool = False) -> None:
        self.target = target
        self._host = host
        self._lock = threading.RLock()
        self._pool = ThreadPoolExecutor(JOBS, thread_name_prefix="compile")
        self._toolchains: dict[str, Toolchain] = {}
        self._shelves: dict[tuple[str, Path], Shelf] = {}
        self._futures: dict[Kernel, Future[CodeObject]] = {}

    def toolchain(self, name: str) -> Toolchain:
        with self._lock:
            if name not in self._toolchains:
                self._toolchains[name] = find_toolchain(name, self.target, host=self._host)
            return self._toolchains[name]

    def request(self, kernels: Iterable[Kernel]) -> None:
        """Starts on those that are not built yet, roughly in order."""
        with self._lock:
            missing: dict[tuple[str, Path], list[Kernel]] = defaultdict(list)
            for kernel in kernels:
                if kernel in self._futures:
                    continue
                self._futures[kernel] = Future()
                if code := self._shelf(kernel).find(kernel.symbol):
                    self._futures[kernel].set_result(code)
                else:
                    missing[kernel.toolchain, kernel.source].append(kernel)
            for (name, _), group in missing.items():
                size = min(self.toolchain(name).batch_size, ceil_div(len(group), JOBS))
                for start in range(0, len(group), size):
                    self._pool.submit(self._build, group[start : start + size])

    def find(self, kernel: Kernel) -> CodeObject | None:
        """The object that holds `kernel`, if that takes no compiling."""
        with self._lock:
            return self._shelf(kernel).find(kernel.symbol)

    def future(self, kernel: Kernel) -> Future[CodeObject]:
        self.request([kernel])
        return self._futures[kernel]

    def get(self, kernel: Kernel) -> CodeObject:
        """Waits for the object that holds `kernel`, or raises CompileError."""
        return self.future(kernel).result()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            for future in self._futures.values():
                future.cancel()
            for toolchain in self._toolchains.values():
                toolchain.stop()
        self._pool.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _shelf(self, kernel: Kernel) -> Shelf:
        key = (kernel.toolchain, kernel.source)
        if key not in self._shelves:
            toolchain = self.toolchain(kernel.toolchain)
            self._shelves[key] = Shelf(toolchain, kernel.source, load_precompiled(toolchain, kernel.source))
            self._shelves[key].refresh()
        return self._shelves[key]

    def _build(self, batch: Sequence[Kernel]) -> None:
        try:
            with self._lock:
                shelf = self._shelf(batch[0])
                shelf.refresh()
                missing = [k for k in batch if not (self._futures[k].done() or shelf.find(k.symbol))]
            if missing:
                shelf.add(self.toolchain(batch[0].toolchain).compile(missing))
            with self._lock:
                for kernel in batch:
                    if not self._futures[kernel].done() and (code := shelf.find(kernel.symbol)):
                        self._futures[kernel].set_result(code)
        except Exception as error:
            if isinstance(error, CompileError) and len(batch) > 1:
                # One bad kernel must not cost its neighbours their rows.
                for kernel in batch:
                    self._build([kernel])
                return
            with self._lock:
                for kernel in batch:
                    if not self._futures[kernel].done():
                        self._futures[kernel].set_exception(error)
