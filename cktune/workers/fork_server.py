"""A process that imports a provider's packages once, and forks workers that start with them imported.

Importing vLLM takes half a minute, which is too long to repeat after each crash or for each compiler.
`multiprocessing` has a fork server too, but only one for a process, whose imports can never be changed.
"""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import Any, NoReturn

from cktune.bench.serve import serve, serve_bench
from cktune.bench.server import BenchServer
from cktune.build.builder import JOBS
from cktune.build.process import die_with
from cktune.core.collector import collector_paused
from cktune.core.errors import DeviceError, TrialError
from cktune.spec.python import PythonImplementation
from cktune.workers.process import LocalWorker, Process, Request, spawn_module

IMPORT_SECONDS = 600.0
_ANSWER_SECONDS = 60.0
_GPU_FILES = {"/dev/kfd", "/dev/nvidia-uvm"}


class ForkServer:
    """The parent's side of the server. Safe across threads."""

    has_opened_gpu: bool
    """Whether its imports opened a GPU. Its children can then compile, but no runtime lets them use one."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._lock = threading.Lock()
        # OpenMP hangs in the child of a process that has run it on several threads.
        blas_threads = os.environ.get("OMP_NUM_THREADS", str(JOBS))
        threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": blas_threads}
        self.process = LocalWorker(partial(spawn_module, module=__name__, env={**threads, **env}))

    def import_packages(self, imports: Request) -> None:
        """Makes that call of `BenchServer.import_packages`."""
        try:
            with self._lock:
                self.process.call(imports, IMPORT_SECONDS)
            self.has_opened_gpu = bool(self._call("has_opened_gpu"))
        except TrialError as error:
            raise DeviceError(f"Importing the packages failed: {error}. Try that yourself.") from None

    def fork(self) -> LocalWorker:
        def start(*descriptors: int) -> Process:
            return _Child(self, self._call("fork", descriptors=descriptors))

        return LocalWorker(start)

    def close(self) -> None:
        """Ends the server, and with it every worker that it forked."""
        self.process.kill()
        with self._lock:
            self.process.close()

    def exit_status(self, pid: int) -> int | None:
        with suppress(TrialError, ValueError):
            status: int | None = self._call("exit_status", pid)
            return status
        # Its children are killed when it ends.
        return -signal.SIGKILL

    def _call(self, method: str, *arguments: object, descriptors: Sequence[int] = ()) -> Any:
        with self._lock:
            return self.process.call((method, arguments, {}), _ANSWER_SECONDS, descriptors)


class _Child:
    """A forked `Process`. Only the server can wait for it."""

    def __init__(self, server: ForkServer, pid: int) -> None:
        self._server = server
        self.pid = pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        if self.returncode is None:
            self.returncode = self._server.exit_status(self.pid)
        return self.returncode

    def wait(self, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        while (status := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("worker", timeout)
            time.sleep(0.005)
        return status


class _Forker(BenchServer):
    """The server's side."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection
        self._statuses: dict[int, int] = {}

    def import_packages(self, implementations: Sequence[PythonImplementation], emulated: bool) -> None:
        # Searching the imported objects for garbage takes a fifth of vLLM's import. In a worker it would
        # also copy each page that holds one, so they are frozen.
        with collector_paused():
            super().import_packages(implementations, emulated)
            gc.freeze()

    def has_opened_gpu(self) -> bool:
        return any(os.path.realpath(link) in _GPU_FILES for link in Path("/proc/self/fd").iterdir())

    def fork(self) -> int:
        connection, output = recv_handle(self._connection), recv_handle(self._connection)
        parent, pid = os.getpid(), os.fork()
        if not pid:
            self._become_worker(parent, connection, output)
        os.setpgid(pid, pid)
        os.close(connection)
        os.close(output)
        self._statuses.pop(pid, None)
        return pid

    def exit_status(self, pid: int) -> int | None:
        if pid not in self._statuses:
            ended, status = os.waitpid(pid, os.WNOHANG)
            self._statuses |= {pid: os.waitstatus_to_exitcode(status)} if ended else {}
        return self._statuses.get(pid)

    def _become_worker(self, parent: int, connection: int, output: int) -> NoReturn:
        try:
            die_with(parent)
            self._connection.close()
            for stream in (sys.stdout, sys.stderr):
                os.dup2(output, stream.fileno())
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(JOBS)
            serve_bench(Connection(connection))
        finally:
            # Whatever ends it, it must not go on as a second server.
            os._exit(1)


if __name__ == "__main__":
    _parent = Connection(int(sys.argv[1]))
    serve(_parent, _Forker(_parent))
