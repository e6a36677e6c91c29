"""The Ray actor that holds one device of a cluster, and its replacement when it is lost."""

import os
import pickle
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cktune.core.errors import CktuneError, DeviceError, DeviceLost
from cktune.core.version import __version__
from cktune.workers.process import LocalWorker, Request, WorkerLost

MAX_REPLACEMENTS = 3
# What Ray may take to start an actor, or on top of a call's own timeout.
_GRACE_SECONDS = 90


class RayActor:
    """Holds one GPU of the cluster. Kernels run in its child, so that a crash does not end the actor."""

    def __init__(self) -> None:
        self._worker: LocalWorker | None = None

    def introduce(self) -> tuple[str, str]:
        return __version__, f"{socket.gethostname()} (pid {os.getpid()})"

    def relay(self, request: bytes) -> bytes:
        """Calls a method of the worker. It bypasses Ray's pickling, which would wrap our errors."""
        try:
            self._worker = self._worker or LocalWorker()
            method, arguments, options = pickle.loads(request)
            reply = getattr(self._worker, method)(*arguments, **options)
            if method == "close":
                self._worker = None
        except CktuneError as error:
            reply = error
        return pickle.dumps(reply)


class RemoteWorker:
    """The `Worker` behind an actor that `create` makes. After a loss, the next `call` makes another."""

    def __init__(self, ray: Any, create: Callable[[], Any], warn: Callable[[str], None]) -> None:
        self._ray, self._create, self._warn = ray, create, warn
        self._actor = create()
        self._killed = False
        # It keeps `kill` from missing an actor that is being made.
        self._lock = threading.Lock()
        self.name = ""
        self.replacements = 0

    def introduce(self) -> None:
        """Waits for the actor to start, and learns its name."""
        errors = self._ray.exceptions
        try:
            version, self.name = self._ray.get(self._actor.introduce.remote(), timeout=_GRACE_SECONDS)
        except errors.GetTimeoutError as error:
            raise DeviceError(
                "Ray could not place an actor. Check `ray status` for jobs that hold GPUs."
            ) from error
        except errors.ActorUnschedulableError as error:
            raise DeviceError("The node has left the cluster. Check `ray status`.") from error
        except (errors.RayError, ConnectionError) as error:
            cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
            raise DeviceError(
                f"A Ray actor did not start ({cause}). Check that its node is up and has cktune."
            ) from error
        if version != __version__:
            raise DeviceError(f"{self.name} has cktune {version}. Install {__version__} on every node.")

    def call(self, request: Request, timeout: float) -> object:
        if self._actor is None:
            self._replace()
        return self._relay("call", request, timeout=timeout)

    def alive(self) -> bool:
        with suppress(WorkerLost):
            return bool(self._relay("alive"))
        return False

    def lock_gpu(self, bus_id: str) -> bool:
        with suppress(WorkerLost):
            return bool(self._relay("lock_gpu", bus_id))
        return False

    def kill(self) -> None:
        """Ends the actor for good."""
        with self._lock:
            self._killed = True
        self._end_actor()

    def close(self) -> None:
        with suppress(WorkerLost):
            self._relay("close")

    def _replace(self) -> None:
        lost = f"The Ray actor on {self.name} was lost"
        with self._lock:
            if self._killed or not self._ray.is_initialized():
                raise DeviceLost(f"{lost}: the run has ended.")
            if self.replacements == MAX_REPLACEMENTS:
                raise DeviceLost(f"{lost}, after {MAX_REPLACEMENTS} replacements. Check that node.")
            self.replacements += 1
            self._actor = self._create()
        try:
            self.introduce()
        except DeviceError as error:
            self.kill()
            raise DeviceLost(f"{lost}, and cannot be replaced. {error}") from error
        self._warn(f"{lost}. A new one on {self.name} takes its place.")

    def _end_actor(self) -> None:
        if (actor := self._actor) is not None and self._ray.is_initialized():
            with suppress(self._ray.exceptions.RayError, ConnectionError):
                self._ray.kill(actor)

    def _relay(self, method: str, *arguments: object, **options: float) -> Any:
        request = pickle.dumps((method, arguments, options))
        try:
            # Any call would start a cluster of its own once ours has been shut down.
            if self._actor is None or not self._ray.is_initialized():
                raise ConnectionError
            answer = self._actor.relay.remote(request)
            reply = pickle.loads(self._ray.get(answer, timeout=options.get("timeout", 0) + _GRACE_SECONDS))
        except (self._ray.exceptions.RayError, ConnectionError) as error:
            # An actor that has only stopped answering still holds its GPU.
            self._end_actor()
            self._actor = None
            raise WorkerLost(
                f"The Ray actor on {self.name} was lost ({type(error).__name__}). Check that node."
            ) from error
        if isinstance(reply, CktuneError):
            raise reply
        return reply
