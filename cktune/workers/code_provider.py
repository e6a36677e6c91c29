"""Gets the code objects that a device runs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from cktune.build.builder import Builder
from cktune.build.resources import plan_resources
from cktune.build.sources import Sources
from cktune.build.toolchain import CompileError
from cktune.core.errors import DeviceError, TrialError
from cktune.core.plan import CodeObject, Kernel
from cktune.core.records import Resources
from cktune.core.target import Target
from cktune.spec.candidate import Candidate

# One batch is used while the next compiles, so it must be large enough to keep many compilers busy.
_BATCH_SIZE = 2000


class CodeProvider(ExitStack):
    """Builds a device's kernels. For the cpu device it also builds the GPU's, to report their resources."""

    def __init__(
        self,
        target: Target,
        *,
        emulated: bool,
        resources: bool = True,
        timeout_scale: float = 1.0,
        ck_include: Path | None = None,
    ) -> None:
        super().__init__()
        make_builder = partial(
            Builder, target, timeout_scale=timeout_scale, ck_include=ck_include, sources=Sources()
        )
        self.builder = self.enter_context(make_builder(host=emulated))
        self._gpu_builder: Builder | None = self.builder
        if emulated:
            self._gpu_builder = (
                self.enter_context(make_builder()) if resources and _can_build(target) else None
            )

    def request(self, candidates: Iterable[Candidate]) -> None:
        """Starts compiling in the background."""
        kernels = [kernel for candidate in candidates for kernel in candidate.plan.kernels]
        for builder in self._builders():
            builder.request(kernels)

    def request_ahead(self, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
        """Yields a copy of each candidate, in order, while the next ones compile.

        A candidate caches its plan, which takes kilobytes. Planning copies keeps the plans out of the
        caller's list, so that only two batches of them are in memory.
        """
        copies = (replace(candidate) for candidate in candidates)
        requested: list[Candidate] = []
        while batch := list(islice(copies, _BATCH_SIZE)):
            self.request(batch)
            yield from requested
            requested = batch
        yield from requested

    def when_built(self, candidate: Candidate, then: Callable[[], None]) -> None:
        """Calls `then`, now or on a compiler's thread, once every kernel is built or has failed."""
        futures = [
            builder.future(kernel) for builder in self._builders() for kernel in candidate.plan.kernels
        ]

        def proceed(_: object = None) -> None:
            if futures:
                futures.pop().add_done_callback(proceed)
            else:
                then()

        proceed()

    def code(self, kernels: Iterable[Kernel]) -> dict[Kernel, CodeObject]:
        """Waits for the object of each kernel."""
        try:
            return {kernel: self.builder.get(kernel) for kernel in kernels}
        except CompileError as error:
            raise TrialError("compile_error", str(error)) from error

    def resources(self, candidate: Candidate) -> Resources | None:
        try:
            return (
                plan_resources(candidate.plan, candidate.target, self._gpu_builder.get)
                if self._gpu_builder
                else None
            )
        except CompileError as error:
            raise TrialError("compile_error", str(error)) from error

    def _builders(self) -> list[Builder]:
        return [builder for builder in dict.fromkeys((self.builder, self._gpu_builder)) if builder]


def _can_build(target: Target) -> bool:
    try:
        with Builder(target) as builder:
            return bool(builder.toolchain("tile").compiler)
    except DeviceError:
        return False
