"""The machine that a device is in. It starts the device's workers, and compiles Triton's kernels for them."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from cktune.bench.python.triton_kernels import TritonJob
from cktune.build.builder import JOBS
from cktune.build.cache import cache_folder
from cktune.core.errors import DeviceLost, TrialError
from cktune.spec.python import PythonImplementation
from cktune.workers.fork_server import IMPORT_SECONDS, ForkServer
from cktune.workers.process import LocalWorker, Request, Worker, spawn_module, take_worker

# A compiler's process is replaced after this many kernels, since its memory grows with each.
_KERNELS_A_PROCESS = 50


class Host(ABC):
    """Starts workers and compiles Triton's kernels on one machine. Safe across threads."""

    def __init__(self, compilers: int) -> None:
        self._threads = ThreadPoolExecutor(compilers, thread_name_prefix="triton")
        self._compiles: dict[str, Future[None]] = {}
        self._compiles_lock = threading.Lock()

    @abstractmethod
    def import_packages(self, implementations: Sequence[PythonImplementation], emulated: bool) -> None:
        """Has every later worker start with these implementations' packages imported."""

    @abstractmethod
    def start_worker(self) -> Worker: ...

    @abstractmethod
    def compile_now(self, job: TritonJob, timeout: float) -> None:
        """Compiles a kernel into this machine's cache, or raises TrialError."""

    def compile(self, job: TritonJob, timeout: float) -> Future[None]:
        """Starts `compile_now` in the background, once for each kernel."""
        with self._compiles_lock:
            if job.key not in self._compiles:
                self._compiles[job.key] = self._threads.submit(self.compile_now, job, timeout)
            return self._compiles[job.key]

    def shut_down(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class LocalHost(Host):
    """The host for this machine's devices, which share one fork server and one pool of compilers."""

    def __init__(self) -> None:
        super().__init__(JOBS)
        self._lock = threading.RLock()
        self._imports: Request | None = None
        self._env: dict[str, str] = {}
        self._server: ForkServer | None = None
        self._spare: Future[LocalWorker] | None = None
        self._kill_spare: Callable[[], None] = lambda: None
        self._compiler = threading.local()
        self._is_shut_down = False

    def import_packages(self, implementations: Sequence[PythonImplementation], emulated: bool) -> None:
        imports: Request = ("import_packages", (tuple(implementations), emulated), {})
        with self._lock:
            if imports != self._imports:
                self._end_processes()
                self._imports, self._env = imports, _environment(emulated)
                self._fork_server()

    def start_worker(self) -> LocalWorker:
        if self._imports is None:
            return take_worker()
        with self._lock:
            if not (server := self._fork_server()).has_opened_gpu:
                return server.fork()
            # The import has to be made again in each worker, so the next one makes it ahead of time.
            worker, self._spare = self._spare or self._start_importing(), self._start_importing()
        return worker.result()

    def compile_now(self, job: TritonJob, timeout: float) -> None:
        own = self._compiler
        for attempts_left in (1, 0):
            if getattr(own, "left", 0) <= 0 or not own.worker.alive():
                if hasattr(own, "worker"):
                    own.worker.close()
                own.worker, own.left = self._fork_server().fork(), _KERNELS_A_PROCESS
            own.left -= 1
            try:
                own.worker.call(("compile", (job,), {}), timeout)
                return
            except TrialError as error:
                if error.status == "compile_error":
                    raise
                own.left = 0
                # The out-of-memory killer may have picked it for the memory of the others.
                if not (error.from_outside and attempts_left):
                    raise TrialError("compile_error", f"in Triton's compiler, {error}") from None

    def shut_down(self) -> None:
        self._is_shut_down = True
        super().shut_down()
        self._end_processes()

    def _fork_server(self) -> ForkServer:
        with self._lock:
            if self._is_shut_down:
                raise DeviceLost("The run has ended.")
            if self._server is None or not self._server.process.alive():
                assert self._imports
                # It is kept before its long import, so that `shut_down` can end that.
                server = self._server = ForkServer(self._env)
                server.import_packages(self._imports)
                return server
            return self._server

    def _start_importing(self) -> Future[LocalWorker]:
        worker, imports = LocalWorker(partial(spawn_module, env=self._env)), self._imports
        ready: Future[LocalWorker] = Future()
        self._kill_spare = worker.kill

        def run() -> None:
            assert imports
            # If it has died, its first call says so.
            with suppress(TrialError):
                worker.call(imports, IMPORT_SECONDS)
            ready.set_result(worker)

        threading.Thread(target=run, name="import", daemon=True).start()
        return ready

    def _end_processes(self) -> None:
        if self._spare:
            self._kill_spare()
            self._spare.add_done_callback(lambda spare: spare.result().close())
        if self._server:
            self._server.close()
        self._server = self._spare = None


def _environment(emulated: bool) -> dict[str, str]:
    """Returns the variables that workers get, unless the user has set them."""
    wanted = {
        # Tuning makes thousands of kernels, which should neither fill the user's own cache nor keep their IR.
        "TRITON_CACHE_DIR": str(cache_folder() / "triton"),
        "TRITON_STORE_BINARY_ONLY": "1",
        # Otherwise asking whether there is a GPU opens it.
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        **({"TRITON_INTERPRET": "1"} if emulated else {}),
    }
    return {name: value for name, value in wanted.items() if name not in os.environ}
