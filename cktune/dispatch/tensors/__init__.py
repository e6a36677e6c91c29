"""Reads a caller's tensors: the problem that they describe, and why they do not fit one."""
