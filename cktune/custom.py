"""What the file of a user's own operator imports. See docs/own-kernels.md and docs/own-operator.md."""

from cktune.core.plan import Launch, Layout, Plan
from cktune.operators.from_function.make import function, implement
from cktune.operators.from_kernel.make import kernel
from cktune.spec.operator import Implementation, Operator, Work
from cktune.spec.setting import Setting
from cktune.spec.tensor import Bounds, Tensor, distinct_rows

__all__ = [
    "Bounds",
    "Implementation",
    "Launch",
    "Layout",
    "Operator",
    "Plan",
    "Setting",
    "Tensor",
    "Work",
    "distinct_rows",
    "function",
    "implement",
    "kernel",
]
