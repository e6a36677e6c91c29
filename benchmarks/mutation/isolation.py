"""Runs a function in a forked child, so that a mutant which crashes, hangs or scribbles harms nothing."""

import faulthandler
import multiprocessing
import signal
import time
import traceback
from collections.abc import Callable
from typing import TypeVar

from cktune.devices.device import LaunchError, StrayAccess

Result = TypeVar("Result")

TIMEOUT = "timeout"


class Died(Exception):
    """The kernel crashed, ran out of time, or broke a rule of the cpu device."""


def isolated(function: Callable[[], Result], cpu_seconds: float) -> tuple[Result, float]:
    """Returns the function's result and the CPU time that it took. A busy machine changes neither."""
    reader, writer = multiprocessing.Pipe(duplex=False)

    def child() -> None:
        faulthandler.disable()
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            writer.send((function(), time.process_time()))
        except (LaunchError, StrayAccess) as error:
            writer.send(Died(f"{type(error).__name__}: {error}"))
        except Exception:
            writer.send(RuntimeError(traceback.format_exc()))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    with reader:
        with writer:
            process.start()
        try:
            reply: tuple[Result, float] | Exception = reader.recv()
        except EOFError:
            process.join()
            number = -(process.exitcode or 0)
            if number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
                raise RuntimeError("The check was killed from outside. Run again to go on.") from None
            raise Died(TIMEOUT if number == signal.SIGPROF else f"crashed with signal {number}") from None
    process.join()
    if isinstance(reply, Exception):
        raise reply
    return reply
