"""What the file of a user's own operator imports. See docs/own-operator.md."""

from cktune.model.plan import Launch, Plan
from cktune.operators.interface import Implementation, Operator, Work
from cktune.operators.settings import Setting
from cktune.operators.tensors import Bounds, Tensor, distinct_rows

__all__ = [
    "Bounds",
    "Implementation",
    "Launch",
    "Operator",
    "Plan",
    "Setting",
    "Tensor",
    "Work",
    "distinct_rows",
]
