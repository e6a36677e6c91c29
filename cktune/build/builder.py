"""Gets kernels built: from the precompiled objects, from the cache, or by compiling in the background."""

import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

from cktune.build.cache import CacheDirectory
from cktune.build.precompiled import load_precompiled
from cktune.build.sources import Sources
from cktune.build.toolchain import CompileError, Toolchain
from cktune.build.toolchains import find_toolchain
from cktune.core.errors import DeviceError
from cktune.core.plan import CodeObject, Kernel, ceil_div
from cktune.core.target import Target

JOBS = min(len(os.sched_getaffinity(0)), 64)

# A compiler always gets this share of its usual time limit, since the machine may be loaded.
LEAST_TIMEOUT_SCALE = 1 / 6
_ROOM_BYTES = 4 << 20


class Builder:
    """Builds for `target`, or with `host` for the cpu device that stands in for it. Safe across threads."""

    def __init__(
        self,
        target: Target,
        *,
        host: bool = False,
        timeout_scale: float = 1.0,
        ck_include: Path | None = None,
        sources: Sources | None = None,
    ) -> None:
        """`timeout_scale` multiplies each compiler's time limit. Builders may share their `sources`."""
        self.target = target
        self._host = host
        self._ck_include = ck_include
        self._sources = sources or Sources()
        self._lock = threading.RLock()
        self._timeout_scale = max(timeout_scale, LEAST_TIMEOUT_SCALE)
        self._closed = False
        # One for each toolchain, so that a slow compiler's backlog never holds up a quick one.
        self._pools: dict[str, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(JOBS, "compile"))
        self._toolchains: dict[str, Toolchain] = {}
        self._directories: dict[tuple[str, Path], CacheDirectory] = {}
        self._futures: dict[Kernel, Future[CodeObject]] = {}

    def toolchain(self, name: str) -> Toolchain:
        with self._lock:
            if name not in self._toolchains:
                self._toolchains[name] = find_toolchain(
                    name, self.target, host=self._host, ck_include=self._ck_include, sources=self._sources
                )
                self._toolchains[name].timeout *= self._timeout_scale
            return self._toolchains[name]

    def request(self, kernels: Iterable[Kernel]) -> None:
        """Starts compiling the kernels that are not built yet, roughly in order."""
        with self._lock:
            if self._closed:
                raise CancelledError
            missing: dict[tuple[str, Path], list[Kernel]] = defaultdict(list)
            futures: dict[Kernel, Future[CodeObject]] = {}
            for kernel in kernels:
                if kernel in self._futures or kernel in futures:
                    continue
                futures[kernel] = Future()
                if code := self._directory(kernel).find(kernel.symbol):
                    futures[kernel].set_result(code)
                else:
                    missing[kernel.toolchain, kernel.source].append(kernel)
            # They are registered last, since after an error above nothing would ever complete them.
            self._futures |= futures
            for (name, _), group in missing.items():
                size = min(self.toolchain(name).batch_size, ceil_div(len(group), JOBS))
                for start in range(0, len(group), size):
                    self._pools[name].submit(self._build, group[start : start + size])

    def find(self, kernel: Kernel) -> CodeObject | None:
        """Returns the object that holds `kernel`, or None if it would have to be compiled."""
        with self._lock:
            return self._directory(kernel).find(kernel.symbol)

    def future(self, kernel: Kernel) -> Future[CodeObject]:
        if future := self._futures.get(kernel):
            return future
        self.request([kernel])
        return self._futures[kernel]

    def get(self, kernel: Kernel) -> CodeObject:
        """Waits for the object that holds `kernel`, or raises CompileError."""
        return self.future(kernel).result()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for pool in self._pools.values():
                pool.shutdown(wait=False, cancel_futures=True)
            for future in self._futures.values():
                future.cancel()
            for toolchain in self._toolchains.values():
                toolchain.stop()
        for pool in self._pools.values():
            pool.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _directory(self, kernel: Kernel) -> CacheDirectory:
        key = (kernel.toolchain, kernel.source)
        if key not in self._directories:
            toolchain = self.toolchain(kernel.toolchain)
            self._directories[key] = CacheDirectory(
                toolchain, kernel.source, load_precompiled(toolchain, kernel.source)
            )
            self._directories[key].refresh()
        return self._directories[key]

    def _build(self, batch: Sequence[Kernel]) -> None:
        try:
            with self._lock:
                directory = self._directory(batch[0])
                directory.refresh()
                missing = [k for k in batch if not (self._futures[k].done() or directory.find(k.symbol))]
            if missing:
                directory.add(self.toolchain(batch[0].toolchain).compile(missing))
            with self._lock:
                for kernel in batch:
                    if not self._futures[kernel].done() and (code := directory.find(kernel.symbol)):
                        self._futures[kernel].set_result(code)
        except Exception as error:
            # It is raised again to whoever waits for these kernels.
            self._fail(batch, (isinstance(error, CompileError) and _full_disk_error()) or error)

    def _fail(self, batch: Sequence[Kernel], error: Exception) -> None:
        with self._lock:
            for kernel in (kernel for kernel in batch if not self._futures[kernel].done()):
                if isinstance(error, CompileError) and len(batch) > 1:
                    # Compile each alone, so that one bad kernel does not fail the rest of its batch.
                    self._pools[kernel.toolchain].submit(self._build, [kernel])
                else:
                    self._futures[kernel].set_exception(error)


def _full_disk_error() -> DeviceError | None:
    """Returns an error if the disk is full. That fails a compiler too, but is no config's fault."""
    try:
        with tempfile.TemporaryFile() as file:
            file.write(os.urandom(_ROOM_BYTES))
    except OSError as error:
        return DeviceError(f"Cannot compile: {error.strerror}. Check that TMPDIR has room.")
    return None
