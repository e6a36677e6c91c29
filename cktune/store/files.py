"""Locates the shipped data, reads users' files, and writes files atomically."""

import errno
import os
import uuid
from importlib.resources import files
from pathlib import Path

from cktune.core.errors import InputError

# In a checkout these are links to the top-level folders, which a wheel holds as copies.
_DATA = Path(str(files("cktune") / "data"))

KERNELS = (_DATA / "kernels").resolve()
SWEEPS = (_DATA / "sweeps").resolve()
REFERENCE = (_DATA / "results" / "reference").resolve()


def expand_user(path: str | Path) -> Path:
    """Expands a `~` that the shell left, as in `--results=~/runs`. An unknown `~name` is kept as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on such a name)


def read_text(path: Path, what: str, limit_mib: int) -> str:
    """Reads a UTF-8 file that the user named. `what` is the kind of file, for error messages."""
    try:
        with expand_user(path).open(encoding="utf-8-sig") as file:
            text = file.read((limit_mib << 20) + 1)
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from error
    if len(text) > limit_mib << 20:
        raise InputError(f"The {what} {path} is over the limit of {limit_mib} MiB. Check the path.")
    return text


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replaces `path` with `content`, or leaves it as it was. Readers never see a half-written file."""
    data = content.encode() if isinstance(content, str) else content
    path = expand_user(path)
    try:
        if path.exists() and not path.is_file():
            # Pipes and devices such as /dev/stdout are written to, never replaced.
            path.write_bytes(data)
            return
        real = path.resolve()
        real.parent.mkdir(parents=True, exist_ok=True)
        draft = real.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from error


def unwritable(path: Path, error: OSError) -> InputError:
    """Returns the error to raise when writing to `path` has failed."""
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    cure = "Make room there or choose another place" if is_full else "Choose another place"
    return InputError(f"Cannot write {path}: {error.strerror}. {cure}.")
