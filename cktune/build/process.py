"""Child processes that cannot outlive us."""

import ctypes
import signal
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1
_die_with_parent = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGKILL))


def spawn(command: Sequence[str | Path], **options: Any) -> "subprocess.Popen[bytes]":
    """Starts a child that the kernel kills when the calling thread ends, even by `kill -9`.

    It has a process group of its own, so that Ctrl-C reaches only us and we decide how it ends.
    """
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, preexec_fn=_die_with_parent, process_group=0, **options
    )
