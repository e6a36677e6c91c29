"""Benchmark and autotune GPU operators in the manner of Composable Kernel Tile."""

from cktune.model.version import __version__

__all__ = ["__version__"]
