"""Answers a parent's calls of an object's methods."""

import os
import resource
import time
import traceback
from multiprocessing.connection import Connection

from cktune.bench.server import BenchServer
from cktune.core.errors import CktuneError, InputError

_SPIN_SECONDS = 0.002


def serve_bench(connection: Connection) -> None:
    # Otherwise ROCm may write all the mapped GPU memory to a file for every config that faults.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    # An ellipsis is a heartbeat: the parent restarts its timeout.
    serve(connection, BenchServer(on_progress=lambda: connection.send(...)))


def serve(connection: Connection, target: object) -> None:
    while True:
        try:
            _spin_until_ready(connection)
            method, arguments, keywords = connection.recv()
            connection.send(getattr(target, method)(*arguments, **keywords))
        except (EOFError, ConnectionError):
            return
        except CktuneError as error:
            connection.send(error)
        except Exception as error:
            # This is most likely in an operator's inputs or reference, so the parent is told the line.
            place = traceback.extract_tb(error.__traceback__)[-1]
            connection.send(InputError(f"{type(error).__name__} at {place.filename}:{place.lineno}: {error}"))


def _spin_until_ready(connection: Connection) -> None:
    """Polls briefly for the next call. Waking from sleep would cost a tenth of a sample."""
    end = time.perf_counter() + _SPIN_SECONDS
    while not connection.poll() and time.perf_counter() < end:
        os.sched_yield()
