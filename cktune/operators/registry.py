"""Finds operators by name."""

import importlib

from cktune.model.errors import unknown
from cktune.operators.interface import Operator

BUILT_IN = ("smoothquant",)


def find_operator(name: str) -> Operator:
    module = name.strip().lower().replace("-", "_")
    if module not in BUILT_IN:
        raise unknown("operator", name, BUILT_IN)
    operator: Operator = importlib.import_module(f"cktune.operators.{module}").OPERATOR
    return operator
