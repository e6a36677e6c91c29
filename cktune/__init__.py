"""Benchmark and autotune GPU operators in the manner of Composable Kernel Tile."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cktune.core.errors import CktuneError, CktuneWarning, DeviceError, InputError
from cktune.core.version import __version__

if TYPE_CHECKING:
    from cktune.api.run import tune
    from cktune.dispatch.tuned import load

__all__ = ["CktuneError", "CktuneWarning", "DeviceError", "InputError", "__version__", "load", "tune"]

# Imported on first use, so that the command line starts at once.
_MODULES = {"load": "cktune.dispatch.tuned", "tune": "cktune.api.run"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cktune' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
