"""Lets the runs on one host see which of them use the same GPU.

Each holds a read lock on one byte of /dev/null, chosen by the card's bus address. That takes no file which
users must share or clean up, and the kernel drops the lock however its holder ends.
"""

import fcntl
import os
import struct
import zlib
from contextlib import suppress
from functools import cache

# `struct flock`: type, whence, start, length, pid.
_FLOCK = struct.Struct("hhqqi4x")


def lock_gpu(bus_id: str) -> bool:
    """Marks the card as in use by this process, and returns whether another one does too."""
    with suppress(OSError):
        _lock(fcntl.F_OFD_SETLK, fcntl.F_RDLCK, bus_id)
        return _lock(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, bus_id) != fcntl.F_UNLCK
    # Some sandboxes have no such locks. The busy check and the control config still watch the card.
    return False


def unlock_gpu(bus_id: str) -> None:
    with suppress(OSError):
        _lock(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, bus_id)


def _lock(command: int, kind: int, bus_id: str) -> int:
    request = _FLOCK.pack(kind, os.SEEK_SET, zlib.crc32(f"cktune {bus_id}".encode()), 1, 0)
    return int(_FLOCK.unpack(fcntl.fcntl(_descriptor(), command, request))[0])


@cache
def _descriptor() -> int:
    """Returns the process's one descriptor, so that a run on several partitions does not see itself."""
    return os.open(os.devnull, os.O_RDONLY)
