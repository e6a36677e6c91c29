"""Defines the classes and helpers for writing an operator. `cktune.custom` exports from here."""
