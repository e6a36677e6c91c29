"""Turns logs into rankings, tables and comparisons."""
