"""Runs exported configs in a caller's program: `cktune.load`, config lookup and kernel launches."""
