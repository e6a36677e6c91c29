"""Keeps Triton from compiling in a worker, where a compile would hold up the device and could end it.

A call that reaches a kernel which is not compiled yet stops there. The parent has another process compile it
into Triton's cache, and then makes the call again.
"""

import importlib
import io
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from cktune.build.sources import digest
from cktune.core.errors import CktuneError, TrialError
from cktune.core.plan import Usage

_ERROR_LINES = 12


@dataclass(frozen=True)
class TritonJob:
    """One kernel to compile. It needs no GPU."""

    key: str
    arguments: bytes = field(repr=False)
    """The arguments of `triton.compile`, pickled."""


class NotCompiled(CktuneError):
    """The worker's answer when a call has stopped at the kernel of `job`."""

    def __init__(self, job: TritonJob) -> None:
        super().__init__(job)
        self.job = job


class StopCall(BaseException):
    """Carries a job out of the user's code. As a BaseException, it passes any `except Exception` there."""


class TritonKernels:
    """Takes the place of Triton's `compile`, if Triton has been imported."""

    def __init__(self) -> None:
        self.compiled: set[str] = set()
        """The keys of the jobs that are in Triton's cache by now."""
        self._triton: Any = sys.modules.get("triton")
        if self._triton:
            self._triton.compiler.compile = self._compile

    @contextmanager
    def recording(self) -> Iterator[list[tuple[int, Usage]]]:
        """Yields a list that gets the threads a block and the usage of each kernel that is launched."""
        launched: list[tuple[int, Usage]] = []
        if not self._triton:
            yield launched
            return
        run = self._triton.JITFunction.run

        def run_and_record(*arguments: object, **keywords: object) -> object:
            kernel = run(*arguments, **keywords)
            if hasattr(kernel, "n_regs"):
                facts = kernel.metadata
                usage = Usage(kernel.n_regs, facts.shared, 4 * kernel.n_spills)
                launched.append((facts.num_warps * facts.target.warp_size, usage))
            return kernel

        self._triton.JITFunction.run = run_and_record
        try:
            yield launched
        finally:
            self._triton.JITFunction.run = run

    def is_compile_error(self, error: Exception) -> bool:
        """Returns whether Triton refused a kernel, as it does one that needs too much LDS."""
        triton = self._triton
        return bool(triton) and isinstance(error, (triton.CompilationError, triton.OutOfResources))

    def _compile(self, source: Any, **keywords: Any) -> Any:
        # A kernel that another process cannot find by its name, such as a closure, is compiled here.
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            key = digest([source.hash(), repr(keywords)])
            if key not in self.compiled:
                pickled = io.BytesIO()
                _KernelsByName(pickled).dump((source, keywords))
                raise StopCall(TritonJob(key, pickled.getvalue()))
        return self._triton.compile(source, **keywords)


def compile_job(job: TritonJob) -> None:
    """Compiles a kernel into Triton's cache."""
    import triton

    source, keywords = pickle.loads(job.arguments)
    try:
        triton.compile(source, **keywords)
    except Exception as error:
        raise TrialError("compile_error", compile_reason(error)) from None


def compile_reason(error: BaseException) -> str:
    """Returns the cause first. Triton quotes the source before it, and wraps it once for each caller."""
    while error.__cause__ and hasattr(error, "src"):
        error = error.__cause__
    *quoted, cause = str(error).strip().splitlines() or [""]
    return "\n".join([f"{type(error).__name__}: {cause}", *quoted[-_ERROR_LINES:]])


class _KernelsByName(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, sys.modules["triton"].JITFunction):
            return NotImplemented
        name = value.fn.__module__, value.fn.__qualname__
        if _find_kernel(*name) is not value:
            raise pickle.PicklingError(name)
        return _find_kernel, name


def _find_kernel(module: str, name: str) -> Any:
    found = reduce(getattr, name.split("."), importlib.import_module(module))
    # `triton.heuristics` and `triton.autotune` wrap the kernel.
    while not isinstance(found, sys.modules["triton"].JITFunction):
        found = found.fn
    return found
