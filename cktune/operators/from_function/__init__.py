"""Makes operators and implementations from plain functions, for `cktune.custom`."""
