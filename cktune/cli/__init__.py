"""The command line: each command parses, calls the API and prints."""

from cktune.cli.app import main

__all__ = ["main"]
