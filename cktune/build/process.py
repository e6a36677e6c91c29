"""Starts child processes that cannot outlive this process."""

import ctypes
import os
import signal
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


def spawn(command: Sequence[str | Path], **options: Any) -> "subprocess.Popen[bytes]":
    """Starts a child that the kernel kills when we end, even by `kill -9`.

    It has a process group of its own, so that Ctrl-C reaches only us and we decide how it ends.
    """
    parent = os.getpid()
    options |= {"stdin": subprocess.DEVNULL, "preexec_fn": partial(die_with, parent), "process_group": 0}
    return _launcher(parent).submit(lambda: subprocess.Popen(command, **options)).result()


@cache
def _launcher(_process: int) -> ThreadPoolExecutor:
    """Returns the long-lived thread that starts all children.

    The kernel kills a child when the *thread* that started it ends, not the process.
    """
    return ThreadPoolExecutor(1, thread_name_prefix="launch")


def die_with(parent: int) -> None:
    """Has the kernel kill this process when `parent`, which started it, ends."""
    _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)
