"""Workers on a Ray cluster. Code, operators and results travel in the calls, so nodes share no files."""

import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from cktune.core.errors import DeviceError, InputError
from cktune.workers.ray_actor import COMPILES_AT_ONCE, RayActor, RemoteWorker
from cktune.workers.runner import DeviceRunner

_CONNECT_SECONDS = 10


@contextmanager
def cluster_openers(
    address: str, device: str, timeout: float, warn: Callable[[str], None]
) -> Iterator[list[Callable[[], DeviceRunner]]]:
    """Yields a function that opens each GPU of the cluster, or with the cpu device, each node."""
    device = device.strip().lower()
    kind, _, detail = device.partition(":")
    if "," in device or (kind != "cpu" and detail not in ("", "all")):
        raise InputError(
            f"--ray uses every GPU, so --device is auto, hip, cuda or cpu[:ARCH], not {device!r}."
        )
    # Ray reports dead actors on standard output, which must hold only our data.
    with redirect_stdout(sys.stderr), _connected(address) as ray:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        gpus = int(kind != "cpu")

        def create(node_id: str) -> Any:
            pinned = NodeAffinitySchedulingStrategy(node_id, soft=False)
            options = {"num_cpus": 0, "num_gpus": gpus, "max_concurrency": COMPILES_AT_ONCE + 1}
            return ray.remote(RayActor).options(scheduling_strategy=pinned, **options).remote()

        workers = [
            RemoteWorker(ray, partial(create, node["NodeID"]), warn)
            for node in ray.nodes()
            if node["Alive"]
            for _ in range(int(node["Resources"].get("GPU", 0)) if gpus else 1)
        ]
        try:
            if not workers:
                raise DeviceError(
                    f"The Ray cluster at {address} has no GPU. Give `ray start` --num-gpus, "
                    "or use `--device cpu`."
                )
            # Ray shows each actor its own GPU alone, as number 0.
            yield [partial(_open, worker, kind if gpus else device, timeout) for worker in workers]
        finally:
            for worker in workers:
                worker.kill()


def _open(worker: RemoteWorker, device: str, timeout: float) -> DeviceRunner:
    try:
        worker.introduce()
    except DeviceError:
        worker.kill()
        raise
    runner = DeviceRunner(device, timeout=timeout, host=worker, place=f" on {worker.name}")
    if device == "auto" and runner.description.identity.emulated:
        runner.close()
        raise DeviceError(f"{worker.name} has no GPU runtime. Install ROCm or CUDA there.")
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
        raise InputError("--ray needs Ray, from the `ray` extra: `pip install 'ray>=2.50'`.") from error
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
