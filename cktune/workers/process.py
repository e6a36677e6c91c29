"""A process that owns a device, so that a kernel which crashes or hangs takes only that process with it.

This module imports nothing heavy, so that a worker can be started before the rest of cktune has loaded.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from typing import Protocol

from cktune.build.process import spawn
from cktune.core.errors import CktuneError, DeviceError, TrialError
from cktune.workers import gpu_lock

_EXIT_SECONDS = 30
_OUTPUT_TAIL = 1 << 16
_LINE_LIMIT = 500
# How ROCm reports a kernel's fault. More lines follow, about the core dump.
_GPU_FAULT = re.compile("Memory access fault|HSA_STATUS_ERROR|HW Exception")
# These signals come from a person, a batch system or the out-of-memory killer, never from a kernel.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)

Request = tuple[str, tuple[object, ...], dict[str, object]]
"""The name of a method of `BenchServer`, its arguments and its keywords."""


class WorkerLost(DeviceError):
    """A remote worker's Ray actor is gone. No config is to blame, and a new worker may succeed."""


class Worker(Protocol):
    """A worker, on this machine or another."""

    replacements: int
    """How often its actor has been replaced. A new one may get another card of the same machine."""

    def call(self, request: Request, timeout: float) -> object:
        """Calls a method of its `BenchServer`. Raises what that raised, or TrialError if it died."""

    def alive(self) -> bool: ...

    def lock_gpu(self, bus_id: str) -> bool:
        """Marks the card as in use, and returns whether another run uses it too."""

    def kill(self) -> None:
        """Ends the process, and so the call in progress. Any thread may call it."""

    def close(self) -> None: ...


class Process(Protocol):
    """The part of `subprocess.Popen` that we use. The process leads a process group of its own."""

    pid: int
    returncode: int | None

    def poll(self) -> int | None: ...

    def wait(self, timeout: float) -> int: ...


def spawn_module(
    connection: int, output: int, module: str = "cktune.bench", env: Mapping[str, str] | None = None
) -> Process:
    """Starts a Python module, with the descriptors to answer on and to print to."""
    return spawn(
        [sys.executable, "-P", "-m", module, str(connection)],
        pass_fds=[connection],
        stdout=output,
        stderr=subprocess.STDOUT,
        env={**os.environ, **(env or {}), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )


class LocalWorker:
    """A process of this machine that answers calls; by default, a child that runs `cktune.bench`."""

    replacements = 0

    def __init__(self, start: Callable[[int, int], Process] = spawn_module) -> None:
        self._locked: str | None = None
        try:
            self._connection, theirs = Pipe()
            # What a runtime prints as it dies, such as the address of a fault, goes into the config's row.
            self._output = tempfile.TemporaryFile()  # noqa: SIM115
            with theirs:
                self._process = start(theirs.fileno(), self._output.fileno())
        except OSError as error:
            raise DeviceError(
                f"Cannot start a worker: {error}. Check for free memory, and that TMPDIR has room."
            ) from error

    def call(self, request: Request, timeout: float, descriptors: Sequence[int] = ()) -> object:
        try:
            self._connection.send(request)
            for descriptor in descriptors:
                send_handle(self._connection, descriptor, self._process.pid)
            reply: object = ...
            # The limit is for each of a check's passes, of which the cpu device may take many slow ones.
            while reply is ...:
                if not self._connection.poll(timeout):
                    self.kill()
                    raise TrialError("timeout", f"no answer within {timeout:g} s")
                reply = self._connection.recv()
        except (EOFError, OSError):
            raise self._exit_error() from None
        if isinstance(reply, CktuneError):
            raise reply
        return reply

    def alive(self) -> bool:
        return self._process.poll() is None

    def lock_gpu(self, bus_id: str) -> bool:
        self._locked = bus_id
        return gpu_lock.lock_gpu(bus_id)

    def kill(self) -> None:
        # The group includes any compiler that Python has started there.
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._connection.close()
        self._output.close()
        if self._locked:
            gpu_lock.unlock_gpu(self._locked)
        self._reap()

    def _reap(self) -> int | None:
        # A process stuck inside a dead GPU's driver cannot be reaped, so the wait has a limit.
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(_EXIT_SECONDS)
        return None

    def _exit_error(self) -> TrialError:
        code = self._reap()
        if code is None:
            return TrialError("crashed", "the worker hung as it exited")
        cause = f"died of {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _OUTPUT_TAIL))
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        telling = list(filter(_GPU_FAULT.search, lines))[-1:] or lines[-1:]
        reason = f"the worker {cause}" + "".join(f": {line[:_LINE_LIMIT]}" for line in telling)
        return TrialError("crashed", reason, -code in _FROM_OUTSIDE)


_spares: list[LocalWorker] = []


def start_spare() -> None:
    """Starts the next worker now, so that its imports run beside the caller's."""
    if not _spares:
        _spares.append(LocalWorker())


def take_worker() -> LocalWorker:
    with suppress(IndexError):
        return _spares.pop()
    return LocalWorker()
