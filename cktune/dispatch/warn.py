"""Warns at the line of the caller's program, however deep the call that found the cause."""

import itertools
import sys
import traceback
import warnings

from cktune.core.errors import CktuneWarning


def warn(message: str) -> None:
    """Issues a warning attributed to the first stack frame outside this package: the caller's line."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = itertools.takewhile(
        lambda f: f.f_globals.get("__name__", "").startswith(f"{__package__}."), frames
    )
    warnings.warn(message, CktuneWarning, stacklevel=len(list(ours)) + 1)
