"""Finds operators by name."""

import importlib
from pathlib import Path

from cktune.model.errors import unknown
from cktune.operators.interface import Operator
from cktune.operators.operator_file import is_operator_file, load_operator_file

BUILT_IN = ("smoothquant", "topk", "rotary", "fused_moe")


def find_operator(name: str) -> Operator:
    """A built-in operator, or the one that the Python file `name` defines."""
    if is_operator_file(name):
        return load_operator_file(Path(name), reserved=BUILT_IN)
    module = name.strip().lower().replace("-", "_")
    if module not in BUILT_IN:
        raise unknown("operator", name, BUILT_IN)
    operator: Operator = importlib.import_module(f"cktune.operators.{module}").OPERATOR
    return operator
