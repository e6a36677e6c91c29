"""Errors that reach the user. Each message gives the cause and the fix in a line or two."""

import difflib
from collections.abc import Iterable
from typing import Literal

Status = Literal["ok", "edge", "wrong", "compile_error", "launch_error", "crashed", "timeout"]


class CktuneError(Exception):
    """Base of every error that cktune raises on purpose."""


class InputError(CktuneError, ValueError):
    """A size, option, file or folder that cannot be used."""


class DeviceError(CktuneError, RuntimeError):
    """A device or its toolchain is missing, or has stopped working."""


class CktuneWarning(UserWarning):
    """A result is usable, but the user should check it."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """Returns the error for a name that is not among `known`. It suggests the closest known name."""
    choices = list(known)
    near = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return InputError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(choices) or 'none'}.")


def known_name(what: str, typed: str, known: Iterable[str]) -> str:
    """Returns the one of `known` that was typed, in any case and with `-` for `_`, or raises `unknown`."""
    names = list(known)
    alike = [name for name in names if name.lower() == typed.strip().lower().replace("-", "_")]
    if typed not in names and len(alike) != 1:
        raise unknown(what, typed, names)
    return typed if typed in names else alike[0]


def one_line_of(error: BaseException) -> str:
    """Returns an exception's type and the first line of its message."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


class TrialError(CktuneError):
    """A config could not be built or run. The status and reason are recorded as that config's trial.

    `from_outside` means that something else killed the worker, so the config may not be to blame.
    """

    def __init__(self, status: Status, reason: str, from_outside: bool = False) -> None:
        super().__init__(status, reason, from_outside)
        self.status = status
        self.reason = reason
        self.from_outside = from_outside

    def __str__(self) -> str:
        return self.reason


class DeviceLost(DeviceError):
    """The device cannot be recovered. Other devices may take over its work."""
