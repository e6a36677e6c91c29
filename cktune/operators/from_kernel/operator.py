"""The operator of an ordinary kernel."""

from collections.abc import Mapping

from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.from_function.operator import FunctionOperator
from cktune.spec.tensor import Tensor

_ALLOCATION_ALIGNMENT = 256


class _Allocated(Tensor):
    """A tensor that starts where an allocation would, as ordinary kernels assume whatever its length."""

    @property
    def alignment(self) -> int:
        return _ALLOCATION_ALIGNMENT


class KernelOperator(FunctionOperator):
    """An operator that is made from a HIP kernel."""

    def tensors(self, problem: Problem, target: Target) -> Mapping[str, Tensor]:
        return {name: _Allocated(**vars(t)) for name, t in super().tensors(problem, target).items()}
