"""The Ray actor that holds one device of a cluster, and its replacement when it is lost."""

import os
import pickle
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from cktune.bench.python.triton_kernels import TritonJob
from cktune.core.errors import CktuneError, DeviceError, DeviceLost
from cktune.core.version import __version__
from cktune.spec.python import PythonImplementation
from cktune.workers.fork_server import IMPORT_SECONDS
from cktune.workers.host import Host, LocalHost
from cktune.workers.process import LocalWorker, Request, WorkerLost

MAX_REPLACEMENTS = 3
COMPILES_AT_ONCE = 64
"""How many compiles an actor is sent at once. It runs as many as its node has cores."""
# What Ray may take to start an actor, or on top of a call's own timeout.
_GRACE_SECONDS = 90
# The actor holds its worker to the timeout, which starts again after each pass of a check.
_MOST_PASSES = 10


def _hide_other_gpus() -> None:
    """Shows workers only the actor's own GPU where Ray is told not to, as in vLLM's ROCm images."""
    import ray

    for variable in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        if f"RAY_EXPERIMENTAL_NOSET_{variable}" in os.environ and (own := ray.get_gpu_ids()):
            os.environ[variable] = str(own[0])


class RayActor:
    """Holds one GPU of the cluster. Kernels run in its child, so that a crash does not end the actor."""

    def __init__(self) -> None:
        _hide_other_gpus()
        self._host = LocalHost()
        self._worker: LocalWorker | None = None

    def introduce(self) -> tuple[str, str]:
        return __version__, f"{socket.gethostname()} (pid {os.getpid()})"

    def relay(self, request: bytes) -> bytes:
        """Calls a method of the host or the worker. Ray's own pickling would wrap our errors."""
        try:
            method, arguments, options = pickle.loads(request)
            reply = self._answer(method, arguments, options)
        except CktuneError as error:
            reply = error
        return pickle.dumps(reply)

    def _answer(self, method: str, arguments: Sequence[Any], options: dict[str, float]) -> object:
        if method == "compile":
            return self._host.compile(*arguments).result()
        if method == "import_packages":
            self._host.import_packages(*arguments)
            return None
        worker = self._worker or self._host.start_worker()
        self._worker = None if method == "close" else worker
        return getattr(worker, method)(*arguments, **options)


class RemoteWorker(Host):
    """The `Host` and `Worker` behind an actor that `create` makes. After a loss, `call` makes another."""

    def __init__(self, ray: Any, create: Callable[[], Any], warn: Callable[[str], None]) -> None:
        super().__init__(COMPILES_AT_ONCE)
        self._ray, self._create, self._warn = ray, create, warn
        self._imports: tuple[object, ...] = ()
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

    def import_packages(self, implementations: Sequence[PythonImplementation], emulated: bool) -> None:
        self._imports = implementations, emulated
        self._relay("import_packages", *self._imports, timeout=IMPORT_SECONDS)

    def start_worker(self) -> "RemoteWorker":
        """Returns itself, since the actor starts a worker whenever it has none."""
        return self

    def compile_now(self, job: TritonJob, timeout: float) -> None:
        # After a loss, the new actor's worker compiles the kernel itself.
        with suppress(WorkerLost):
            self._relay("compile", job, timeout, timeout=timeout * 2)

    def call(self, request: Request, timeout: float) -> object:
        if self._actor is None:
            self._replace()
            if self._imports:
                self._relay("import_packages", *self._imports, timeout=IMPORT_SECONDS)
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
        actor, limit = self._actor, options.get("timeout", 0) * _MOST_PASSES + _GRACE_SECONDS
        try:
            # Any call would start a cluster of its own once ours has been shut down.
            if actor is None or not self._ray.is_initialized():
                raise ConnectionError
            answer = actor.relay.remote(request)
            reply = pickle.loads(self._ray.get(answer, timeout=limit))
        except (self._ray.exceptions.RayError, ConnectionError) as error:
            # An actor that has only stopped answering still holds its GPU.
            if self._actor is actor:
                self._end_actor()
                self._actor = None
            raise WorkerLost(
                f"The Ray actor on {self.name} was lost ({type(error).__name__}). Check that node."
            ) from error
        if isinstance(reply, CktuneError):
            raise reply
        return reply
