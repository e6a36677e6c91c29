"""Appends a run's records to its own JSON Lines file."""

import os
import threading
import time
from pathlib import Path

from cktune.core.errors import InputError
from cktune.core.records import Header, Race, Study, Trial
from cktune.store.codec import encode
from cktune.store.files import unwritable

_SYNC_SECONDS = 1.0


class LogWriter:
    """Creates a log and is its only writer. A record has reached the OS when `append` returns."""

    def __init__(self, results: Path, header: Header) -> None:
        self.path = results / "logs" / f"{header.run}.jsonl"
        self._lock = threading.Lock()
        self._synced = time.monotonic()
        if (folder := self.path.parent).is_symlink() and not folder.exists():
            raise InputError(
                f"{folder} is a link to {folder.readlink()}, which is not there. Mend or remove it."
            )
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("xb", buffering=0)
        except OSError as error:
            raise unwritable(results, error) from error
        self.append(header)

    def append(self, record: Header | Study | Trial | Race) -> None:
        line = memoryview(encode(record) + b"\n")
        with self._lock:
            try:
                while line:
                    line = line[self._file.write(line) :]
                # Syncing every record would cost more than a trial; this bounds what a power cut loses.
                if time.monotonic() - self._synced > _SYNC_SECONDS:
                    os.fsync(self._file.fileno())
                    self._synced = time.monotonic()
            except OSError as error:
                raise unwritable(self.path, error) from error

    def close(self) -> None:
        with self._lock:
            self._file.close()
