"""A process that owns a device, so that a kernel which crashes or hangs takes only that process with it."""

import os
import signal
import subprocess
import sys
import tempfile
from multiprocessing import Pipe
from typing import Any

from cktune.build.process import spawn
from cktune.model.errors import CktuneError
from cktune.model.records import Status

_EXIT_SECONDS = 30
_OUTPUT_TAIL = 2000


class Failure(CktuneError):
    """A config could not be built or run. It becomes that config's row."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(status, reason)
        self.status = status
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


class Worker:
    """Calls the methods of a `Bench` in a child process."""

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        # Runtimes print their last words, such as the address of a fault, and those belong in the row.
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = spawn(
                [sys.executable, "-P", "-m", "cktune.tuning.bench", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdout=self._output,
                stderr=subprocess.STDOUT,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )

    def call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        """Raises what the method raised, or Failure once the process is gone."""
        try:
            self._connection.send((method, arguments))
            if not self._connection.poll(timeout):
                self.close()
                raise Failure("timeout", f"no answer within {timeout:g} s")
            reply = self._connection.recv()
        except (EOFError, ConnectionError):
            raise Failure("crashed", self._last_words()) from None
        if isinstance(reply, CktuneError):
            raise reply
        return reply

    def close(self) -> None:
        self._process.kill()
        self._connection.close()
        self._output.close()
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            # A process stuck inside a dead GPU's driver cannot be reaped, and must not hold us too.
            return

    def _last_words(self) -> str:
        code = self._process.wait()
        cause = f"died of {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _OUTPUT_TAIL))
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        return f"the worker {cause}" + "".join(f": {line}" for line in lines[-1:])
