"""Workers on a Ray cluster. Code, operators and results travel in the calls, so nodes share no files."""

import os
import pickle
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from cktune.core.errors import CktuneError, DeviceError, DeviceLost, InputError
from cktune.core.version import __version__
from cktune.workers.process import LocalWorker, Request
from cktune.workers.runner import DeviceRunner

_CONNECT_SECONDS = 10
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
    """The `Worker` behind a Ray actor."""

    def __init__(self, ray: Any, actor: Any, name: str) -> None:
        self._ray, self._actor, self._name = ray, actor, name

    def call(self, request: Request, timeout: float) -> object:
        return self._relay("call", request, timeout=timeout)

    def alive(self) -> bool:
        return bool(self._relay("alive"))

    def lock_gpu(self, bus_id: str) -> bool:
        return bool(self._relay("lock_gpu", bus_id))

    def kill(self) -> None:
        self._ray.kill(self._actor)

    def close(self) -> None:
        with suppress(DeviceLost):
            self._relay("close")

    def _relay(self, method: str, *arguments: object, **options: float) -> Any:
        request = pickle.dumps((method, arguments, options))
        try:
            # Any call would start a cluster of its own once ours has been shut down.
            if not self._ray.is_initialized():
                raise ConnectionError
            answer = self._actor.relay.remote(request)
            reply = pickle.loads(self._ray.get(answer, timeout=options.get("timeout", 0) + _GRACE_SECONDS))
        except (self._ray.exceptions.RayError, ConnectionError) as error:
            raise DeviceLost(
                f"The Ray actor on {self._name} was lost ({type(error).__name__}). Check that node."
            ) from error
        if isinstance(reply, CktuneError):
            raise reply
        return reply


@contextmanager
def cluster_openers(address: str, device: str, timeout: float) -> Iterator[list[Callable[[], DeviceRunner]]]:
    """Yields a function that opens each GPU of the cluster, or with the cpu device, each node."""
    device = device.strip().lower()
    kind, _, detail = device.partition(":")
    if "," in device or (kind != "cpu" and detail not in ("", "all")):
        raise InputError(
            f"--ray uses every GPU, so --device is auto, hip, cuda or cpu[:ARCH], not {device!r}."
        )
    # Ray prints its news of dead actors on standard output, which is for our data.
    with redirect_stdout(sys.stderr), _connected(address) as ray:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        gpus = int(kind != "cpu")
        actors = [
            ray.remote(RayActor)
            .options(
                num_cpus=0,
                num_gpus=gpus,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False),
            )
            .remote()
            for node in ray.nodes()
            if node["Alive"]
            for _ in range(int(node["Resources"].get("GPU", 0)) if gpus else 1)
        ]
        try:
            if not actors:
                raise DeviceError(
                    f"The Ray cluster at {address} has no GPU. Give `ray start` --num-gpus, "
                    "or use `--device cpu`."
                )
            # Ray shows each actor its own GPU alone, as number 0.
            yield [partial(_open, ray, actor, kind if gpus else device, timeout) for actor in actors]
        finally:
            for actor in actors:
                ray.kill(actor)


def _open(ray: Any, actor: Any, device: str, timeout: float) -> DeviceRunner:
    try:
        version, name = ray.get(actor.introduce.remote(), timeout=_GRACE_SECONDS)
    except ray.exceptions.GetTimeoutError as error:
        ray.kill(actor)
        raise DeviceError(
            "Ray could not place an actor. Check `ray status` for jobs that hold GPUs."
        ) from error
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise DeviceError(f"A Ray actor did not start ({cause}). Install cktune on every node.") from error
    if version != __version__:
        raise DeviceError(f"{name} has cktune {version}. Install {__version__} on every node.")
    start = partial(RemoteWorker, ray, actor, name)
    runner = DeviceRunner(device, timeout=timeout, start=start, place=f" on {name}")
    if device == "auto" and runner.description.identity.emulated:
        runner.close()
        raise DeviceError(f"{name} has no GPU runtime. Install ROCm or CUDA there.")
    return runner


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    # cktune only ever joins a cluster, and reports to nobody.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")
    if address != "auto" and _probe_head(address) in ("127.0.0.1", "::1"):
        # Otherwise Ray looks for this machine's address by opening a socket towards a public DNS server.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
    except ImportError as error:
        raise InputError("--ray needs Ray. Install cktune's `ray` extra: `pip install '.[ray]'`.") from error
    if ray.is_initialized():
        yield ray
        return
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level="ERROR")
    except (OSError, RuntimeError, ValueError, ImportError) as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise DeviceError(f"Cannot join the Ray cluster at {address}: {cause} Check `ray status`.") from error
    try:
        # Ray has put in a handler of its own. Only the main thread may set one.
        with suppress(ValueError, TypeError):
            signal.signal(signal.SIGTERM, on_sigterm)
        yield ray
    finally:
        ray.shutdown()


def _probe_head(address: str) -> str:
    """Connects to the head and returns its IP address. Ray would retry a wrong one for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError(address)
    except ValueError:
        raise InputError(f"--ray takes HOST:PORT, ray://HOST:PORT or auto, not {address!r}.") from None
    try:
        with socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS) as connection:
            return str(connection.getpeername()[0])
    except OSError as error:
        raise DeviceError(
            f"No Ray cluster answers at {address}: {error.strerror or error}. Check `ray status`."
        ) from error
